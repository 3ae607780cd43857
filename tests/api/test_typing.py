import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kblend

PACKAGE_DIRECTORY = Path(kblend.__file__).parent
# Each line that must fail ends with the expected error code.
SNIPPET = """\
from pathlib import Path

import kblend

pool = kblend.load("oof", Path("sub"), labels=[0, 1, 0])
blend: kblend.Blend = kblend.auto(pool, metric=["auc", "logloss"], folds=5, pin={"lgb": 0.5})
kblend.avg(Path().glob("*.csv"), weights=[3, 2, 2])
kblend.compare("lgb", blend, pool)
kblend.apply(blend, sub={"lgb": [0.5]}, yes=True)
kblend.monitor("blend.json", pool, period="week").action
kblend.auto(pool, metrc="auc")  # call-arg
kblend.climb(pool, max_models="x")  # arg-type
kblend.climb(pool, meta="ridge")  # call-arg
kblend.stack(pool, "auc")  # call-arg
kblend.apply(blend, labels="train.csv")  # call-arg
kblend.plan(oof="oof", force=True)  # call-arg
kblend.compare("lgb", "cat", test="delong")  # call-arg
kblend.monitor("blend.json")  # call-arg
kblend.stak(pool)  # attr-defined
blend.write(3)  # arg-type
count: int = kblend.stack(pool)  # assignment
"""


def test_mypy_checks_keywords_and_their_types():
    pytest.importorskip("mypy")
    shutil.copytree(PACKAGE_DIRECTORY, "kblend", ignore=shutil.ignore_patterns("__pycache__"))
    Path("snippet.py").write_text(SNIPPET)
    # Omitting the dependencies' types keeps the run short.
    arguments = [
        "--no-site-packages",
        "--ignore-missing-imports",
        "--follow-imports=silent",
        f"--cache-dir={os.devnull}",
    ]
    process = subprocess.run([sys.executable, "-m", "mypy", *arguments, "snippet.py"], capture_output=True, text=True)
    errors = dict(re.findall(r"(?m)^snippet\.py:(\d+): error: .*\[([a-z-]+)\]$", process.stdout))
    expected = {
        str(number): line.partition("  # ")[2] for number, line in enumerate(SNIPPET.splitlines(), 1) if "  # " in line
    }
    assert errors == expected, process.stdout + process.stderr
