"""Value signals: statistics of aligned samples of columns. Nothing is fitted, and no name is read."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from kblend.data.arrow import to_numpy
from kblend.data.table import Column
from kblend.data.transforms import InputTransform, TransformKind
from kblend.loading.keys import are_identical
from kblend.loading.targets import MAX_CLASSES
from kblend.utils.arrays import Array, compute_doubled_ranks, get_sample_indices, softmax, standardize_rows

SAMPLE_ROW_COUNT = 2000
SIGNIFICANT_Z_SCORE = 4.0
"""Chance does not reach it, even among hundreds of columns."""
MIN_ROW_COUNT = 8
"""Fewer rows are unique, ordered or equal by chance."""
SUM_TOLERANCE = 0.02
"""Class probabilities that were rounded to two decimals still sum to 1 within this."""
MIN_SCALE_R2 = -2.0
"""Predictions in the target's units have a greater R², however weak they are."""
LOG_TRANSFORMS: tuple[TransformKind, ...] = ("expm1", "exp", "log1p", "log")


class Skill(NamedTuple):
    """How well a column predicts the target. Tuples compare by `score` first."""

    score: float = -math.inf
    """The fraction of a constant baseline's loss that the column removes as it is: R², Brier skill or kappa."""
    z_score: float = 0.0
    """Of its rank correlation with the target, which does not depend on its units."""
    is_on_scale: bool = False
    """Whether its values are possible predictions: probabilities, labels, or numbers in the target's units."""

    @property
    def is_associated(self) -> bool:
        return abs(self.z_score) > SIGNIFICANT_Z_SCORE


def sample_column(column: Column) -> Column:
    if len(column) <= SAMPLE_ROW_COUNT:
        return column
    return column.take(np.r_[get_sample_indices(len(column), SAMPLE_ROW_COUNT)])


def to_floats(column: Column) -> Array:
    """Return the numbers, or else the category codes, with NaN for missing and infinite values."""
    if column.numbers is not None:
        return np.where(np.isinf(column.numbers), np.nan, column.numbers).astype(float, copy=False)
    codes = column.encode_categories()[0]
    return np.where(codes < 0, np.nan, codes)


def select_complete(first: Array, second: Array) -> tuple[Array, Array]:
    is_complete = ~(np.isnan(first) | np.isnan(second))
    return first[is_complete], second[is_complete]


def compute_rank_correlation(first: Array, second: Array) -> float:
    first, second = select_complete(first, second)
    if len(first) < 2:
        return 0.0
    ranks = standardize_rows(np.array([compute_doubled_ranks(first), compute_doubled_ranks(second)], float))
    return float(ranks[0] @ ranks[1])


def compute_z_score(first: Array, second: Array) -> float:
    """Return the rank correlation in standard errors."""
    return compute_rank_correlation(first, second) * math.sqrt(np.count_nonzero(~np.isnan(first + second)))


def compute_r2(y_true: Array, values: Array) -> float:
    y_true, values = select_complete(y_true, values)
    if not len(y_true) or not y_true.var():
        return -math.inf
    with np.errstate(over="ignore"):
        return float(1 - np.mean((values - y_true) ** 2) / y_true.var())


def mask_zeros(values: Array) -> Array:
    """Set exact zeros among fractional values to NaN, since they may be unfilled rows."""
    is_zero = values == 0
    return np.where(is_zero, np.nan, values) if is_zero.any() and (np.floor(values) < values).any() else values


def assess_regression(y_true: Array, values: Array) -> Skill:
    """The score is the best of R², R² in log space and MAE skill, since a heavy tail makes R² alone unreliable."""
    y_true, values = select_complete(y_true, mask_zeros(values))
    if len(y_true) < 2 or not y_true.var():
        return Skill()
    r2 = compute_r2(y_true, values)
    scores = [r2, 1 - np.abs(values - y_true).mean() / np.abs(y_true - np.median(y_true)).mean()]
    if y_true.min() >= 0:
        scores.append(compute_r2(np.log1p(y_true), np.log1p(np.maximum(values, 0))))
    return Skill(float(max(scores)), compute_z_score(y_true, values), bool(r2 > MIN_SCALE_R2 or max(scores) > 0))


def assess_binary(y_true: Array, values: Array) -> Skill:
    y_true, values = select_complete(y_true, values)
    if not len(values):
        return Skill()
    low, high = np.quantile(values, [0.02, 0.98])
    score = max(compute_r2(y_true, values), compute_r2(y_true, mask_zeros(values)))
    return Skill(score, compute_z_score(y_true, values), bool(low > -0.01 and high < 1.01))


def assess_multiclass(y_true: Array, values: Array) -> Skill:
    """Both arguments are `(classes, rows)`. Values outside [0, 1] are taken as logits."""
    is_complete = ~np.isnan(y_true + values).any(axis=0) & values.any(axis=0)
    y_true, values = y_true[:, is_complete], values[:, is_complete]
    if not y_true.size or not y_true.var(axis=1).any():
        return Skill()
    is_on_scale = bool(values.min() > -0.01 and values.max() < 1.01)
    probabilities = values if is_on_scale else softmax(values)
    score = 1 - np.mean((probabilities - y_true) ** 2) / y_true.var(axis=1).mean()
    correlations = (standardize_rows(y_true) * standardize_rows(probabilities)).sum(axis=1)
    return Skill(float(score), float(correlations.mean() * math.sqrt(y_true.shape[1])), is_on_scale)


def assess_labels(true_codes: Array, predicted_codes: Array) -> Skill:
    """The score is Cohen's kappa, if that is significant."""
    true_codes, predicted_codes = select_complete(true_codes, predicted_codes)
    if not len(true_codes):
        return Skill()
    class_count = int(max(true_codes.max(), predicted_codes.max())) + 1
    true_rates, predicted_rates = (
        np.bincount(codes.astype(int), minlength=class_count) / len(codes) for codes in (true_codes, predicted_codes)
    )
    chance = float(true_rates @ predicted_rates)
    kappa = (np.mean(true_codes == predicted_codes) - chance) / max(1 - chance, 1e-12)
    z_score = kappa * math.sqrt(len(true_codes) * (1 - chance) / max(chance, 1e-12))
    return Skill(float(kappa if z_score > SIGNIFICANT_Z_SCORE else min(kappa, 0)), float(z_score), True)


def find_best_assignment(y_true: Array, values: Array) -> list[int]:
    """Return, for each row of `y_true`, the row of `values` that is most correlated with it, each used once."""
    is_complete = ~np.isnan(y_true).any(axis=0) & ~np.isnan(values).any(axis=0)
    if not is_complete.any():
        return list(range(len(y_true)))
    correlations = standardize_rows(y_true[:, is_complete]) @ standardize_rows(values[:, is_complete]).T
    if (correlations.diagonal() >= correlations.max(axis=1)).all():
        return list(range(len(y_true)))
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(correlations, maximize=True)[1].tolist()


def are_close(first: Array, second: Array) -> bool:
    """Up to the rounding of float32, or of a few decimals."""
    first, second = select_complete(first, second)
    return bool(len(first)) and bool(np.allclose(first, second, rtol=1e-6, atol=1e-4 * first.std()))


def are_equal(first: Column, second: Column) -> bool:
    """Return whether two aligned columns agree in the rows where both have a value."""
    if are_identical(first, second):
        return True
    if first.numbers is not None and second.numbers is not None:
        return are_close(to_floats(first), to_floats(second))
    return bool(first.text.equals(second.text))


def are_equivalent(first: Column, second: Column) -> bool:
    """Return whether one aligned column is a recoding or a strictly monotone function of the other."""
    if are_equal(first, second):
        return True
    first_values, second_values = select_complete(to_floats(first), to_floats(second))
    distinct_count = len(np.unique(first_values))
    if len(first_values) < MIN_ROW_COUNT or distinct_count < 2:
        return False
    if distinct_count <= len(first_values) / 4:
        return distinct_count == len(np.unique(second_values)) == len(np.unique(first_values + 1j * second_values))
    are_numeric = first.numbers is not None and second.numbers is not None
    return are_numeric and abs(compute_rank_correlation(first_values, second_values)) > 1 - 1e-7


def are_permutations(first: Column, second: Column) -> bool:
    """Return whether two whole columns have the same values, in any order."""
    if len(first) != len(second) or are_identical(first, second):
        return len(first) == len(second)
    if first.numbers is None or second.numbers is None:
        return bool(first.text.sort().equals(second.text.sort()))
    # Different bounds decide most pairs without a sort. The range is an upper bound of `are_close`'s deviation.
    if np.isfinite([first.bounds, second.bounds]).all() and not np.allclose(
        first.bounds, second.bounds, rtol=1e-6, atol=1e-4 * np.ptp(first.bounds)
    ):
        return False
    return are_close(np.sort(to_floats(first)), np.sort(to_floats(second)))


def find_exact_transform(values: Array, expected: Array) -> InputTransform | None:
    """Return the logarithmic or affine transform that maps `values` to `expected`, if one does."""
    values, expected = select_complete(values, expected)
    if len(values) < MIN_ROW_COUNT or not values.std():
        return None
    transforms = [InputTransform(kind) for kind in LOG_TRANSFORMS]
    errors = [np.abs(transform([values], False)[0] - expected).mean() for transform in transforms]
    transform = transforms[int(np.argmin(errors))]
    if np.allclose(transform([values], False)[0], expected, rtol=1e-4, atol=1e-4 * expected.std()):
        return transform
    slope, intercept = np.polyfit(values, expected, 1)
    if slope > 0 and are_close(expected, slope * values + intercept):
        offset = float(f"{intercept:.9g}") if abs(intercept) > 1e-6 * expected.std() else 0.0
        return InputTransform("divided", float(f"{1 / slope:.9g}"), offset)
    return None


def is_sum_one(columns: Sequence[Column]) -> bool:
    """Return whether the columns sum to 1 in nearly every row that is filled."""
    if len(columns) < 2 or any(column.numbers is None for column in columns):
        return False
    totals = np.sum([to_floats(sample_column(column)) for column in columns], axis=0)
    totals = totals[np.isfinite(totals) & (totals != 0)]
    return bool(len(totals)) and bool(np.mean(np.abs(totals - 1) < SUM_TOLERANCE) > 1 - SUM_TOLERANCE)


def is_probability(column: Column) -> bool:
    if column.numbers is None:
        return False
    values = np.nan_to_num(to_floats(sample_column(column)))
    return bool(values.min() > -1e-6 and values.max() < 1 + 1e-6)


def is_cumulative(columns: Sequence[Column]) -> bool:
    """Return whether the columns are probabilities that rise from near 0 to near 1 along each row."""
    if len(columns) < 4 or not all(map(is_probability, (columns[0], columns[-1]))):
        return False
    first, last = (np.nan_to_num(to_floats(sample_column(column))) for column in (columns[0], columns[-1]))
    return bool(np.mean(last - first) > 0.5) and is_increasing(columns, tolerance=0.02, min_fraction=0.99)


def is_increasing(columns: Sequence[Column], tolerance: float = 0.0, min_fraction: float = 0.7) -> bool:
    """Return whether each column is at least the previous one, in `min_fraction` of all comparisons."""
    values = np.array([to_floats(sample_column(column)) for column in columns])
    return bool(np.mean(np.diff(values, axis=0) < -tolerance) <= 1 - min_fraction)


def compute_match_rate(column: Column, pattern: str) -> float:
    return float(to_numpy(pc.match_substring_regex(sample_column(column).text, pattern)).mean())


def is_continuous(column: Column) -> bool:
    """Return whether the column has fractional numbers, even if some of its cells are invalid."""
    if column.numbers is not None:
        return column.is_fractional
    return compute_match_rate(column, r"^-?\d*[.,]\d+([eE][-+]?\d+)?$") > 0.3


def is_categorical(column: Column) -> bool:
    """Return whether the column's values are few and repeated, as labels are."""
    if column.parse_error or is_continuous(column):
        return False
    return column.distinct_count <= min(MAX_CLASSES, max(20, len(column) // 2))


def is_decision(labels: Column, scores: Sequence[Column]) -> bool:
    """Return whether aligned `labels` derive from one model's `scores`: by a threshold, rounding or the maximum.

    A small disagreement is allowed, since thresholds are often tuned for each fold.
    """
    if labels.is_fractional or labels.distinct_count < 2 or any(column.numbers is None for column in scores):
        return False
    codes, values = to_floats(labels), np.array([to_floats(column) for column in scores])
    is_filled = ~np.isnan(codes + values.sum(axis=0)) & values.any(axis=0)
    codes, values = codes[is_filled], values[:, is_filled]
    if len(codes) < MIN_ROW_COUNT:
        return False
    if len(values) > 1:
        top_classes = values.argmax(axis=0)
        matched_count = sum(
            np.unique(codes[top_classes == top], return_counts=True)[1].max() for top in set(top_classes)
        )
        majority_count = np.unique(codes, return_counts=True)[1].max()
        return bool(matched_count > 0.9 * len(codes) and matched_count > majority_count)
    sorted_codes = codes[np.argsort(values[0], kind="stable")]
    ideal_codes = np.sort(codes)
    return (
        abs(compute_rank_correlation(np.arange(len(codes), dtype=float), sorted_codes))
        > 0.97 * abs(compute_rank_correlation(np.arange(len(codes), dtype=float), ideal_codes))
        > 0
    )


def compute_rank_signature(values: Array) -> Array:
    """Return standardized ranks, whose product with another signature is the rank correlation."""
    return standardize_rows(compute_doubled_ranks(np.nan_to_num(values)).astype(float))
