"""The data that audit checks share. Minima and maxima use every row; all other statistics use a sample."""

from functools import cached_property

import numpy as np

from kblend.data.dataset import Dataset, RowSet
from kblend.data.findings import Finding
from kblend.data.predictions import Predictions
from kblend.utils.arrays import Array, compute_doubled_ranks, get_sample_indices, standardize_rows
from kblend.utils.errors import format_list

QUICK_SAMPLE_SIZE = 1500
THOROUGH_SAMPLE_SIZE = 20_000
MIN_ROW_COUNT = 30
"""Statistical checks are skipped on fewer rows."""
MAX_DISCRETE_VALUE_COUNT = 12
"""A model with at most this many distinct values is a baseline or a vote, so its distribution is not checked."""
MIN_Z_SCORE = 5.0
"""The significance threshold in standard errors, high enough to avoid false positives among 500 models."""
MIN_PERMUTATION_Z_SCORE = 1.5 * MIN_Z_SCORE


class SplitSample:
    """A deterministic sample of at most `max_row_count` rows of the OOF or test split.

    Attributes:
        values: `(models, outputs, rows)` predictions.
        sorted_values: `values`, sorted along the rows.
        distinct_counts: For each model, the largest number of distinct values in one output.
        has_hard_labels: For each model, whether it predicts only 0 and 1.
        ranks: Ranks of `values`, centered and scaled to unit norm, so that a dot product is a Spearman correlation.
    """

    def __init__(self, split_name: str, predictions: Predictions, row_set: RowSet | None, max_row_count: int) -> None:
        self.split_name = split_name
        self.predictions = predictions
        self.row_set = row_set
        self.indices = get_sample_indices(predictions.row_count, max_row_count)
        self.values = np.array([predictions.take(name, self.indices) for name in predictions.names])
        self.row_count = self.values.shape[2]
        self.sorted_values = np.sort(self.values)
        is_new_value = self.sorted_values[..., 1:] != self.sorted_values[..., :-1]
        self.distinct_counts = 1 + np.count_nonzero(is_new_value, axis=2).max(axis=1)
        has_binary_bounds = np.array(
            [set(predictions.get_bounds(name).ravel()) <= {0, 1} for name in predictions.names]
        )
        self.has_hard_labels = has_binary_bounds & (self.distinct_counts == 2)

        ranks = np.array([[compute_doubled_ranks(column) for column in model] for model in self.values])
        centered_ranks = ranks - (self.row_count - 1.0)
        norms = np.sqrt(np.einsum("mkr,mkr->mk", centered_ranks, centered_ranks))
        self.ranks = centered_ranks / np.maximum(norms, 1)[..., None]

    @cached_property
    def correlations(self) -> Array:
        """The `(models, models)` Spearman correlations, averaged over outputs."""
        flat_ranks = self.ranks.reshape(len(self.ranks), -1)
        return flat_ranks @ flat_ranks.T / self.ranks.shape[1]


class AuditContext:
    """A dataset with a sample of each split. `y_true` is the target on the rows of the OOF sample."""

    def __init__(self, pool: Dataset, thorough: bool = False) -> None:
        self.pool = pool
        self.task = pool.task
        self.model_names = pool.models
        self.thorough = thorough
        sample_size = THOROUGH_SAMPLE_SIZE if thorough else QUICK_SAMPLE_SIZE
        self.oof = SplitSample("OOF", pool.oof, pool.oof_rows, sample_size) if pool.oof else None
        self.test = SplitSample("test", pool.test, pool.test_rows, sample_size) if pool.test else None
        self.samples = [sample for sample in (self.oof, self.test) if sample]
        self.y_true = None if pool.y_true is None or not self.oof else pool.y_true[:, self.oof.indices]

    def build_finding(
        self, model_index: int, kind: str, severity: str, description: str, remedy: str, can_block: bool = True
    ) -> Finding:
        """Return a finding with the message "MODEL `description`. `remedy`".

        An error also names the model's files, and blocks the run unless `can_block` is false.
        """
        name = self.model_names[model_index]
        is_error = severity == "error"
        paths = [
            path
            for origins in self.pool.origins.values()
            if name in origins
            for path in origins[name].files[:1]
            if "[" not in path and "." in path  # In-memory inputs have labels such as `oof['a']`.
        ]
        subject = f"{name} ({format_list(paths)})" if paths and is_error else name
        return Finding(name, kind, severity, f"{subject} {description}. {remedy}", is_error and can_block)

    def describe_column_permutation(self, correlations: Array, row_count: int) -> str:
        """Describe which output columns are permuted, or return "" if none is.

        `correlations[i, j]` is the correlation of output `i` with the reference for output `j`, on `row_count` rows.
        """
        best_columns, best_correlations = correlations.argmax(axis=1), correlations.max(axis=1)
        diagonal = np.diagonal(correlations)
        z_scores = (best_correlations - diagonal) * np.sqrt(row_count)
        permuted = np.flatnonzero((z_scores > MIN_PERMUTATION_Z_SCORE) & (diagonal < 0.5 * best_correlations))
        if len(permuted) < 2 or set(best_columns[permuted]) != set(permuted):
            return ""
        outputs = self.task.outputs
        return format_list(f"{outputs[column]!r} predicts {outputs[best_columns[column]]!r}" for column in permuted)

    @cached_property
    def target_correlations(self) -> Array:
        """The `(models, outputs, targets)` Spearman correlations of the OOF predictions with the target."""
        assert self.oof and self.y_true is not None
        target_ranks = np.array([compute_doubled_ranks(column) for column in self.y_true], float)
        return self.oof.ranks @ standardize_rows(target_ranks).T

    @cached_property
    def z_scores(self) -> Array:
        """Each model's rank correlation times sqrt(rows): with the target if known, else with its nearest model."""
        sample = self.samples[0]
        if self.y_true is not None:
            return np.einsum("mkk->m", self.target_correlations) / len(self.y_true) * np.sqrt(sample.row_count)
        off_diagonal = sample.correlations - 2 * np.eye(len(self.model_names))
        return off_diagonal.max(axis=1) * np.sqrt(sample.row_count)
