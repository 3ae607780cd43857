"""Time `auto` and other slow commands. Run: python -m benchmarks.auto_speed [WORKLOAD...]"""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from benchmarks.synthetic import SyntheticPool
from benchmarks.timing import KBLEND_COMMAND, time_process

BACKGROUND_TRAINING_SCRIPT = """
import lightgbm, numpy as np
x = np.random.default_rng(0).random((300_000, 40))
lightgbm.train({"verbose": -1}, lightgbm.Dataset(x, x[:, 0] + np.sin(9 * x[:, 1])), 10**6)
"""
NPY_FORMAT = {"suffix": "npy", "dtype": np.float32}
# The arguments of SyntheticPool, the keywords of its write_files, and the command.
WORKLOADS = {
    "idle": (("binary", 200_000, 100_000, 9), {}, "auto"),
    "busy": (("binary", 200_000, 100_000, 9), {}, "auto"),
    "classes": (("multiclass", 5000, 3000, 20, 5), {}, "auto"),
    "labels": (("multilabel", 24_000, 4000, 15, 206), NPY_FORMAT, "auto --labels y.npy --metric logloss"),
    "models": (("binary", 700_000, 300_000, 500), NPY_FORMAT, "auto --labels y.npy"),
    "gate": (("binary", 500_000, 300_000, 20), {}, "stack --labels train.csv --test test.csv --gate feature"),
    "text-ids": (("binary", 500_000, 300_000, 20), {"text_ids": True, "shuffled": True}, "stack"),
    "long": (("multilabel", 500_000, 300_000, 20, 4), {"long": True}, "stack --labels train.csv"),
    "cindex": (("regression", 500_000, 300_000, 20), {}, "stack --metric cindex --force"),
    "prune": (("binary", 500_000, 300_000, 20), {}, "stack --prune"),
    "contributions": (("binary", 500_000, 300_000, 20), {}, "stack --contributions"),
}
ROWS_PER_PERIOD = 50


@contextmanager
def run_background_training():
    """Keep all cores busy with a LightGBM fit in another process."""
    with subprocess.Popen([sys.executable, "-c", BACKGROUND_TRAINING_SCRIPT]) as process:
        try:
            yield
        finally:
            process.kill()


def time_monitor():
    for period_count in (800, 8000):
        with tempfile.TemporaryDirectory() as directory:
            SyntheticPool("binary", ROWS_PER_PERIOD * period_count, 1000, 5).write_files(Path(directory))
            inputs = ["--oof", "oof", "--labels", "train.csv", "--metric", "logloss"]
            time_process([*KBLEND_COMMAND, "stack", *inputs, "--save", "blend.json"], directory, max_runs=1)
            arguments = ["monitor", "blend.json", *inputs, "--period", "query", "--json"]
            run = time_process([*KBLEND_COMMAND, *arguments], directory, max_runs=1)
        print(f"monitor, {period_count:,} periods: {run.seconds:.1f} s, {run.gigabytes:.2f} GB", flush=True)


def time_long_list(row_count=50_000, model_count=5):
    """Fuse lists of 12 items, without and with one long list in one model."""
    for max_length in (12, 300):
        random = np.random.default_rng(0)
        with tempfile.TemporaryDirectory() as directory:
            for model in range(model_count):
                lists = random.integers(100, size=(row_count, 12)).tolist()
                lists[row_count // 2] = range(12 if model else max_length)
                lines = [f"{row},{' '.join(f'item{code}' for code in codes)}\n" for row, codes in enumerate(lists)]
                Path(directory, f"model{model}.csv").write_text("id,prediction\n" + "".join(lines))
            run = time_process(
                [*KBLEND_COMMAND, "avg", ".", "--method", "rank", "-o", "out.csv"], directory, max_runs=1
            )
        print(f"lists, longest {max_length}: {run.seconds:.1f} s, {run.gigabytes:.2f} GB", flush=True)


OTHER_WORKLOADS = {"monitor": time_monitor, "lists": time_long_list}


def main(*names):
    for name in names or [*WORKLOADS, *OTHER_WORKLOADS]:
        if name in OTHER_WORKLOADS:
            OTHER_WORKLOADS[name]()
            continue
        pool_arguments, file_format, command = WORKLOADS[name]
        arguments = [*command.split(), "--oof", "oof", "--sub", "sub", "-o", "out.csv", "--json"]
        with tempfile.TemporaryDirectory() as directory:
            SyntheticPool(*pool_arguments).write_files(Path(directory), **file_format)
            with run_background_training() if name == "busy" else nullcontext():
                run = time_process([*KBLEND_COMMAND, *arguments], directory, max_runs=1)
        score = json.loads(run.result)["cv_score"]
        print(f"{name}: {run.seconds:.1f} s, {run.gigabytes:.2f} GB, cv_score {score:.6f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
