"""Every generated project is read correctly or raises a question."""

import contextlib
from pathlib import Path

import pytest

from tests.loading.generator import ASKED, ASKED_WITH_CORRECT_DEFAULT, FIRST_RESERVED_WORD_SEED, READ, run_seed

# Most have a tree model, whose zeros and integer percentages resemble unfilled rows, labels and ids.
REGRESSION_SEEDS = [
    43,
    145,
    614,
    997,
    3373,
    4652,
    5001,
    5212,
    5311,
    5338,
    5835,
    6193,
    6230,
    7082,
    9078,
    12625,
    15838,
    20385,
    21273,
    21465,
    23491,
    24850,
    26260,
    27034,
    41770,
    48525,
    52280,
    63280,
    67212,
    67365,
]
REGRESSION_SEEDS += [
    FIRST_RESERVED_WORD_SEED + offset for offset in (10, 11, 15, 22, 25, 38, 43, 51, 52, 79, 93, 96, 99, 103)
]
FAILING_SEEDS = {5212, 1000011, 1000025, 1000038, 1000043, 1000093}


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=pytest.mark.xfail(seed in FAILING_SEEDS, reason="known misread"))
        for seed in REGRESSION_SEEDS
    ],
)
def test_regression_seeds(seed):
    assert run_seed(seed) in (READ, ASKED, ASKED_WITH_CORRECT_DEFAULT)


@pytest.mark.parametrize(("first_seed", "min_read_count"), [(0, 40), (50, 40), (FIRST_RESERVED_WORD_SEED, 32)])
def test_most_generated_projects_are_read_without_a_question(first_seed, min_read_count):
    results = []
    for seed in sorted(set(range(first_seed, first_seed + 50)) - set(REGRESSION_SEEDS)):
        project_directory = Path(str(seed), "project")
        project_directory.mkdir(parents=True)
        with contextlib.chdir(project_directory):
            results.append(run_seed(seed, is_thorough=seed % 5 == 0))
    assert results.count(READ) >= min_read_count
