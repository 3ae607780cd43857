"""Finds the feature columns, and pairs of them, that still predict a blend's out-of-fold residuals.

Each column or pair divides the rows into cells. A row's residual is multiplied by the mean residual of its cell in the
other folds, and the products are summed. Only a positive sum is evidence: base models that were fitted on the other
folds make it negative by construction.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kblend.analysis.significance import SIGNIFICANCE_LEVEL
from kblend.data.dataset import Dataset
from kblend.data.features import Feature
from kblend.data.options import EvaluationOptions
from kblend.io.vocabulary import is_id_name
from kblend.model_selection.context_factory import build_extra_column
from kblend.model_selection.cross_validation import CrossValidationResult
from kblend.model_selection.features import select_features
from kblend.model_selection.view import View
from kblend.pipeline.result import BlendResult
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key
from kblend.utils.console import Notes, track_progress
from kblend.utils.errors import DataError, UsageError, format_list
from kblend.utils.grouping import Grouping

QUANTILE_BIN_COUNT = 10
MAX_DISCRETE_VALUES = 32
"""A numeric column with more distinct values is binned, unless it is named as an id."""
CALIBRATION_BIN_COUNT = 20
MAX_FOLD_COUNT = 5
"""Adjacent folds are merged to stay within it."""
PRIOR_ROW_COUNT = 20
"""A cell's mean residual is shrunk as if the cell had this many more rows with a residual of 0."""
MAX_PAIRED_COLUMNS = 40
MAX_OUTPUTS = 10
MIN_REPORTED_SIGNALS = 20
"""Results that are not significant are reported only up to this total."""


@dataclass(frozen=True)
class ResidualSignal:
    columns: tuple[str, ...] = field(metadata=json_key("columns"))
    z_score: float = field(metadata=json_key("z_score"))
    """The standard normal quantile of the uncorrected p-value."""
    p_value: float = field(metadata=json_key("p_value"))
    """One-sided, with the Bonferroni correction for all columns, pairs and outputs."""
    is_significant: bool = field(metadata=json_key("significant"))
    correlation: float = field(metadata=json_key("correlation"))
    """Between the residual and its cell's mean in the other folds."""
    output: str | None = field(default=None, metadata=json_key("output", omit_none=True))
    """The class or target with the highest `z_score`, if there are several."""


class _Statistic(NamedTuple):
    z_score: float
    correlation: float


class _Rows(NamedTuple):
    fold_ids: Array
    cluster_ids: Array | None
    """Rows of one group or one time are dependent. None if all rows are independent."""


def find_residual_signals(result: BlendResult) -> list[ResidualSignal]:
    """Test each feature column and pair of columns, and return the results by decreasing z-score."""
    _, out_of_fold, _ = result.get_validation("--residuals")
    view = out_of_fold.view
    residuals = _compute_residuals(out_of_fold, result.notes)
    encodings = {
        feature.name: _encode_feature(result.pool, feature, view.row_indices) for feature in _select_features(result)
    }
    rows, pair_count = _describe_rows(view), math.comb(len(encodings), 2)
    # All pairs count, even if only those of the strongest columns are tested.
    test_count = len(residuals) * (sum(map(len, encodings.values())) + pair_count)

    def test_columns(names: tuple[str, ...], candidates: Sequence[Array], adjusted: Sequence[Array]) -> ResidualSignal:
        statistic, output = max(
            (_compute_statistic(cells, _subtract_cell_means(values, adjusted), rows), output)
            for cells in candidates
            for output, values in residuals.items()
        )
        p_value = min(test_count * math.erfc(statistic.z_score / math.sqrt(2)) / 2, 1.0)
        return ResidualSignal(
            columns=names,
            z_score=statistic.z_score,
            p_value=p_value,
            is_significant=p_value < SIGNIFICANCE_LEVEL,
            correlation=statistic.correlation,
            output=output if len(view.task.outputs) > 1 else None,
        )

    singles = {name: test_columns((name,), candidates, ()) for name, candidates in encodings.items()}
    strongest_names = sorted(singles, key=lambda name: -singles[name].z_score)[:MAX_PAIRED_COLUMNS]
    pairs = list(combinations([name for name in singles if name in strongest_names], 2))
    result.notes.log_info(
        f"The residuals were tested against {len(pairs):,} of the {pair_count:,} pairs of columns, and against each of"
        f" the {len(singles):,} columns: {format_list(singles, 6)}."
    )
    signals = list(singles.values())
    for names in track_progress(pairs, "Testing pairs of columns"):
        # Otherwise every pair that contains a significant column would be significant too.
        adjusted = [encodings[name][0] for name in names if singles[name].is_significant]
        signals.append(test_columns(names, [_cross_codes(*(encodings[name][0] for name in names))], adjusted))
    signals.sort(key=lambda signal: -signal.z_score)
    return signals[: max(sum(signal.is_significant for signal in signals), MIN_REPORTED_SIGNALS)]


def _select_features(result: BlendResult) -> tuple[Feature, ...]:
    """Return the usable columns of the training table. With a test table, those that it is missing are omitted."""
    pool, options = result.pool, result.options
    assert isinstance(options, EvaluationOptions)
    reserved_names = [name for name in (options.row_weights, options.event, options.folds) if isinstance(name, str)]
    if not pool.plan.test:
        pool = replace(pool, test_rows=None)
    try:
        return select_features(pool, ["all"], reserved_names, Notes(quiet=True))
    except DataError as error:
        if error.kind != "no_features":
            raise
        raise DataError(
            "--residuals found no feature columns. Pass the training table, with its features and the target, as"
            " --labels.",
            error.kind,
        ) from None


def _compute_residuals(out_of_fold: CrossValidationResult, notes: Notes) -> dict[str, Array]:
    """Return each output's weighted residuals, without the part that the prediction itself explains.

    A blend of ranks, or one fitted for AUC, is not calibrated, and every informative feature would predict its raw
    residuals.
    """
    view = out_of_fold.view
    task, metric, y_true, y_pred = view.task, view.metric, view.y_true, out_of_fold.predictions
    if not task.has_point_predictions or metric.surrogate_target:
        raise UsageError(
            f"--residuals requires probabilities or point predictions of the target, but got a {task.kind} task with"
            f" the metric {metric.name}. Omit --residuals.",
            "unsupported_task",
        )
    if metric.is_log_scale:
        y_true, y_pred = np.log1p(np.maximum(y_true, 0)), np.log1p(np.maximum(y_pred, 0))
    # The gradient of the absolute error is the sign of the residual.
    errors = np.sign(y_true - y_pred) if metric.surrogate_loss == "absolute" else y_true - y_pred
    if len(errors) > MAX_OUTPUTS:
        notes.log_info(f"--residuals tests the {MAX_OUTPUTS} of the {len(errors)} outputs with the largest errors.")
    residuals = {}
    for index in np.argsort(-errors.var(axis=1), kind="stable")[:MAX_OUTPUTS]:
        values, predictions, weights = errors[index], y_pred[index], view.sample_weight
        if metric.requires_centering:
            values, predictions = (view.target.grouping.subtract_means(array) for array in (values, predictions))
        values = _subtract_calibration_curve(values, predictions, weights)
        # Scaling keeps the fourth powers in the variance finite.
        values = values if weights is None else values * weights
        residuals[task.outputs[index]] = values / (np.abs(values).max() or 1.0)
    return residuals


def _subtract_calibration_curve(errors: Array, predictions: Array, weights: Array | None) -> Array:
    """Return the residuals of a linear regression of `errors` on `predictions` in each quantile bin."""
    bins = Grouping(_bin_quantiles(predictions, CALIBRATION_BIN_COUNT))
    errors, predictions = bins.subtract_means(errors, weights), bins.subtract_means(predictions, weights)
    slopes = bins.compute_sums(errors * predictions, weights) / (bins.compute_sums(predictions**2, weights) + 1e-300)
    return errors - slopes[bins.group_indices] * predictions


def _bin_quantiles(values: Array, bin_count: int) -> Array:
    """Return each value's bin. Values that are not finite have a separate one."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.zeros(len(values), np.intp)
    edges = np.unique(np.quantile(values[is_finite], np.arange(1, bin_count) / bin_count))
    return np.where(is_finite, np.searchsorted(edges, values), len(edges) + 1)


def _encode_feature(pool: Dataset, feature: Feature, row_indices: Array) -> list[Array]:
    """Return the cell codes to test for one column: its bins, its exact values, or both. Pairs use the first."""
    column = pool.oof_rows and pool.oof_rows.find_column(feature.name)
    assert column
    is_numeric = feature.labels is None
    values = build_extra_column(column, is_numeric).values[row_indices]
    distinct_values, codes = np.unique(values, return_inverse=True)
    if not is_numeric or len(distinct_values) <= MAX_DISCRETE_VALUES or is_id_name(feature.name):
        return [codes]
    return [_bin_quantiles(values, QUANTILE_BIN_COUNT), codes]


def _describe_rows(view: View) -> _Rows:
    splitter = view.context.splitter
    clusters = splitter.times if splitter.groups is None else splitter.groups
    cluster_ids = None if clusters is None else np.unique(clusters[view.row_indices], return_inverse=True)[1]
    if len(view.folds) > 1:
        fold_ids = np.searchsorted(view.folds, view.row_folds)
    else:  # A holdout split is divided into consecutive parts.
        fold_ids = np.arange(view.row_count) if cluster_ids is None else cluster_ids
    return _Rows(fold_ids * MAX_FOLD_COUNT // (fold_ids.max() + 1), cluster_ids)


def _cross_codes(first: Array, second: Array) -> Array:
    """Return a code for each combination of two codes, below the number of rows."""
    codes = first * (second.max() + 1) + second
    return codes if codes.max() < len(codes) else np.unique(codes, return_inverse=True)[1]


def _subtract_cell_means(residuals: Array, encodings: Sequence[Array]) -> Array:
    for codes in encodings:
        residuals = Grouping(codes).subtract_means(residuals)
    return residuals


def _compute_statistic(cells: Array, residuals: Array, rows: _Rows) -> _Statistic:
    """Test the sum of the products of residuals that are in the same cell and in different folds.

    The null distribution is skewed if few cells contribute. Each cell's term is therefore treated as a scaled
    chi-squared variable with one degree of freedom, the most skewed case. The sum is approximated by the chi-squared
    distribution of equal skewness, and converted to a z-score by the Wilson-Hilferty transformation.
    """
    cell_count = int(cells.max()) + 1
    keys = rows.fold_ids * cell_count + cells

    def sum_by_fold_and_cell(indices: Array, values: Array | None) -> Array:
        return np.bincount(indices, values, MAX_FOLD_COUNT * cell_count).reshape(MAX_FOLD_COUNT, cell_count)

    counts, sums = sum_by_fold_and_cell(keys, None), sum_by_fold_and_cell(keys, residuals)
    if rows.cluster_ids is None:
        variances = sum_by_fold_and_cell(keys, residuals**2)
    else:
        units = _cross_codes(keys, rows.cluster_ids)
        unit_keys = np.zeros(units.max() + 1, np.intp)
        unit_keys[units] = keys
        variances = sum_by_fold_and_cell(unit_keys, np.bincount(units, residuals) ** 2)

    cell_weights = 1 / (counts.sum(axis=0) + PRIOR_ROW_COUNT)
    encodings = (sums.sum(axis=0) - sums) * cell_weights
    total = float((sums * encodings).sum())
    cell_variances = 2 * cell_weights**2 * (variances * (variances.sum(axis=0) - variances)).sum(axis=0)
    variance = float(cell_variances.sum())
    norm = math.sqrt((counts * encodings**2).sum() * (residuals**2).sum())
    if variance <= 0 or norm == 0:
        return _Statistic(0.0, 0.0)
    degrees_of_freedom = float(((cell_variances / variance) ** 1.5).sum()) ** -2
    normalized_chi_squared = 1 + total / math.sqrt(variance) * math.sqrt(2 / degrees_of_freedom)
    cube_root_variance = 2 / (9 * degrees_of_freedom)
    z_score = (math.cbrt(normalized_chi_squared) - 1 + cube_root_variance) / math.sqrt(cube_root_variance)
    return _Statistic(z_score, total / norm)
