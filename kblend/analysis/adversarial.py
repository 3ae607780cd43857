"""Adversarial validation: how well a classifier tells the test rows from the training rows, and by which columns."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.findings import AdversarialValidation, ShiftedColumn
from kblend.data.table import Column
from kblend.io.vocabulary import is_id_name, is_index_name
from kblend.metrics.formulas import compute_auc
from kblend.model_selection.groups import GroupColumn, get_fold_group, list_shared_columns
from kblend.utils.arrays import Array, get_sample_indices
from kblend.utils.errors import DataError
from kblend.utils.libraries import import_lightgbm

MAX_ROWS_PER_SPLIT = 10_000
MIN_ROWS_PER_SPLIT = 100
MIN_SHIFT_AUC = 0.55
MIN_Z_SCORE = 4.0
MAX_ELIMINATION_ROUNDS = 5
MIN_RELATIVE_GAIN = 0.5
"""Each round removes the columns with at least this fraction of the largest split gain."""
TREE_COUNT = 40
LIGHTGBM_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "num_leaves": 8,
    "min_data_in_leaf": 30,
    "min_data_per_group": 30,
    "min_gain_to_split": 5,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


def run_adversarial_validation(pool: Dataset, groups: Sequence[GroupColumn]) -> AdversarialValidation | None:
    """Return None unless there are a test table, enough rows, and a feature that both splits have.

    Ids and group identifiers are excluded, since they differ by design. The causes are found by elimination, because a
    correlated column hides a shifted one from any importance measure.
    """
    if not pool.plan.test:
        return None
    identifiers = {group.name for group in groups if not group.column.is_fractional}
    identifiers.update(pool.plan.id or ())
    shared_pairs = list_shared_columns(pool)
    pairs = [
        (train, test)
        for train, test in shared_pairs
        if train.name not in identifiers and not (is_id_name(train.name) and _is_unique(train))
        if not is_index_name(train.name)
    ]
    if not pairs or min(map(len, pairs[0])) < MIN_ROWS_PER_SPLIT:
        return None
    indices = [np.arange(len(column))[get_sample_indices(len(column), MAX_ROWS_PER_SPLIT)] for column in pairs[0]]
    samples = {pair[0].name: list(map(Column.take, pair, indices)) for pair in pairs}
    is_test = np.repeat([0.0, 1.0], list(map(len, indices)))

    # Rows of one group are near-duplicates with the same label here, so they must share a fold.
    units = np.arange(len(is_test))
    if fold_group := get_fold_group(groups):
        group_pair = next(pair for pair in shared_pairs if pair[0].name == fold_group.name)
        units = _encode_categories(list(map(Column.take, group_pair, indices))).astype(np.intp)
    fold_ids = np.random.default_rng(0).permutation(units.max() + 1)[units] % 2
    unit_counts = [len(np.unique(units[is_test == label])) for label in (0, 1)]
    standard_error = np.sqrt(sum(1 / count for count in unit_counts) / 12)  # Of the AUC without a shift.
    max_chance_auc = max(MIN_SHIFT_AUC, 0.5 + MIN_Z_SCORE * standard_error)

    features = {name: _encode_feature(columns) for name, columns in samples.items()}
    auc, gains = _cross_validate(features, is_test, fold_ids)
    remaining_auc, shifted_columns = auc, []
    for _ in range(MAX_ELIMINATION_ROUNDS):
        if remaining_auc <= max_chance_auc:
            break
        for name in [name for name, gain in gains.items() if gain >= MIN_RELATIVE_GAIN * max(gains.values())]:
            column_auc = _cross_validate({name: features.pop(name)}, is_test, fold_ids)[0]
            shifted_columns.append(ShiftedColumn(name, column_auc))
        remaining_auc, gains = _cross_validate(features, is_test, fold_ids)
    shifted_columns.sort(key=lambda column: -column.auc)
    return AdversarialValidation(auc, len(pairs), shifted_columns, remaining_auc)


def _is_unique(column: Column) -> bool:
    return column.head.distinct_count == len(column.head)


def _encode_categories(columns: Sequence[Column]) -> Array:
    texts = np.array([text.casefold() for column in columns for text in column.text.to_pylist()], object)
    return np.unique(texts, return_inverse=True)[1].astype(float)


def _encode_feature(columns: Sequence[Column]) -> tuple[Array, bool]:
    """Return the concatenated values of `columns`, and whether they are category codes."""
    with suppress(DataError):
        return np.concatenate([column.parse_times(allow_missing=True) for column in columns], dtype=float), False
    return _encode_categories(columns), True


def _cross_validate(
    features: dict[str, tuple[Array, bool]], is_test: Array, fold_ids: Array
) -> tuple[float, dict[str, float]]:
    """Return the mean AUC over two folds, and each feature's total split gain."""
    lightgbm = import_lightgbm()
    if not features:
        return 0.5, {}
    matrix = np.column_stack([values for values, _ in features.values()])
    categorical_indices = [index for index, (_, is_categorical) in enumerate(features.values()) if is_categorical]
    scores, gains = [], np.zeros(len(features))
    for is_validation in (fold_ids == 0, fold_ids == 1):
        training_set = lightgbm.Dataset(
            matrix[~is_validation], is_test[~is_validation], categorical_feature=categorical_indices
        )
        booster = lightgbm.train(LIGHTGBM_PARAMETERS, training_set, TREE_COUNT)
        predictions = np.asarray(booster.predict(matrix[is_validation], num_threads=1))
        scores.append(compute_auc(is_test[is_validation], predictions, None))
        gains += booster.feature_importance("gain")
    # A fold has no AUC if it has only one split's rows.
    return float(np.nan_to_num(scores, nan=0.5).mean()), dict(zip(features, gains.tolist()))
