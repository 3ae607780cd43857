"""Pairwise correlations and distances between models."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.predictions import LazyPredictions, Predictions, split_into_slices
from kblend.utils.arrays import Array, Index, find_top_class, sum_arrays, take_rows
from kblend.utils.codec import JsonObject, json_key
from kblend.utils.console import Notes
from kblend.utils.errors import UsageError
from kblend.utils.threads import map_in_threads

CORRELATION_SAMPLE_SIZE = 20_000
"""Enough rows to estimate a correlation to two decimal places."""
MAX_EXACT_CELLS = 20_000_000
"""The limit on model pairs * rows * outputs up to which Kendall's tau and the KS distance are exact."""
MAX_KENDALL_ROW_PAIRS = 3_000_000
KENDALL_BATCH_COUNT = 8
KS_QUANTILE_COUNT = 5000
BLOCK_ROW_COUNT = 8192


@dataclass(frozen=True)
class ClosePair:
    first: str = field(metadata=json_key("first"))
    second: str = field(metadata=json_key("second"))
    value: float = field(metadata=json_key("value"))


@dataclass(frozen=True)
class CorrelationResult:
    method: str
    models: list[str]
    """The order of the matrices' rows and columns, with similar models adjacent."""
    matrix: Array
    threshold: float
    """The similarity above which a pair is listed."""
    is_of_errors: bool = False
    extra_matrices: dict[str, Array] = field(default_factory=dict)
    """The matrices "errors" and "agreement", where they apply."""

    @property
    def similarities(self) -> Array:
        """`matrix`, oriented so that higher means more similar."""
        return 1 - self.matrix if self.method == "ks" else self.matrix

    def find_similar_pairs(self) -> list[ClosePair]:
        """Return the pairs whose similarity exceeds `threshold`, most similar first."""
        pairs = [
            ClosePair(self.models[row], self.models[column], float(self.matrix[row, column]))
            for row, column in np.argwhere(np.triu(self.similarities > self.threshold, 1))
        ]
        return sorted(pairs, key=lambda pair: pair.value, reverse=self.method != "ks")

    def data(self) -> JsonObject:
        """Return the object that `--json` prints."""
        return {
            "method": self.method,
            "models": self.models,
            "matrix": self.matrix,
            **{f"{name}_matrix": matrix for name, matrix in self.extra_matrices.items()},
            "threshold": self.threshold,
            "pairs": self.find_similar_pairs(),
        }


def compute_correlation(
    pool: Dataset, method: str | None = None, errors: bool = False, threshold: float = 0.95
) -> CorrelationResult:
    """Compare the OOF predictions, or else the test predictions; with `errors`, their differences from the target."""
    predictions, task, notes = pool.oof or pool.test, pool.task, Notes()
    assert predictions
    if len(predictions.names) < 2:
        raise UsageError(
            f"A correlation requires at least 2 models, but got only {predictions.names[0]}.", "model_count"
        )
    has_integers = not task.has_list_predictions and predictions.has_only_integers()
    method = _resolve_method(pool, method, errors, has_integers)
    matrix = compute_pairwise_matrix(
        _subtract_target(pool) if errors else predictions, method, notes, task.is_multiclass
    )
    extra_matrices = {}
    if not errors and pool.y_true is not None and not task.has_list_predictions:
        extra_matrices["errors"] = compute_pairwise_matrix(_subtract_target(pool), "pearson", notes)
    if not errors and has_integers and method != "agreement":
        extra_matrices["agreement"] = compute_pairwise_matrix(predictions, "agreement", notes, task.is_multiclass)
    order = _compute_cluster_order(1 - matrix if method == "ks" else matrix)
    permutation = np.ix_(order, order)
    return CorrelationResult(
        method=method,
        models=[predictions.names[index] for index in order],
        matrix=matrix[permutation],
        threshold=threshold,
        is_of_errors=errors,
        extra_matrices={name: extra_matrix[permutation] for name, extra_matrix in extra_matrices.items()},
    )


def _resolve_method(pool: Dataset, method: str | None, errors: bool, has_integers: bool) -> str:
    """Return `method` or the default for the predictions. Raise `UsageError` if it does not apply to the task."""
    task = pool.task
    if task.has_list_predictions:
        if errors or method not in (None, "overlap"):
            raise UsageError("Lists support only the overlap measure. Omit --method and --errors.", "unsupported_task")
        return "overlap"
    if method == "overlap":
        raise UsageError("--method overlap requires lists, but the predictions are not lists.", "unsupported_task")
    has_labels = task.has_label_predictions or (has_integers and task.is_classification)
    method = method or ("agreement" if has_labels and not errors else "pearson")
    if task.has_label_predictions and method != "agreement" and len(task.classes) > 2:
        raise UsageError(
            f"The files contain unordered labels, for which {method} is undefined. Omit --method to compute their"
            " agreement rate.",
            "unsupported_task",
        )
    return method


def _subtract_target(pool: Dataset) -> Predictions:
    oof, y_true = pool.require_labeled_oof()
    return LazyPredictions(oof, oof.names, lambda name, index: oof.take(name, index) - take_rows(y_true, index))


def compute_diversity(predictions: Predictions, are_lists: bool = False) -> dict[str, float]:
    """Return 1 minus each model's mean rank correlation (for lists, overlap) with the others, on a sample of rows."""
    sample = predictions.sample_rows(CORRELATION_SAMPLE_SIZE)
    matrix = np.nan_to_num(compute_pairwise_matrix(sample, "overlap" if are_lists else "spearman", Notes()))
    mean_correlations = (matrix.sum(axis=1) - 1) / max(len(matrix) - 1, 1)
    return dict(zip(predictions.names, (1 - mean_correlations).tolist()))


def compute_pairwise_matrix(predictions: Predictions, method: str, notes: Notes, is_multiclass: bool = False) -> Array:
    """Return the `(models, models)` matrix of `method`, averaged over outputs. A constant model's correlation is NaN.

    Any approximation is logged to `notes`.
    """
    names = predictions.names
    if method == "overlap":
        if predictions.row_count > CORRELATION_SAMPLE_SIZE:
            notes.log_info(f"The overlap is estimated from a sample of {CORRELATION_SAMPLE_SIZE:,} rows.")
        return compute_overlap_matrix(predictions.sample_rows(CORRELATION_SAMPLE_SIZE))
    if method == "agreement":
        return _compute_agreement_matrix(predictions, is_multiclass)
    if method == "pearson":
        # Approximate centering and scaling prevent cancellation and overflow in the Gram matrix.
        scales = {name: np.abs(predictions.get_bounds(name)).max(axis=0)[:, None] + 1e-300 for name in names}
        means = {name: predictions.get_sample(name).mean(axis=1, keepdims=True) for name in names}
        return _compute_pearson_matrix(
            predictions, lambda name, index: (predictions.take(name, index) - means[name]) / scales[name]
        )
    if method == "spearman":
        predictions.precompute_ranks(names)
        return _compute_pearson_matrix(predictions, lambda name, index: predictions.get_ranks(name, index) - 0.5)
    pair_count = len(names) * (len(names) - 1) // 2
    is_exact = pair_count * predictions.row_count * predictions.output_count <= MAX_EXACT_CELLS
    compute_matrix = _compute_kendall_matrix if method == "kendall" else _compute_ks_matrix
    columns_by_output = [
        [predictions.take(name)[output] for name in names] for output in range(predictions.output_count)
    ]
    return np.mean([compute_matrix(columns, is_exact, notes) for columns in columns_by_output], axis=0)


def compute_overlap_matrix(predictions: Predictions) -> Array:
    """Return, for each pair of models, the mean over rows of (items in common) / (length of the longer list)."""
    row_count = predictions.row_count
    keys, lengths = [], []
    for name in predictions.names:
        item_codes = predictions.take(name).astype(np.int64)
        # A key has the row index in its upper 32 bits and the item code in the lower 32. Negative codes are padding.
        keys.append(np.unique(((np.arange(row_count) << 32) + item_codes)[item_codes >= 0]))
        lengths.append(np.bincount(keys[-1] >> 32, minlength=row_count))
    matrix = np.eye(len(keys))
    for first, second in combinations(range(len(keys)), 2):
        common_keys = np.intersect1d(keys[first], keys[second], assume_unique=True)
        common_counts = np.bincount(common_keys >> 32, minlength=row_count)
        max_lengths = np.maximum(lengths[first], lengths[second])
        overlaps = np.where(max_lengths > 0, common_counts / max_lengths.clip(1), 1)
        matrix[first, second] = matrix[second, first] = overlaps.mean()
    return matrix


def compute_ks_distance(first: Array, second: Array) -> float:
    """Return the two-sample Kolmogorov-Smirnov statistic of two sorted samples."""
    left_cdf, right_cdf = (np.searchsorted(second, first, side) / len(second) for side in ("left", "right"))
    first_left_cdf = np.arange(len(first)) / len(first)
    return float(max((left_cdf - first_left_cdf).max(), (first_left_cdf + 1 / len(first) - right_cdf).max(), 0.0))


def _normalize_gram_matrix(gram: Array) -> Array:
    """Return the symmetric matrix of cosine similarities; off the diagonal, NaN for a zero vector."""
    norms = np.sqrt(np.maximum(np.diagonal(gram), 0))
    norms = np.where(norms > 0, norms, np.nan)
    cosines = np.clip(gram / norms / norms[:, None], -1, 1)
    np.fill_diagonal(cosines, 1)
    return (cosines + cosines.T) / 2


def _compute_pearson_matrix(predictions: Predictions, get_values: Callable[[str, Index], Array]) -> Array:
    """Correlate `get_values(model, rows)` in one pass. An extra row of ones puts the sums into the Gram matrix."""

    def compute_grams(rows: slice) -> Array:
        block = np.ones((predictions.output_count, len(predictions.names) + 1, rows.stop - rows.start))
        for index, name in enumerate(predictions.names):
            block[:, index] = get_values(name, rows)
        return np.array([values @ values.T for values in block])

    slices = split_into_slices(predictions.row_count, predictions.compute_block_size())
    grams = np.sum(map_in_threads(compute_grams, slices, predictions.size), axis=0)
    nonconstant_masks = np.array([np.ptp(predictions.get_bounds(name), axis=0) > 0 for name in predictions.names]).T
    matrices = []
    for gram, is_nonconstant in zip(grams, nonconstant_masks):
        sums = gram[-1, :-1]
        centered_gram = gram[:-1, :-1] - np.outer(sums, sums) / predictions.row_count
        matrices.append(_normalize_gram_matrix(centered_gram * np.outer(is_nonconstant, is_nonconstant)))
    return np.mean(matrices, axis=0)


def _apply_to_pairs(columns: list[Array], statistic: Callable[[Array, Array], float], diagonal: float) -> Array:
    """Return the symmetric matrix of `statistic` over all pairs of columns."""
    pairs = list(combinations(range(len(columns)), 2))
    value_count = len(pairs) * len(columns[0])
    values = map_in_threads(lambda pair: statistic(columns[pair[0]], columns[pair[1]]), pairs, value_count)
    matrix = np.eye(len(columns)) * diagonal
    for (first, second), value in zip(pairs, values):
        matrix[first, second] = matrix[second, first] = value
    return matrix


def _compute_kendall_matrix(columns: list[Array], is_exact: bool, notes: Notes) -> Array:
    """Return Kendall's tau-b: the cosine similarity of the signs of the differences over pairs of rows.

    Pairs are enumerated by their offset, so one matrix product per offset covers all models.
    """
    row_count = len(columns[0])
    if row_count * (row_count - 1) // 2 <= MAX_KENDALL_ROW_PAIRS:
        values, offsets = np.array(columns), range(1, row_count)
    elif is_exact:
        from scipy.stats import kendalltau

        return _apply_to_pairs(columns, lambda first, second: kendalltau(first, second).statistic, 1.0)
    else:
        notes.log_info(
            f"Kendall's tau is estimated from {MAX_KENDALL_ROW_PAIRS:,} random pairs of rows, to about 0.001."
        )
        order = np.random.default_rng(0).permutation(row_count)[:MAX_KENDALL_ROW_PAIRS]
        values = np.array([column[order] for column in columns])
        offsets = range(1, 2 + MAX_KENDALL_ROW_PAIRS // row_count)

    def compute_sign_gram(batch: range) -> Array:
        gram = np.zeros((len(values), len(values)))
        for offset in batch:
            for rows in split_into_slices(values.shape[1] - offset, BLOCK_ROW_COUNT):
                first, second = values[:, rows], values[:, rows.start + offset : rows.stop + offset]
                signs = ((first > second).view(np.int8) - (first < second).view(np.int8)).astype(np.float32)
                gram += signs @ signs.T
        return gram

    batches = [offsets[start::KENDALL_BATCH_COUNT] for start in range(KENDALL_BATCH_COUNT)]
    return _normalize_gram_matrix(sum_arrays(map_in_threads(compute_sign_gram, batches, values.size * len(offsets))))


def _compute_ks_matrix(columns: list[Array], is_exact: bool, notes: Notes) -> Array:
    row_count = len(columns[0])
    sorted_columns = map_in_threads(np.sort, columns, len(columns) * row_count)
    if not is_exact and row_count > KS_QUANTILE_COUNT:
        notes.log_info(
            f"KS distances are estimated from {KS_QUANTILE_COUNT:,} quantiles of each model, to within"
            f" {1 / KS_QUANTILE_COUNT:g}."
        )
        indices = ((np.arange(KS_QUANTILE_COUNT) + 0.5) * row_count / KS_QUANTILE_COUNT).astype(int)
        sorted_columns = [column[indices] for column in sorted_columns]
    return _apply_to_pairs(sorted_columns, compute_ks_distance, 0.0)


def _compute_agreement_matrix(predictions: Predictions, is_multiclass: bool) -> Array:
    """Return the fraction of predicted labels on which each pair of models agrees."""

    def predict_labels(values: Array) -> Array:
        return find_top_class(values) if is_multiclass else np.rint(values).ravel()

    def count_agreeing_rows(rows: slice) -> Array:
        labels = np.array([predict_labels(predictions.take(name, rows)) for name in predictions.names], np.float32)
        match_counts = np.array([np.count_nonzero(labels == model_labels, axis=1) for model_labels in labels])
        return match_counts / labels.shape[1] * (rows.stop - rows.start)

    slices = split_into_slices(predictions.row_count, BLOCK_ROW_COUNT)
    return np.sum(map_in_threads(count_agreeing_rows, slices, predictions.size), axis=0) / predictions.row_count


def _compute_cluster_order(similarities: Array) -> list[int]:
    """Return the leaf order of average-linkage clustering, joining each pair of clusters at their most similar ends.

    Importing scipy for this would take longer than the rest of a small `corr` run.
    """
    similarities = np.nan_to_num(similarities, nan=-1.0)
    linkage = similarities.copy()
    np.fill_diagonal(linkage, -np.inf)
    clusters = [[index] for index in range(len(similarities))]
    for _ in range(len(similarities) - 1):
        kept, merged = sorted(np.unravel_index(linkage.argmax(), linkage.shape))
        first, second = clusters[kept], clusters[merged]
        linkage[kept] = linkage[:, kept] = np.average(
            linkage[[kept, merged]], axis=0, weights=[len(first), len(second)]
        )
        linkage[kept, kept] = linkage[merged] = linkage[:, merged] = -np.inf
        orientations = [(left, right) for left in (first, first[::-1]) for right in (second, second[::-1])]
        left, right = max(orientations, key=lambda pair: similarities[pair[0][-1], pair[1][0]])
        clusters[kept], clusters[merged] = left + right, []
    return clusters[0]
