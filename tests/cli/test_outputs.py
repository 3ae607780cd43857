import os
import subprocess
import sys
from pathlib import Path

import pytest

import kblend
from tests.pools import make_dataset

KBLEND_COMMAND = [sys.executable, "-m", "kblend"]
POOL_ARGUMENTS = ["--oof", "oof", "--sub", "sub"]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and /dev/full")


def test_concurrent_runs_write_different_default_outputs():
    make_dataset().write_files()
    processes = [
        subprocess.Popen([*KBLEND_COMMAND, "stack", *POOL_ARGUMENTS], stdout=subprocess.DEVNULL) for _ in range(2)
    ]
    assert [process.wait() for process in processes] == [0, 0] and len(list(Path().glob("blend_*.csv"))) == 2


def test_rerun_preserves_recorded_leaderboard_score(cli):
    make_dataset().write_files()
    cli("stack --oof oof --sub sub -o s.csv")
    cli("history --note s.csv 0.81234")
    for command in ("stack", "climb"):
        cli(f"{command} --oof oof --sub sub -o s.csv")
        assert "0.81234" in cli("history")


def test_output_path_expands_home_directory(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    kblend.stack(make_dataset().load_pool(), folds=0).write("~/sub.csv")
    assert os.listdir() == ["sub.csv"]


def test_save_oof_suppresses_default_submission(cli):
    make_dataset().write_files()
    cli("stack --oof oof --sub sub --save-oof two/oof/a.csv")
    assert sorted(os.listdir()) == ["oof", "sub", "two"]


@requires_posix
def test_terminated_process_leaves_no_file():
    make_dataset().write_files()
    code = "import os, kblend.cli; os.replace = lambda *_: os.kill(os.getpid(), 15); kblend.cli.main()"
    assert subprocess.run([sys.executable, "-c", code, "stack", *POOL_ARGUMENTS], capture_output=True).returncode
    assert sorted(os.listdir()) == ["oof", "sub"]


@requires_posix
@pytest.mark.parametrize("redirect", [">&-", "> /dev/full"])
@pytest.mark.parametrize("format_flag", ["", "--json"])
def test_closed_or_full_stdout_causes_no_traceback(redirect, format_flag):
    make_dataset().write_files()
    process = subprocess.run(
        f"{' '.join(KBLEND_COMMAND)} corr sub {format_flag} {redirect}", shell=True, capture_output=True, text=True
    )
    assert "Traceback" not in process.stderr and "Exception" not in process.stderr
