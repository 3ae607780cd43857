"""Count how often generated layouts are read correctly. Run: python -m benchmarks.layouts [COUNT [FIRST_SEED]]"""

import contextlib
import logging
import sys
import tempfile
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

from tests.loading.generator import run_seed


def run_trial(seed):
    """Generate and read the layout of `seed` in an empty directory, and return the name of the result."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary_directory:
        project_directory = Path(temporary_directory, "project")
        project_directory.mkdir()
        with contextlib.chdir(project_directory):
            try:
                return run_seed(seed, is_thorough=seed % 5 == 0)
            except Exception as error:
                print(f"{seed} {type(error).__name__}: {error}", flush=True)
                return "failed"


def main(trial_count=20_000, first_seed=0):
    result_counts = Counter()
    with Pool() as workers:
        results = workers.imap(run_trial, range(first_seed, first_seed + trial_count), chunksize=20)
        for completed_count, result in enumerate(results, 1):
            result_counts[result] += 1
            if completed_count % 1000 == 0 or completed_count == trial_count:
                print(dict(result_counts), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
