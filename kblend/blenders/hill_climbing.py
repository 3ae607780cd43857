"""Hill climbing from the best model: Newton steps on a surrogate loss, then a coordinate search on the metric."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from kblend.blenders.linear import FittedLinear, build_weighted_average
from kblend.blenders.single_model import SingleModelBlender, find_best_model
from kblend.model_selection.coordinate_search import MAX_METRIC_CALLS
from kblend.model_selection.decisions import compute_loss_after_decision, fit_decision
from kblend.model_selection.diagnostics import ClimbStep, FitDiagnostics
from kblend.model_selection.scoring import compute_paired_gain, score_models
from kblend.model_selection.spaces import SpaceKind
from kblend.model_selection.surrogates import build_surrogate_view
from kblend.model_selection.view import View
from kblend.solvers.features import BlockFeatures
from kblend.solvers.losses import SquaredLoss, build_surrogate_loss
from kblend.solvers.objective import Objective
from kblend.solvers.simplex import iter_coordinate_moves, iter_newton_steps
from kblend.solvers.smooth_auc import SmoothAucObjective
from kblend.utils.arrays import Array, get_sample_indices, sum_arrays

SHORTLIST_ROWS, SHORTLIST_SIZE = 8000, 3
"""The best model is nearly always among the top `SHORTLIST_SIZE` on a sample of `SHORTLIST_ROWS` rows."""
MAX_GRADUAL_VALUES = 1_000_000
"""Rows times outputs times models. Below this, steps are cheap enough to add one model each, for a readable path."""
MAX_BACKTRACKED_STEPS = 8
"""For a metric on labels: how many final Newton steps are tried, last first, for one no worse than the start."""
SEARCH_CELL_BUDGET = 4_000_000
"""The rows times outputs that all metric calls of the coordinate search may score in total."""
MAX_SEARCH_ROWS = 100_000
SEARCH_STEP_SIZES = (0.3, 0.1, 0.03, 0.01, 0.003)
LABEL_SEARCH_STEP_SIZES = SEARCH_STEP_SIZES[:2]
"""Smaller steps change too few labels for a gain to be distinguished from noise."""
MIN_CALLS_PER_MODEL = 8
"""A smaller budget skips the largest step size, which is the least likely to improve the score."""
MIN_LABEL_Z_SCORE = 2
DOMINANT_WEIGHT = 0.95
"""A blend in which one model has more weight than this is compared with that model alone."""
ROUNDING_TOLERANCE = 1e-4
"""A smaller relative gain could be float32 rounding error."""


@dataclass(frozen=True)
class HillClimbingBlender:
    """A weighted average whose weights sum to 1. On the fitted rows, it is no worse than the best model."""

    space: SpaceKind | None = None
    """Default: the space that the metric measures errors in."""
    allow_negative: bool = False
    max_models: int | None = None
    search_metric: bool = True
    """Whether to finish with a coordinate search on the metric, if the surrogate loss is not exact."""

    def fit(self, view: View) -> FittedLinear:
        if self.allow_negative and view.metric.input_kind in ("order", "labels"):
            view = _drop_constant_models(view)
        climber = _HillClimber(view, self)
        climber.minimize_surrogate()
        if self.search_metric and not climber.is_exact:
            climber.search_coordinates()
        return climber.build_blender()


def _drop_constant_models(view: View) -> View:
    """Exclude constant models, unless all are constant: subtracting one rescales the blend and changes no ranking."""
    bounds = {name: view.context.predictions.get_bounds(name) for name in view.models}
    varying_models = [name for name, (low, high) in bounds.items() if not np.allclose(low, high, rtol=1e-5, atol=0)]
    return view.select_models(varying_models) if 0 < len(varying_models) < len(view.models) else view


class _PathPoint(NamedTuple):
    loss: float
    """The metric times its sign, so that lower is better."""
    weights: Array


class _HillClimber:
    """The state of one fit. `path` records the weights after each accepted step."""

    def __init__(self, view: View, options: HillClimbingBlender) -> None:
        metric = view.metric
        native_space: SpaceKind = "log1p" if metric.is_log_scale else "raw"
        self.view = view
        self.allow_negative = options.allow_negative
        self.max_models = options.max_models or len(view.models)
        self.space = view.get_space(options.space or native_space)
        self.is_native_space = self.space.kind == native_space
        self.is_label_metric = metric.input_kind in ("labels", "top")
        self.objective = self._build_objective()
        self.is_exact = metric.has_exact_surrogate and (
            self.is_native_space or (self.space.kind == "logit" and not metric.surrogate_loss)
        )
        """Whether the minimizer of the surrogate loss also optimizes the metric."""
        self.uses_grams = self.is_exact and self._can_score_from_grams()
        self.template = build_weighted_average(dict.fromkeys(view.models, 1.0), self.space, view.task)
        self.path: list[_PathPoint] = []

    def _build_objective(self) -> Objective:
        view, space = build_surrogate_view(self.view, self.space), self.space
        if self.view.metric.requires_centering:
            return Objective(view, view.get_space(), SquaredLoss())
        optimizes_auc = view.metric.surrogate_loss == "auc" or (space.kind == "rank" and view.task.is_binary)
        if optimizes_auc and not (view.task.is_multiclass and space.kind == "logit"):
            return SmoothAucObjective(view, space, is_bounded=not self.allow_negative)
        # More rows allow an absolute loss to be smoothed less.
        smoothing = float(np.clip(3 / np.sqrt(view.row_count), 0.02, 0.1))
        return Objective(view, space, build_surrogate_loss(view, space, smoothing))

    def _can_score_from_grams(self) -> bool:
        """Return whether the metric is a function of the squared errors that the Gram matrices give."""
        view = self.view
        if not isinstance(self.objective.loss, SquaredLoss) or not view.metric.row_values:
            return False
        if view.task.is_classification:
            return False
        get_bounds = view.context.predictions.get_bounds
        return not view.metric.is_log_scale or all(get_bounds(name).min() >= 0 for name in view.models)

    def _find_initial_model_index(self) -> int:
        """Return the index of the best single model."""
        view = self.view
        if self.uses_grams:
            grams = sum(self.objective.fold_grams.values(), np.zeros(1))
            # The sum of squared errors of model x is x'x - 2 x'y + y'y.
            squared_errors = np.einsum("kpp->kp", grams)[:, :-2] - 2 * grams[:, -1, :-2] + grams[:, -1:, -1]
            return int(np.argmin([view.metric.aggregate_means(errors) for errors in np.maximum(squared_errors.T, 0)]))
        if self.is_exact and self.max_models >= len(view.models) and view.row_count > 5 * SHORTLIST_ROWS:
            # An exact optimum beats every model from any start, so only a shortlist is scored on all rows.
            sample = view.select_rows(np.r_[get_sample_indices(view.row_count, SHORTLIST_ROWS)])
            shortlist = np.argsort(view.metric.sign * score_models(sample))[:SHORTLIST_SIZE]
            view = view.select_models(view.models[index] for index in shortlist)
        return self.view.models.index(find_best_model(view))

    def _convert_margins(self, margins: Array) -> Array:
        return self.template.convert_margins(margins, may_leave_range=self.allow_negative)

    def _build_average(self, weights: Array) -> FittedLinear:
        return build_weighted_average(dict(zip(self.view.models, weights)), self.space, self.view.task)

    def _evaluate_weights(self, weights: Array, surrogate_loss: float | None = None) -> _PathPoint:
        """Compute the metric's loss for `weights`, without a pass over the rows where that is possible."""
        view, metric = self.view, self.view.metric
        parameters = self.objective.append_zero_intercepts(weights)
        is_surrogate_the_metric = (
            metric.name == "logloss" and self.is_exact and self.is_native_space and not self.allow_negative
        )
        if self.uses_grams:
            loss = metric.aggregate_means(self.objective.compute_squared_errors(parameters) / view.weight_sum)
        elif surrogate_loss is not None and is_surrogate_the_metric:
            loss = surrogate_loss / view.weight_sum / view.task.independent_output_count
        elif metric.is_custom and metric.requires_centering:
            loss = compute_loss_after_decision(view, view.predict(self._build_average(weights)))
        else:
            loss = compute_loss_after_decision(view, self._convert_margins(self.objective.compute_margins(parameters)))
        return _PathPoint(loss, weights)

    def _truncate_path(self) -> None:
        """End the path at its lowest loss. Among ties the last point is kept, since its surrogate loss is lowest."""
        losses = np.nan_to_num([point.loss for point in self.path], nan=np.inf)
        del self.path[len(losses) - int(losses[::-1].argmin()) :]

    def _get_tolerance(self) -> float:
        """Return the relative gain that a step must exceed. Gram matrices are float64; other passes are float32."""
        if self.uses_grams:
            return 1e-8
        return 2e-7 if self.is_exact else 1e-6

    def minimize_surrogate(self) -> None:
        """Take Newton steps from the best single model, and append them to `path`."""
        view = self.view
        steps = iter_newton_steps(
            self.objective,
            np.eye(len(view.models))[self._find_initial_model_index()],
            allow_negative=self.allow_negative,
            max_models=self.max_models,
            tolerance=self._get_tolerance(),
            add_gradually=self.uses_grams or view.y_true.size * len(view.models) < MAX_GRADUAL_VALUES,
        )
        for surrogate_loss, weights in islice(steps, 1 if self.is_label_metric else None):
            self.path.append(self._evaluate_weights(weights, surrogate_loss))
        # A metric on labels is noisy from step to step, so only the last point no worse than the start is recorded.
        for _, weights in reversed(list(steps)[-MAX_BACKTRACKED_STEPS:]):
            point = self._evaluate_weights(weights)
            if point.loss <= self.path[0].loss:
                self.path.append(point)
                return

    def _compute_call_budget(self) -> int:
        """Return how many times the coordinate search may call the metric."""
        metric, model_count = self.view.metric, len(self.view.models)
        budget = min(SEARCH_CELL_BUDGET // self.view.y_true.size, 400 + 12 * model_count)
        if metric.is_custom:
            return max(min(budget, MAX_METRIC_CALLS), 60 + 2 * model_count)
        if (metric.surrogate_loss == "auc" and not metric.is_grouped) or self.is_label_metric:
            # With many rows, these surrogates are so close to the metric that a search would only fit noise.
            return budget if budget >= max(2 * model_count, 20) else 0
        return max(min(budget, MAX_METRIC_CALLS) if metric.is_grouped else budget, 60)

    def _get_step_sizes(self, budget: int) -> tuple[float, ...]:
        step_sizes = LABEL_SEARCH_STEP_SIZES if self.is_label_metric else SEARCH_STEP_SIZES
        return step_sizes if budget > MIN_CALLS_PER_MODEL * len(self.view.models) else step_sizes[1:]

    def search_coordinates(self) -> None:
        """Move weight to or from each model in turn, at decreasing step sizes, keeping moves that improve the metric.

        Each sweep over the models that improves the metric appends one point to `path`.
        """
        view, metric, budget = self.view, self.view.metric, self._compute_call_budget()
        if not budget:
            return
        if not (metric.is_custom or metric.surrogate_loss == "auc" or self.is_label_metric):
            view = view.sample_rows(MAX_SEARCH_ROWS, "The coordinate search of hill climbing")
        self._truncate_path()
        weights, features = self.path[-1].weights, BlockFeatures(view, self.space)
        used_indices = np.flatnonzero(weights).tolist()
        margins = sum_arrays(weights[index] * features.transform_model(index) for index in used_indices)
        apply_decision: Callable[[Array], Array] = np.asarray
        if metric.input_kind == "labels":
            apply_decision = fit_decision(view, self._convert_margins(margins)).predict_codes
        y_pred = apply_decision(self._convert_margins(margins))
        loss = metric.sign * metric(view.target, y_pred)
        for step_size in self._get_step_sizes(budget):
            while budget > 0:
                loss_before_sweep = loss
                for index in np.argsort(-np.abs(weights), kind="stable").tolist():
                    if budget <= 0:
                        break
                    moves = iter_coordinate_moves(weights, index, step_size, self.allow_negative, self.max_models)
                    for step, trial_weights in moves:
                        budget -= 1
                        trial_margins = margins + step * (features.transform_model(index) - margins)
                        trial_y_pred = apply_decision(self._convert_margins(trial_margins))
                        trial_loss = metric.sign * metric(view.target, trial_y_pred)
                        if loss - trial_loss > 1e-9 * abs(loss) and not self._is_noise(trial_y_pred, y_pred):
                            weights, margins, y_pred, loss = trial_weights, trial_margins, trial_y_pred, trial_loss
                            break
                if not loss < loss_before_sweep:
                    break
                self.path.append(self._evaluate_weights(weights))

    def _is_noise(self, trial_y_pred: Array, y_pred: Array) -> bool:
        """Return whether a gain on labels is insignificant: among many moves, some correct a few labels by chance."""
        if not self.is_label_metric:
            return False
        gain, standard_error = compute_paired_gain(self.view, trial_y_pred, y_pred)
        return gain < MIN_LABEL_Z_SCORE * standard_error

    def _describe_path(self) -> list[ClimbStep]:
        steps = []
        previous_models: set[str] = set()
        for step_index, (loss, weights) in enumerate(self.path):
            models = {self.view.models[index] for index in np.flatnonzero(weights)}
            added, dropped = sorted(models - previous_models), sorted(previous_models - models)
            steps.append(ClimbStep(step_index, self.view.metric.sign * loss, len(models), added, dropped))
            previous_models = models
        return steps

    def build_blender(self) -> FittedLinear:
        """Return the best average on the path, or a single model if that scores at least as well."""
        self._truncate_path()
        view, first, last, steps = self.view, self.path[0], self.path[-1], self._describe_path()
        blender = self._build_average(last.weights)
        # The search ran in float32, and possibly in another space, so close cases are decided by the exact metric.
        baseline_models = set()
        if last.weights.max() > DOMINANT_WEIGHT:
            baseline_models.add(view.models[int(last.weights.argmax())])
        has_negligible_gain = first.loss - last.loss < ROUNDING_TOLERANCE * abs(first.loss)
        if not self.is_native_space or self.allow_negative or has_negligible_gain:
            baseline_models.add(steps[0].added[0])
        if baseline_models:
            if len(baseline_models) > 1:
                model = find_best_model(view.select_models(baseline_models))
            else:
                model = baseline_models.pop()
            baseline = SingleModelBlender(model).fit(view)
            blend_loss = compute_loss_after_decision(view, view.predict(blender))
            if not blend_loss < compute_loss_after_decision(view, view.predict(baseline)):
                is_initial_model = [model] == steps[0].added
                return replace(baseline, diagnostics=FitDiagnostics(steps=steps[:1] if is_initial_model else steps))
        return replace(blender, diagnostics=FitDiagnostics(steps=steps))
