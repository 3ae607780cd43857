"""Time whole processes against the polars script, with an empty and a full cache. Run: python -m benchmarks.end_to_end

Optional arguments replace the OOF rows, test rows and models.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.synthetic import SyntheticPool
from benchmarks.timing import KBLEND_COMMAND, time_process

SCRIPT_COMMAND = [sys.executable, Path(__file__).resolve().parent / "scripts.py"]
DEFAULT_SHAPE = (500_000, 300_000, 50)
# The script's job, the kblend command, and the number of runs, of which the fastest counts.
WORKLOADS = [
    ("pearson", "corr sub --method pearson", 3),
    ("mean", "avg sub -o out.csv", 3),
    ("rank", "avg sub --method rank -o out.csv", 3),
    ("stack", "stack --oof oof --sub sub -o out.csv --json", 2),
]


def time_workload(directory, job, command, run_count):
    """Return the fastest script, first and repeated runs. They alternate, so that a change in load affects all."""
    cache_directory, rounds = directory / ".cache", []
    environment = {"XDG_CACHE_HOME": str(cache_directory), "KBLEND_NO_CACHE": ""}
    for _ in range(run_count):
        shutil.rmtree(cache_directory, ignore_errors=True)
        runs, outputs = [time_process([*SCRIPT_COMMAND, job, "."], directory, max_runs=1)], []
        for _ in ("first", "repeated"):
            for path in directory.glob("out.csv*"):
                path.unlink()
            runs.append(time_process([*KBLEND_COMMAND, *command.split()], directory, 1, environment))
            outputs.append([runs[-1].result, *(path.read_bytes() for path in directory.glob("out.csv"))])
        assert outputs[0] == outputs[1], f"The cache changed the output of {command}"
        rounds.append(runs)
    if job == "mean":
        actual, expected = (
            np.loadtxt(directory / name, delimiter=",", skiprows=1) for name in ("out.csv", "script.csv")
        )
        np.testing.assert_allclose(actual, expected)
    return [min(runs, key=lambda run: run.seconds) for runs in zip(*rounds)]


def compare_processes(shape=DEFAULT_SHAPE):
    """`shape` holds the arguments of `SyntheticPool` after the task."""
    print("\n| command | script | first run | speedup | repeated run | speedup | CPU seconds | memory, GB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        SyntheticPool("binary", *shape).write_files(Path(directory))
        # Otherwise the kernel would write the inputs to disk during the first measurements.
        os.sync()
        for job, command, run_count in WORKLOADS:
            script, first, repeated = runs = time_workload(Path(directory), job, command, run_count)
            cells = [f"`kblend {command.removesuffix(' --json')}`", f"{script.seconds:.2f} s"]
            for run in (first, repeated):
                cells += [f"{run.seconds:.2f} s", f"{script.seconds / run.seconds:.1f}x"]
            cells.append(" / ".join(f"{run.cpu_seconds:.2f}" for run in runs))
            cells.append(" / ".join(f"{run.gigabytes:.2f}" for run in runs))
            print("|", " | ".join(cells), "|", flush=True)
            if job == "stack":
                print(f"\nCross-validated AUC: script {float(script.result):.6f},", end=" ")
                print(f"kblend {json.loads(first.result)['cv_score']:.6f}")


if __name__ == "__main__":
    compare_processes(tuple(map(int, sys.argv[1:])) or DEFAULT_SHAPE)
