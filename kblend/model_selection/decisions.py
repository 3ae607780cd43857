"""Convert blended predictions to labels, with fitted thresholds or a fitted multiplier for each class."""

from dataclasses import dataclass, field, replace

import numpy as np

from kblend.metrics import Metric
from kblend.metrics.confusion import compute_accuracy, compute_confusion_matrix
from kblend.model_selection.coordinate_search import CoordinateSearch
from kblend.model_selection.scoring import compute_paired_gain
from kblend.model_selection.surrogates import build_proxy_view
from kblend.model_selection.view import View
from kblend.utils.arrays import Array, find_top_class, get_sample_indices, sigmoid
from kblend.utils.codec import json_key

CANDIDATE_THRESHOLD_COUNT = 256
MAX_THRESHOLD_SAMPLE_ROWS = 20_000
THRESHOLD_SWEEP_COUNT = 4
MAX_TUNED_CLASSES = 30
"""With more classes, one free multiplier per class is slow and mostly fits noise."""
MIN_ACCURACY_Z_SCORE = 3.0
"""The default decision maximizes accuracy for calibrated probabilities, so another needs this much evidence."""
MIN_SMOOTHING_FRACTION = 1 / 50
MAX_SMOOTHING_FRACTION = 1 / 12
SMOOTHING_REFERENCE_ROWS = 500
"""Up to this many minority-class rows, a score curve is smoothed with `MAX_SMOOTHING_FRACTION`."""
FREQUENCY_EXPONENTS = np.arange(0, 1.3, 0.125)
LOG_SHIFT_RADII = (2.0, 0.6)
"""The radii of a coarse and of a fine grid search over each class's log multiplier."""
LOG_SHIFT_COUNT = 81
MAX_SEARCHED_PARAMETERS = 10
SEARCH_STEP_SIZE = 0.4


@dataclass(frozen=True)
class Decision:
    """A map from predictions to class codes. Exactly one of `thresholds` and `multipliers` is set."""

    levels: list[float] = field(metadata=json_key("levels"))
    """The numeric value of each class code."""
    thresholds: list[list[float]] | None = field(default=None, metadata=json_key("cuts"))
    """For each output, the ascending predictions above which the next class begins."""
    multipliers: list[float] | None = field(default=None, metadata=json_key("multipliers"))
    """The factor of each class's probability before the argmax."""
    requires_label: bool | None = field(default=None, metadata=json_key("at_least_one", omit_none=True))
    """Whether a multilabel row that exceeds no threshold gets its most probable label."""

    def predict_codes(self, scores: Array) -> Array:
        """Return `(targets, rows)` class codes for `(outputs, rows)` predictions."""
        if self.multipliers is not None:
            return find_top_class(scores * np.array(self.multipliers)[:, None])[None]
        assert self.thresholds is not None
        columns = zip(self.thresholds, self.to_threshold_scale(scores))
        codes = np.array([_bin_values(np.array(thresholds), values) for thresholds, values in columns])
        if self.requires_label:
            unlabeled_rows = np.flatnonzero(~codes.any(axis=0))
            codes[scores[:, unlabeled_rows].argmax(axis=0), unlabeled_rows] = 1
        return codes

    def to_threshold_scale(self, scores: Array) -> Array:
        """Return the values that `thresholds` apply to. For class probabilities, that is the expected level."""
        if self.thresholds is None or len(scores) == len(self.thresholds):
            return scores
        terms = (level * probabilities for level, probabilities in zip(self.levels, scores))
        return sum(terms, np.zeros((1, scores.shape[1])))


def _bin_values(thresholds: Array, values: Array) -> Array:
    return (values > thresholds[0]).astype(np.intp) if len(thresholds) == 1 else np.searchsorted(thresholds, values)


def build_default_decision(levels: Array, output_count: int, is_multiclass: bool) -> Decision:
    """Return the argmax if `is_multiclass`, else thresholds at the midpoints between `levels`."""
    if is_multiclass:
        return Decision(levels.tolist(), multipliers=[1.0] * output_count)
    return Decision(levels.tolist(), thresholds=[((levels[1:] + levels[:-1]) / 2).tolist()] * output_count)


def fit_decision(view: View, y_pred: Array) -> Decision:
    """Fit a decision to `(outputs, rows)` predictions of the view's rows, starting from the default decision."""
    decision = _fit_on_confusion_matrices(build_proxy_view(view), y_pred)
    metric = view.metric
    requires_search = metric.requires_tuning if metric.is_custom else metric.formula is not None
    if not requires_search:
        return decision
    if view.task.is_multilabel and view.y_true.any(axis=0).all():
        candidates = (decision, replace(decision, requires_label=True))
        decision = min(candidates, key=lambda option: metric.sign * metric(view.target, option.predict_codes(y_pred)))
    return _search_decision(view, y_pred, decision)


def compute_loss_after_decision(view: View, y_pred: Array) -> float:
    """Return the view's metric as a loss, after fitting a decision if the metric takes labels."""
    takes_labels = view.metric.input_kind == "labels"
    metric_input = fit_decision(view, y_pred).predict_codes(y_pred) if takes_labels else y_pred
    return view.metric.sign * view.metric(view.target, metric_input)


def _search_decision(view: View, y_pred: Array, initial: Decision) -> Decision:
    """Refine `initial` on a metric that is not a function of the confusion matrix.

    The first coordinate shifts all thresholds, or all log multipliers in proportion to -log(class frequency). If there
    are few of them, each also has a separate coordinate.
    """
    parameters = np.array(initial.multipliers or initial.thresholds)
    separate_count = parameters.size if 1 < parameters.size <= MAX_SEARCHED_PARAMETERS else 0
    direction = -np.log(view.y_true.mean(axis=1) + 1e-9) if initial.multipliers else np.ones(parameters.size)
    direction_scale = direction.std() or 1.0

    def shift_decision(point: Array) -> Decision:
        shifts = point[0] * direction / direction_scale + (point[1:] if separate_count else 0)
        shifts = SEARCH_STEP_SIZE * shifts.reshape(parameters.shape)
        if initial.multipliers:
            return replace(initial, multipliers=(parameters * np.exp(shifts - shifts.max())).tolist())
        if view.task.has_binary_outputs:
            probabilities = parameters.clip(1e-9, 1 - 1e-9)
            return replace(initial, thresholds=sigmoid(np.log(probabilities / (1 - probabilities)) + shifts).tolist())
        return replace(initial, thresholds=np.sort(parameters + shifts / 2).tolist())

    search = CoordinateSearch(view, lambda point: shift_decision(point).predict_codes(y_pred), 1 + separate_count)
    best_point = search.find_minimum()
    return shift_decision(best_point) if best_point.any() else initial


def _fit_on_confusion_matrices(view: View, y_pred: Array) -> Decision:
    """Return the default decision, or the last candidate whose gain over its predecessor reaches its z-score."""
    metric, sample_weight = view.metric, view.sample_weight
    true_codes = metric.to_class_codes(view.y_true)
    base_z_score = MIN_ACCURACY_Z_SCORE if metric.confusion_formula is compute_accuracy else 0.0
    if view.task.is_multiclass and not metric.is_ordinal:
        by_frequency = _fit_frequency_multipliers(metric, true_codes, y_pred, sample_weight)
        candidates = [(by_frequency, base_z_score)]
        if len(y_pred) <= MAX_TUNED_CLASSES:
            # Each free multiplier adds some gain by overfitting.
            min_z_score = base_z_score + (len(y_pred) - 1) ** 0.5 if base_z_score else 1.0
            candidates.append((_tune_multipliers(metric, true_codes, y_pred, sample_weight, by_frequency), min_z_score))
    else:
        values = build_default_decision(metric.levels, len(true_codes), is_multiclass=False).to_threshold_scale(y_pred)
        candidates = [(_tune_thresholds(metric, true_codes, values, sample_weight), base_z_score)]
    best = build_default_decision(metric.levels, len(y_pred), view.task.is_multiclass)
    for candidate, min_z_score in candidates:
        candidate_codes, best_codes = candidate.predict_codes(y_pred), best.predict_codes(y_pred)
        gain = metric(view.target, candidate_codes) - metric(view.target, best_codes)
        if gain > 0 and (
            not min_z_score or gain > min_z_score * compute_paired_gain(view, candidate_codes, best_codes)[1]
        ):
            best = candidate
    return best


def _propose_thresholds(values: Array, true_codes: Array) -> Array:
    """Return ascending candidates: half at quantiles of all `values`, half at those of the highest class."""
    quantiles = []
    for subset in (values, values[true_codes == true_codes.max()]):
        sample = np.sort(subset[get_sample_indices(len(subset), MAX_THRESHOLD_SAMPLE_ROWS)])
        quantiles.append(sample[np.linspace(0, len(sample) - 1, CANDIDATE_THRESHOLD_COUNT // 2).astype(int)])
    knots = np.unique(quantiles)
    return np.concatenate([[knots[0] - 1e-9], (knots[1:] + knots[:-1]) / 2, [knots[-1] + 1e-9]])


def _compute_smoothing_fraction(true_codes: Array) -> float:
    """Return the smoothing radius as a fraction of a curve's length, proportional to minority rows ** (-1/3)."""
    minority_count = min(len(codes) - int(np.bincount(codes).max()) for codes in true_codes)
    fraction = MAX_SMOOTHING_FRACTION * (SMOOTHING_REFERENCE_ROWS / max(minority_count, 1)) ** (1 / 3)
    return float(np.clip(fraction, MIN_SMOOTHING_FRACTION, MAX_SMOOTHING_FRACTION))


def _find_smoothed_maximum(scores: Array, smoothing_fraction: float) -> int:
    """Return the argmax after smoothing with a Hann window, which generalizes better than the raw argmax."""
    radius = int(len(scores) * smoothing_fraction)
    smoothed = np.convolve(np.pad(scores, radius, "edge"), np.hanning(2 * radius + 3)[1:-1], "valid")
    maxima = np.flatnonzero(smoothed >= smoothed.max() - 1e-12)
    return int(maxima[len(maxima) // 2])


def _tune_thresholds(metric: Metric, true_codes: Array, values: Array, sample_weight: Array | None) -> Decision:
    """Optimize one threshold at a time. Cumulative histograms give the confusion matrices of all its candidates."""
    assert metric.confusion_formula
    output_count, class_count = len(true_codes), len(metric.levels)
    smoothing_fraction = _compute_smoothing_fraction(true_codes)
    # For each output: the candidates, the (classes, candidates + 1) counts up to each, and the selected indices.
    candidates, cumulative_counts, selections = [], [], []
    for codes, output_values in zip(true_codes, values):
        thresholds = _propose_thresholds(output_values, codes)
        bins = np.searchsorted(thresholds, output_values)
        histogram = compute_confusion_matrix(codes[None], bins[None], sample_weight, class_count, len(thresholds) + 1)[
            0
        ]
        cumulative = histogram.cumsum(axis=1)
        # Start where the predicted class frequencies equal the true ones.
        initial_indices = np.searchsorted(cumulative.sum(axis=0), histogram.sum(axis=1).cumsum()[:-1])
        candidates.append(thresholds)
        cumulative_counts.append(cumulative)
        selections.append(initial_indices.clip(max=len(thresholds) - 1))

    def compute_counts(output: int) -> Array:
        return np.diff(cumulative_counts[output][:, [*selections[output], -1]], prepend=0)

    counts = np.array([compute_counts(output) for output in range(output_count)])
    has_one_threshold = output_count == 1 and class_count == 2
    for _ in range(1 if has_one_threshold else THRESHOLD_SWEEP_COUNT):
        for output, boundary in np.ndindex(output_count, class_count - 1):
            selection, cumulative = selections[output], cumulative_counts[output]
            start = selection[boundary - 1] if boundary else 0
            stop = selection[boundary + 1] + 1 if boundary + 2 < class_count else len(candidates[output])
            trial_indices = np.arange(start, stop)
            moved_counts = (cumulative[:, trial_indices] - cumulative[:, [selection[boundary]]]).T
            trial_counts = np.repeat(counts[None], len(trial_indices), axis=0)
            trial_counts[:, output, :, boundary] += moved_counts
            trial_counts[:, output, :, boundary + 1] -= moved_counts
            best_trial = _find_smoothed_maximum(metric.confusion_formula(trial_counts), smoothing_fraction)
            selection[boundary] = trial_indices[best_trial]
            counts[output] = compute_counts(output)
    selected = [thresholds[selection].tolist() for thresholds, selection in zip(candidates, selections)]
    return Decision(metric.levels.tolist(), thresholds=selected)


def _fit_frequency_multipliers(
    metric: Metric, true_codes: Array, y_pred: Array, sample_weight: Array | None
) -> Decision:
    """Choose the best power of the inverse class frequencies. If calibrated, power 1 maximizes balanced accuracy."""
    assert metric.confusion_formula
    class_count = len(y_pred)
    support = np.bincount(true_codes[0], sample_weight, class_count)
    inverse_frequencies = support.max() / np.where(support > 0, support, support.max())
    candidates = [
        Decision(metric.levels.tolist(), multipliers=(inverse_frequencies**exponent).tolist())
        for exponent in FREQUENCY_EXPONENTS
    ]
    counts = [
        compute_confusion_matrix(true_codes, candidate.predict_codes(y_pred), sample_weight, class_count)
        for candidate in candidates
    ]
    return candidates[int(metric.confusion_formula(np.array(counts)).argmax())]


def _tune_multipliers(
    metric: Metric, true_codes: Array, y_pred: Array, sample_weight: Array | None, initial: Decision
) -> Decision:
    """Optimize one class's log multiplier at a time on a grid, scoring all grid points from one histogram."""
    assert metric.confusion_formula
    class_count, multipliers = len(y_pred), np.array(initial.multipliers)
    smoothing_fraction = _compute_smoothing_fraction(true_codes)
    log_predictions = np.log(np.maximum(y_pred, 1e-30)) + np.log(multipliers)[:, None]
    for radius in LOG_SHIFT_RADII:
        shifts = np.linspace(-radius, radius, LOG_SHIFT_COUNT)
        for class_index in range(class_count):
            class_logs = log_predictions[class_index].copy()
            log_predictions[class_index] = -np.inf
            best_other_classes = find_top_class(log_predictions)
            # A row is predicted as this class from the first shift that exceeds its deficit to the best other class.
            deficits = log_predictions.max(axis=0) - class_logs
            first_shifts = np.clip((deficits + radius) * (LOG_SHIFT_COUNT // 2 / radius) + 1, 0, LOG_SHIFT_COUNT)
            cells = (first_shifts.astype(np.intp) * class_count + true_codes[0]) * class_count + best_other_classes
            histogram = np.bincount(cells, sample_weight, (LOG_SHIFT_COUNT + 1) * class_count**2)
            reassigned = histogram.reshape(LOG_SHIFT_COUNT + 1, class_count, class_count).cumsum(axis=0).astype(float)
            trial_counts = reassigned[-1] - reassigned[:-1]
            trial_counts[:, :, class_index] = reassigned[:-1].sum(axis=2)
            shift = shifts[_find_smoothed_maximum(metric.confusion_formula(trial_counts[:, None]), smoothing_fraction)]
            log_predictions[class_index] = class_logs + shift
            multipliers[class_index] *= np.exp(shift)
    return Decision(initial.levels, multipliers=(multipliers / multipliers.max()).tolist())
