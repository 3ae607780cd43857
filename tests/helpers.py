"""Assertions and shortcuts that several test modules share."""

from contextlib import contextmanager

import numpy as np
import pytest

import kblend
from tests.pools import FIRST_TEST_ID, get_submission_values, make_dataset

TEST_IDS = np.arange(250) + FIRST_TEST_ID
# HTML, rich, mathtext, and terminal and Jinja syntax, all of which must be displayed as text.
MARKUP_MODEL_NAMES = ["<script>alert(1)</script>", "[bold red]x[/b]", r"$\bad{$", "_\x1b[31m{{7*7}}"]


@contextmanager
def assert_raises_kind(kind, *fragments, error_type=kblend.KblendError):
    """Assert that the block raises `error_type` with this `kind`, and that the message contains each of `fragments`.

    Fragments are the files, options and values that the message must name, not its wording.
    """
    with pytest.raises(error_type) as exception_info:
        yield exception_info
    error = exception_info.value
    assert error.kind == kind, f"expected kind {kind!r}, got {error.kind!r}: {error}"
    for fragment in fragments:
        assert str(fragment) in str(error)


def run_stack(**options):
    """Stack the directories `oof` and `sub`, without validation by default."""
    return kblend.stack(**{"oof": "oof", "sub": "sub", "folds": 0, **options})


def compute_expected_blend(data):
    """Return the stack of the in-memory dataset, as the reference for the same data read from files."""
    return get_submission_values(kblend.stack(data.load_pool(), folds=0))


def assert_expected_blend(data, **options):
    """Assert that stacking the files gives the same models and values as `data` in memory, and return the blend."""
    blend = run_stack(**options)
    assert set(blend.weights.index) == set(data.oof)
    assert get_submission_values(blend) == pytest.approx(compute_expected_blend(data), abs=1e-6)
    return blend


def run_avg(**options):
    """Average the directories `oof` and `sub` with `sample.csv`, and return the submission."""
    return kblend.avg(**{"oof": "oof", "sub": "sub", "sample": "sample.csv", **options}).submission


def compute_mean_submission(data):
    return np.mean(list(data.sub.values()), axis=0)


def load_markup_pool():
    data = make_dataset()
    oof, sub = (dict(zip(MARKUP_MODEL_NAMES, predictions.values())) for predictions in (data.oof, data.sub))
    return kblend.load(oof=oof, sub=sub, labels=data.y)


def stack_predictions(predictions):
    """Return a dict's arrays as one array, with the models along the last axis."""
    return np.stack(list(predictions.values()), axis=-1)
