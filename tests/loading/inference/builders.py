"""In-memory inputs for the inference functions, and one small dataset."""

from pathlib import PurePath

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from kblend.data.plan import PartialPlan
from kblend.data.task import Task
from kblend.loading.alignment import RowAlignment
from kblend.loading.array_adapters import to_column, to_table
from kblend.loading.inference.candidates import build_candidate
from kblend.loading.inference.ids import assign_ids
from kblend.loading.inference.models import ModelEvidence
from kblend.loading.inference.order import align_profile
from kblend.loading.inference.profiles import AlignedSample
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.reshaping import open_profile
from kblend.loading.inputs import InputFile
from kblend.loading.tables import TableCache

ROW_COUNT = 300
_random = np.random.default_rng(0)
IDS, PERMUTATION = np.arange(ROW_COUNT) + 1, _random.permutation(ROW_COUNT)
SIGNAL, NOISE, OTHER_NOISE = _random.normal(size=(3, ROW_COUNT))
PROBABILITIES, BINARY_TARGET = expit(2 * SIGNAL), 1 * (SIGNAL + NOISE / 2 > 0)
PREDICTIONS, REGRESSION_TARGET = 12 + SIGNAL, 12 + SIGNAL + NOISE / 2
CLASS_TARGET = _random.integers(3, size=ROW_COUNT)
CLASS_PROBABILITIES = softmax(2 * np.eye(3)[CLASS_TARGET] + _random.normal(size=(ROW_COUNT, 3)), axis=1)
CLASS_COLUMNS = dict(zip("abc", CLASS_PROBABILITIES.T))
BINARY_TASK, REGRESSION_TASK = Task.from_binary_targets(("y",), target="y"), Task.from_targets(("y",), "y")
MULTICLASS_TASK = Task.from_classes(("a", "b", "c"), "y")


def make_request(stated=None, **fields):
    return InferenceRequest(stated or PartialPlan(), (), TableCache(), **fields)


def make_column(values, name="column"):
    return to_column(values, name)


def make_columns(**values):
    return [to_column(column_values, name) for name, column_values in values.items()]


def make_profile(request, data, address="oof_a", splits=("oof",), has_ids=True):
    """Return the profile of a dict of columns, a DataFrame or an array, as if it were a file found at `address`."""
    request.cache.add_table(address, to_table(pd.DataFrame(data) if isinstance(data, dict) else data, address))
    *directories, stem = PurePath(address).parts
    file = InputFile(address, stem, frozenset(splits), is_explicit=False, directories=tuple(directories))
    profile = open_profile(file, request)
    return assign_ids([profile], request)[0] if has_ids else profile


def make_sample(request, *profiles):
    """Return the sample of `profiles`, aligned with the first."""
    sample = AlignedSample(RowAlignment(profiles[0].table, request.matches))
    for profile in profiles:
        align_profile(profile, sample, None, request)
    return sample


def make_candidate(request, values, address="oof_a"):
    """Return the candidate of a table with an id and one prediction column."""
    profile = make_profile(request, {"id": IDS, "pred": values}, address)
    return build_candidate(profile, profile.value_columns, "pred")


def make_evidence(request, task, y_true, *profiles):
    return ModelEvidence(task, make_sample(request, *profiles), np.atleast_2d(y_true).astype(float), {})
