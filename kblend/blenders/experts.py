"""Mixtures of experts: a blender fitted again for each segment, or for each region of some numeric columns.

Inner cross-validation selects how far the experts are shrunk toward the global blend. Without a significant gain, the
global blend is used alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, override

import numpy as np

from kblend.data.labels import as_boolean, normalize_label
from kblend.data.predictions import Predictions, RowBlock
from kblend.model_selection.cross_validation import cross_validate
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.scoring import compute_cv_score, compute_paired_gain, get_smooth_metric
from kblend.model_selection.view import View
from kblend.utils.arrays import Array, sigmoid
from kblend.utils.caching import memoize
from kblend.utils.codec import json_key
from kblend.utils.console import track_progress

MIN_EXPERT_ROWS = 40
"""An expert fitted on fewer rows is noise."""
MIN_Z_SCORE = 1.5
"""Of the gain over the global blend. The best of several candidates gains about one standard error by chance."""
PRIOR_ROW_COUNTS = (0, 30, 100, 300, 1000, 3000, 10_000)
"""Candidate values of `prior` in a segment's shrinkage weight, `row_count / (row_count + prior)`."""
REGION_COUNTS = (2, 4, 8)
GATE_WIDTH_FACTORS = (0.01, 0.08, 0.3)
"""Candidate gate widths, in standard deviations of the gate's column."""
GATED_SHRINKAGE_WEIGHTS = (1.0, 0.75, 0.5)
MAX_TREE_ROWS = 20_000
MAX_TREE_TARGETS = 8
MAX_SELECTION_ROWS = 60_000
INTERDECILE_RANGE_PER_STD = 2.5
"""Approximately, for a normal distribution."""


@dataclass(frozen=True)
class Gate:
    """A soft threshold, `sigmoid((column - threshold) / width)`. A negative `width` selects the values below it."""

    column: str = field(metadata=json_key("column"))
    threshold: float = field(metadata=json_key("threshold"))
    width: float = field(metadata=json_key("width"))

    def compute_activation(self, rows: RowBlock) -> Array:
        return sigmoid((rows.get_column_values(self.column) - self.threshold) / self.width)

    def format_condition(self) -> str:
        return f"{self.column} {'>' if self.width > 0 else '<'} {self.threshold:.4g}"


@dataclass(frozen=True)
class Expert:
    """A blender for the rows of one `segment`, or for the rows that pass all `gates`."""

    blender: FittedBlender = field(metadata=json_key("rule"))
    shrinkage_weight: float = field(metadata=json_key("share"))
    """Its weight in the predictions for its rows. The global blender has the remainder."""
    row_count: int = field(metadata=json_key("rows"))
    segment: str | None = field(default=None, metadata=json_key("segment"))
    gates: list[Gate] | None = field(default=None, metadata=json_key("gates"))

    def format_label(self) -> str:
        return self.segment or ", ".join(gate.format_condition() for gate in self.gates or [])

    def scale_gate_widths(self, factor: float) -> Self:
        return replace(self, gates=[replace(gate, width=gate.width * factor) for gate in self.gates or []])

    def compute_activation(self, rows: RowBlock) -> Array:
        """Return the product of the gates' activations: one value in [0, 1] per row."""
        return np.prod([gate.compute_activation(rows) for gate in self.gates or []], axis=0)


@dataclass(frozen=True, eq=False)
class FittedExperts(FittedBlender):
    """The global blend, plus each expert's difference from it times the expert's activation and shrinkage weight."""

    kind = "experts"
    global_blender: FittedBlender = field(metadata=json_key("overall"))
    experts: list[Expert] = field(metadata=json_key("experts"))
    column: str | None = field(default=None, metadata=json_key("column"))
    """The column that defines the segments; None if the experts have gates."""

    def get_expert_indices(self, labels: Sequence[str]) -> Array:
        """Return the index of the expert for each of `labels`, or -1; a final -1 serves the missing-value code.

        Labels without an exact match are matched by value, since test rows may write 1.0 as 1, or True as yes.
        """
        segments = [expert.segment or "" for expert in self.experts]
        is_boolean = all(map(as_boolean, (*segments, *labels)))

        def normalize_segment(label: str) -> str | None:
            return as_boolean(label) if is_boolean else normalize_label(label).casefold()

        label_set = set(labels)
        index_by_text = {segment: index for index, segment in enumerate(segments)}
        index_by_value = {
            normalize_segment(segment): index for segment, index in index_by_text.items() if segment not in label_set
        }
        indices = [index_by_text.get(label, index_by_value.get(normalize_segment(label), -1)) for label in labels]
        return np.array([*indices, -1])

    @override
    def predict(self, rows: RowBlock) -> Array:
        global_predictions = self.global_blender.predict(rows)
        predictions = global_predictions.copy()
        expert_indices = None
        if self.column:
            segment_codes = rows.get_column_values(self.column)
            expert_indices = self.get_expert_indices(rows.columns[self.column].labels)[segment_codes]
        for index, expert in enumerate(self.experts):
            activation = expert.compute_activation(rows) if expert_indices is None else expert_indices == index
            weights = expert.shrinkage_weight * activation
            active_rows = np.flatnonzero(weights > 1e-9)
            if len(active_rows):
                difference = expert.blender.predict(rows.select_rows(active_rows)) - global_predictions[:, active_rows]
                predictions[:, active_rows] += weights[active_rows] * difference
        return predictions

    @override
    def get_components(self) -> list[tuple[float, FittedBlender]]:
        row_count = max(sum(expert.row_count for expert in self.experts), 1)
        experts = [(expert.shrinkage_weight * expert.row_count / row_count, expert.blender) for expert in self.experts]
        return [(1 - sum(weight for weight, _ in experts), self.global_blender), *experts]

    @override
    def get_extra_columns(self) -> dict[str, bool]:
        if self.column is not None:
            return super().get_extra_columns() | {self.column: False}
        gate_columns = {gate.column: True for expert in self.experts for gate in expert.gates or []}
        return super().get_extra_columns() | gate_columns

    @override
    def with_reference_quantiles(self, predictions: Predictions) -> FittedBlender:
        experts = [
            replace(expert, blender=expert.blender.with_reference_quantiles(predictions)) for expert in self.experts
        ]
        return replace(self, global_blender=self.global_blender.with_reference_quantiles(predictions), experts=experts)

    @override
    def drop_model(self, model: str) -> FittedBlender | None:
        global_blender = self.global_blender.drop_model(model)
        experts = [
            replace(expert, blender=blender) for expert in self.experts if (blender := expert.blender.drop_model(model))
        ]
        if global_blender is None and experts:
            global_blender = max(experts, key=lambda expert: expert.row_count).blender
        return None if global_blender is None else FittedExperts(global_blender, experts, self.column)


def find_experts(blender: FittedBlender) -> FittedExperts | None:
    """Return the outermost mixture of experts in `blender`, if there is one."""
    return next((component for component in blender.iter_blenders() if isinstance(component, FittedExperts)), None)


def get_gate_columns(blender: FittedBlender) -> set[str]:
    mixture = find_experts(blender)
    if mixture is None:
        return set()
    return {gate.column for expert in mixture.experts for gate in expert.gates or ()}


def _fit_expert(view: View, blender: Blender, row_mask: Array) -> FittedBlender | None:
    """Fit `blender` on the rows in `row_mask`. Return None if they are too few or their target is constant."""
    row_indices = np.flatnonzero(row_mask)
    if len(row_indices) < MIN_EXPERT_ROWS or not np.ptp(view.y_true[:, row_indices], axis=1).any():
        return None
    return blender.fit(view.select_rows(row_indices))


def _select_settings[Settings](
    view: View, global_blender: Blender, candidates: Iterator[tuple[Settings, Array]]
) -> Settings | None:
    """Return the settings with the best out-of-fold predictions; None unless they significantly beat the global blend.

    `candidates` yields settings with their out-of-fold predictions. It is not consumed if `view` has no CV splits.
    """
    cv_splits = view.get_cv_splits()
    if not cv_splits:
        return None
    baseline, metric = cross_validate(cv_splits, global_blender, with_decision=False), get_smooth_metric(view)
    settings, predictions = min(
        candidates, key=lambda candidate: metric.sign * compute_cv_score(baseline.view, candidate[1], metric)
    )
    gain, standard_error = compute_paired_gain(baseline.view, predictions, baseline.predictions, metric)
    return settings if gain > MIN_Z_SCORE * standard_error else None


@dataclass(frozen=True)
class _PerSegmentBlender:
    """One expert for each category of `column`, without shrinkage."""

    base_blender: Blender
    column: str

    def fit(self, view: View) -> FittedExperts:
        codes, labels = view.get_column(self.column), view.context.columns[self.column].labels
        experts = []
        for code, label in track_progress(list(enumerate(labels)), "Segments"):
            row_mask = codes == code
            if blender := _fit_expert(view, self.base_blender, row_mask):
                experts.append(Expert(blender, 1.0, int(row_mask.sum()), segment=label))
        return FittedExperts(view.fit(self.base_blender), experts, self.column)


@dataclass(frozen=True)
class SegmentExpertsBlender:
    """One expert for each category of `column`, shrunk toward the global blend according to its row count."""

    base_blender: Blender
    column: str

    def fit(self, view: View) -> FittedBlender:
        view = view.ensure_inner_folds()
        per_segment = _PerSegmentBlender(self.base_blender, self.column)
        prior_row_count = _select_settings(view, self.base_blender, self._iter_candidates(view, per_segment))
        if prior_row_count is None:
            return view.fit(self.base_blender)
        mixture = view.fit(per_segment)
        assert isinstance(mixture, FittedExperts)
        experts = [
            replace(expert, shrinkage_weight=expert.row_count / (expert.row_count + prior_row_count))
            for expert in mixture.experts
        ]
        return replace(mixture, experts=experts)

    def _iter_candidates(self, view: View, per_segment: Blender) -> Iterator[tuple[int, Array]]:
        """Yield each of `PRIOR_ROW_COUNTS` with its out-of-fold predictions."""
        baseline = cross_validate(view.get_cv_splits(), self.base_blender, with_decision=False)
        unshrunk = cross_validate(view.get_cv_splits(), per_segment, with_decision=False)
        codes = baseline.view.get_column(self.column) + 1  # Missing values have the code -1.
        segment_sizes = np.bincount(codes)[codes]
        difference = unshrunk.predictions - baseline.predictions
        for prior_row_count in PRIOR_ROW_COUNTS:
            yield prior_row_count, baseline.predictions + segment_sizes / (segment_sizes + prior_row_count) * difference


@dataclass(frozen=True)
class _PerRegionBlender:
    """One expert for each of up to `region_count` regions of `columns`, without shrinkage."""

    base_blender: Blender
    columns: tuple[str, ...]
    region_count: int

    def fit(self, view: View) -> FittedExperts:
        features = {column: view.get_column(column) for column in self.columns}
        experts = []
        for gates in self._iter_regions(view):
            row_mask = np.all([(features[gate.column] - gate.threshold) * gate.width > 0 for gate in gates], axis=0)
            if gates and (blender := _fit_expert(view, self.base_blender, row_mask)):
                experts.append(Expert(blender, 1.0, int(row_mask.sum()), gates=gates))
        return FittedExperts(view.fit(self.base_blender), experts)

    def _iter_regions(self, view: View) -> Iterator[list[Gate]]:
        """Yield the gates of each leaf of a tree that predicts the weights' per-row gradients from `columns`.

        The absolute width of each gate is a robust estimate of its column's standard deviation.
        """
        from sklearn.tree import DecisionTreeRegressor

        features, weight_gradients = _build_tree_dataset(view, self.base_blender, self.columns)
        min_leaf_rows = max(MIN_EXPERT_ROWS, len(features) // 40)
        regressor = DecisionTreeRegressor(
            max_leaf_nodes=self.region_count, min_samples_leaf=min_leaf_rows, random_state=0
        )
        # The tree works in float32, where values with a large offset would lose their differences.
        medians = np.median(features, axis=0)
        tree = regressor.fit(features - medians, weight_gradients).tree_
        interdecile_ranges = np.subtract(*np.quantile(features, [0.9, 0.1], axis=0))
        widths = np.where(interdecile_ranges > 0, interdecile_ranges, features.std(axis=0)) / INTERDECILE_RANGE_PER_STD
        stack: list[tuple[int, list[Gate]]] = [(0, [])]
        while stack:
            node, gates = stack.pop()
            feature_index = tree.feature[node]
            is_leaf = feature_index < 0
            if is_leaf:
                yield gates
                continue
            column, width = self.columns[feature_index], float(widths[feature_index])
            threshold = float(tree.threshold[node] + medians[feature_index])
            stack.append((tree.children_right[node], [*gates, Gate(column, threshold, width)]))
            stack.append((tree.children_left[node], [*gates, Gate(column, threshold, -width)]))


@memoize
def _build_tree_dataset(view: View, blender: Blender, columns: tuple[str, ...]) -> tuple[Array, Array]:
    """Return the `(rows, columns)` features and `(rows, components)` targets of the tree, on a sample of the rows.

    The targets are the principal components of each row's negative squared-error gradient in the model weights,
    bounded by tanh so that outliers do not determine the splits.
    """
    sample = view.sample_rows(MAX_TREE_ROWS, "The search for gate regions")
    blend = sample.predict(view.fit(blender))
    residuals = sample.y_true - blend
    gradients = np.array([(residuals * (sample.get_values(name) - blend)).sum(axis=0) for name in view.models])
    gradients = np.tanh(gradients / (3 * np.abs(gradients).mean(axis=1, keepdims=True) + 1e-300))
    eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(gradients, ddof=0))).eigenvectors
    features = np.column_stack([sample.get_column(column) for column in columns])
    return features, gradients.T @ eigenvectors[:, -MAX_TREE_TARGETS:]


class _GateSettings(NamedTuple):
    per_region: _PerRegionBlender
    width_factor: float
    shrinkage_weight: float


@dataclass(frozen=True)
class GatedExpertsBlender:
    """Experts for regions of the numeric `columns`. The region count, gate width and shrinkage are cross-validated."""

    base_blender: Blender
    columns: tuple[str, ...]

    def fit(self, view: View) -> FittedBlender:
        view = view.ensure_inner_folds()
        sample = view if view.row_count <= MAX_SELECTION_ROWS else _sample_selection_rows(view.root).select_like(view)
        settings = _select_settings(sample, self.base_blender, self._iter_candidates(sample))
        if settings is None:
            return view.fit(self.base_blender)
        mixture = view.fit(settings.per_region)
        assert isinstance(mixture, FittedExperts)
        experts = [
            replace(expert.scale_gate_widths(settings.width_factor), shrinkage_weight=settings.shrinkage_weight)
            for expert in mixture.experts
        ]
        return replace(mixture, experts=experts)

    def _iter_candidates(self, view: View) -> Iterator[tuple[_GateSettings, Array]]:
        """Yield each combination of settings with its out-of-fold predictions."""
        cv_splits = view.get_cv_splits()
        baseline = cross_validate(cv_splits, self.base_blender, with_decision=False).predictions
        for region_count in REGION_COUNTS:
            per_region = _PerRegionBlender(self.base_blender, self.columns, region_count)
            split_predictions = [
                _predict_for_gate_widths(validation, tuple(train.folds), per_region) for train, validation in cv_splits
            ]
            for width_factor, predictions in zip(GATE_WIDTH_FACTORS, np.concatenate(split_predictions, axis=2)):
                for weight in GATED_SHRINKAGE_WEIGHTS:
                    yield _GateSettings(per_region, width_factor, weight), baseline + weight * (predictions - baseline)


@memoize
def _sample_selection_rows(root: View) -> View:
    """Return one sample for all outer folds, so that their inner fits are cached once."""
    return root.sample_rows(MAX_SELECTION_ROWS, "The selection of gate settings")


@memoize
def _predict_for_gate_widths(validation: View, training_folds: tuple[int, ...], per_region: Blender) -> Array:
    """Return `(width factors, outputs, rows)` predictions. Each expert predicts once, since only the gates differ."""
    task = validation.task
    mixture = validation.root.select_folds(training_folds).select_models(validation.models).fit(per_region)
    assert isinstance(mixture, FittedExperts)
    mixture.prepare_split(validation.context.predictions)

    def predict_block(block: RowBlock) -> Array:
        rows = block.with_conversion_cache()
        global_predictions = task.sort_monotonic_outputs(mixture.global_blender.predict(rows))
        predictions_by_width = np.array([global_predictions] * len(GATE_WIDTH_FACTORS))
        for expert in mixture.experts:
            difference = task.sort_monotonic_outputs(expert.blender.predict(rows)) - global_predictions
            for width_factor, predictions in zip(GATE_WIDTH_FACTORS, predictions_by_width):
                predictions += expert.scale_gate_widths(width_factor).compute_activation(rows) * difference
        return predictions_by_width

    return np.concatenate(validation.map_blocks(predict_block), axis=2)
