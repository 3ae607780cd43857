"""The plots of a blend."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from kblend.analysis import classification_curves, correlation, distributions
from kblend.analysis.out_of_fold import get_weights_by_fold
from kblend.analysis.summary import BlendSummary
from kblend.api.pool_plots import (
    POOL_PLOT_KINDS,
    plot_correlation,
    plot_distributions,
    plot_diversity,
    plot_reliability,
)
from kblend.pipeline.result import BlendResult
from kblend.utils.errors import UsageError, require_choice

if TYPE_CHECKING:
    from kblend.display.plots import Plot

BLEND_PLOT_KINDS = ("weights", "path", "time", "pruning", "roc", "threshold", "confusion", *POOL_PLOT_KINDS)
MAX_ROC_CURVE_COUNT = 7


def _plot_blend_reliability(result: BlendResult) -> "Plot":
    blend_curves = []
    if out_of_fold := result.out_of_fold:
        blend_curves.append(
            distributions.compute_reliability_curve(
                "blend (out-of-fold)", out_of_fold.view.y_true, out_of_fold.predictions, result.pool.task
            )
        )
    return plot_reliability(result.pool, list(result.model_scores), blend_curves)


def _plot_roc(result: BlendResult) -> "Plot":
    """Plot the blend and the best single model or, with several outputs, the blend's most frequent ones."""
    from kblend.display import plots

    _, blend, single = result.get_validation("The ROC curve")
    task = blend.view.task
    if task.is_binary:
        series = [("blend", blend, 0), ("best single", single, 0)]
    else:
        indices = (-blend.view.y_true.sum(axis=1)).argsort()[:MAX_ROC_CURVE_COUNT]
        series = [(task.outputs[index], blend, index) for index in sorted(indices)]
    return plots.plot_roc([curve for entry in series if (curve := classification_curves.compute_roc_curve(*entry))])


def _get_classification_factories(result: BlendResult) -> dict[str, Callable[[], "Plot"]]:
    from kblend.display import plots

    factories: dict[str, Callable[[], Plot]] = {}
    if not (out_of_fold := result.out_of_fold):
        return factories
    task, decision = out_of_fold.view.task, result.model.decision
    if task.is_classification:
        factories["roc"] = partial(_plot_roc, result)
    if task.is_binary and decision and (thresholds := decision.thresholds):
        factories["threshold"] = lambda: plots.plot_threshold_curve(
            classification_curves.compute_threshold_curve(out_of_fold), thresholds[0][0]
        )
    if classification_curves.list_confusion_labels(out_of_fold):
        factories["confusion"] = lambda: plots.plot_confusion_matrix(
            classification_curves.count_confusions(out_of_fold)
        )
    return factories


def get_plot_factories(result: BlendResult, summary: BlendSummary) -> dict[str, Callable[[], "Plot"]]:
    """Map each plot kind available for this blend to a function that draws it, most informative first."""
    from kblend.display import plots

    pool = result.pool.select_models(result.pool.models)
    blender = result.model.fitted_blender
    metric_name = summary.metric or ""
    factories: dict[str, Callable[[], Plot]] = {}
    if periods := summary.cross_validation.weights_over_time:
        factories["time"] = partial(plots.plot_weights_over_time, periods)
    if summary.pruning:
        factories["pruning"] = partial(plots.plot_pruning_curve, summary.pruning)
    if summary.steps and len(summary.steps) > 1:
        factories["path"] = partial(plots.plot_climb_path, metric_name, summary.steps)
    if summary.weights:
        fold_weights = [fold.weights for fold in get_weights_by_fold(result)] if result.out_of_fold else []
        factories["weights"] = partial(plots.plot_weights, summary.weights, fold_weights)
    factories |= _get_classification_factories(result)
    if len(pool.models) > 1:
        if result.context:
            factories["diversity"] = partial(
                plot_diversity, pool, result.model_scores, metric_name, blender.get_required_models()
            )
        factories["correlation"] = lambda: plot_correlation(correlation.compute_correlation(pool))
    predicts_target = result.context and not (result.context.metric.surrogate_target or pool.task.is_distributional)
    if predicts_target and pool.task.has_numeric_predictions and not blender.has_rank_output():
        factories["reliability"] = partial(_plot_blend_reliability, result)
    if pool.task.has_numeric_predictions:
        factories["distributions"] = partial(plot_distributions, pool)
    return factories


def plot_blend(result: BlendResult, summary: BlendSummary, kind: str | None) -> "Plot":
    """Draw the plot `kind`, or by default the most informative one."""
    from kblend.display import plots

    require_choice("plot kind", kind or "weights", BLEND_PLOT_KINDS)
    if kind == "path" and summary.steps:
        return plots.plot_climb_path(summary.metric or "", summary.steps)
    factories = get_plot_factories(result, summary)
    if kind and kind not in factories:
        raise UsageError(
            f"The plot kind {kind!r} is not available for this blend. Choose from: {', '.join(factories)}.", "choice"
        )
    return factories[kind or next(iter(factories))]()
