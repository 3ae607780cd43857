"""Plots of analysis results. The palettes (Okabe-Ito, cividis) are colorblind-safe, and color is never the only cue."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kblend.analysis.classification_curves import ConfusionMatrix, RocCurve, ThresholdCurve
from kblend.analysis.distributions import Distribution, ReliabilityCurve
from kblend.analysis.history import HistoryRow, LeaderboardAgreement
from kblend.analysis.out_of_fold import FoldWeights
from kblend.analysis.selection import SelectionResult
from kblend.display.elements import format_number
from kblend.model_selection.diagnostics import ClimbStep, PruningPoint
from kblend.utils.arrays import Array
from kblend.utils.console import escape_control_characters

BLUE, VERMILION, SKY_BLUE, GRAY = "#0072B2", "#D55E00", "#56B4E9", "#555555"
COLORS = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", SKY_BLUE, GRAY)
REFERENCE_LINE_COLOR = "#999999"
MARKERS = "os^Dv*P"
RC_PARAMS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "kblend",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
REPRODUCIBLE_METADATA: dict[str, Any] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}
"""Omits timestamps, so that equal plots have equal bytes."""
MAX_DIVERSITY_MODELS = 30
MAX_SELECTION_CANDIDATES = 20
MAX_HISTORY_LEGEND_ROWS = 20
MIN_DIVERSE_MODELS = 10
"""This many of the least correlated models are always plotted."""
MAX_NAME_LENGTH = 48
MAX_WEIGHT_BARS = 25
MAX_ANNOTATED_CLASSES = 12
MAX_HEATMAP_TICKS = 110
MAX_ANNOTATED_HEATMAP_MODELS = 10
HEATMAP_BIN_COUNT = 10
COLORMAP_SIZE = 256
MAX_TIME_TICKS = 7
MIN_ANNOTATION_DISTANCE = 0.05
"""The vertical distance between two step annotations, as a fraction of the total score change."""


class Plot(Figure):
    """A matplotlib figure that is not registered with pyplot, and that displays itself in a notebook."""

    def to_bytes(self, suffix: str, dpi: int = 130) -> bytes:
        """Return the file content in the format that `suffix` names, such as ".png" or "svg"."""
        stream, file_format = io.BytesIO(), suffix.lstrip(".").lower()
        with rc_context(RC_PARAMS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(stream, format=file_format, dpi=dpi, metadata=REPRODUCIBLE_METADATA.get(file_format))
        return stream.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png", dpi=80)


def _apply_rc_params[**Parameters](draw: Callable[Parameters, Plot]) -> Callable[Parameters, Plot]:
    @wraps(draw)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Plot:
        with rc_context(RC_PARAMS):
            return draw(*args, **kwargs)

    return wrapper


def _truncate_label(label: object, max_length: int = 32) -> str:
    """Escape `label`, and replace its middle by an ellipsis if it is longer than `max_length`."""
    text = escape_control_characters(label)
    return text if len(text) <= max_length else f"{text[: max_length // 2 - 1]}…{text[-(max_length // 2) :]}"


def _create_figure(title: str, width: float = 7.5, height: float = 4.2) -> tuple[Plot, Axes]:
    figure = Plot(figsize=(width, height), layout="constrained")
    figure.suptitle(escape_control_characters(title), x=0.01, ha="left", fontsize=11)
    return figure, figure.add_subplot()


def _add_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    # matplotlib hides labels that begin with an underscore.
    labels = [f" {label}" if label.startswith("_") else label for label in labels]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1))


def _draw_lines(axes: Axes, series: dict[str, tuple[Sequence[float], Sequence[float]]]) -> None:
    """Draw one line for each label's x and y values, with a legend."""
    handles = [
        axes.plot(x, y, marker=marker, markersize=4, color=color)[0]
        for (x, y), marker, color in zip(series.values(), MARKERS, COLORS)
    ]
    _add_legend(axes, handles, list(series))


@_apply_rc_params
def plot_heatmap(title: str, names: list[str], matrix: Array, is_distance: bool) -> Plot:
    """Plot a pairwise matrix without its diagonal. Similar pairs are light, whether or not it `is_distance`."""
    model_count = len(names)
    size = float(np.clip(2.8 + 0.42 * model_count, 5, 7.5) if model_count <= 40 else min(3 + 0.1 * model_count, 14))
    figure, axes = _create_figure(title, size + 1.2, size)
    matrix = np.where(np.eye(model_count), np.nan, matrix)
    edges, decimals = _compute_color_edges(matrix[~np.isnan(matrix)])
    norm = BoundaryNorm(edges, COLORMAP_SIZE, clip=True)
    image = axes.imshow(matrix, cmap="cividis_r" if is_distance else "cividis", norm=norm, interpolation="none")
    figure.colorbar(image, ax=axes, shrink=0.7, ticks=edges, format=f"%.{decimals}f")

    ticks = range(0, model_count, math.ceil(model_count / MAX_HEATMAP_TICKS))
    labels = [_truncate_label(names[index], MAX_NAME_LENGTH) for index in ticks]
    if model_count <= 25:
        font_size, rotation, alignment = 9, 45, "right"
    else:
        font_size, rotation, alignment = 7 if model_count <= 40 else 6, 90, "center"
    axes.set_yticks(ticks, labels, fontsize=font_size)
    axes.set_xticks(ticks, labels, fontsize=font_size, rotation=rotation, ha=alignment)
    if model_count <= MAX_ANNOTATED_HEATMAP_MODELS:
        cell_font_size = 8 if model_count <= 7 else 6.5
        for row, column in np.argwhere(~np.isnan(matrix)).tolist():
            value = matrix[row, column]
            is_light = (norm(value) > COLORMAP_SIZE // 2) != is_distance
            color = "black" if is_light else "white"
            axes.text(column, row, f"{value:.4f}", ha="center", va="center", color=color, fontsize=cell_font_size)
    return figure


def _compute_color_edges(values: Array) -> tuple[Array, int]:
    """Return the edges of the color bins and their number of decimals.

    The edges are quantiles: on a linear scale, one weak model would give all other pairs the same color.
    """
    if not values.size:
        return np.array([-0.01, 0.01]), 4
    decimals = 6 if np.ptp(values) < 0.001 else 4
    edges = np.unique(np.quantile(values, np.linspace(0, 1, HEATMAP_BIN_COUNT + 1)).round(decimals))
    return edges if len(edges) > 1 else edges + np.array([-0.01, 0.01]), decimals


@_apply_rc_params
def plot_diversity(metric: str, scores: dict[str, float], diversities: dict[str, float], used_models: set[str]) -> Plot:
    """Plot one row per model, in the order of `scores` (best first): in a scatter plot they would overlap."""
    all_names = [name for name, score in scores.items() if np.isfinite(score)]
    diverse_names = sorted(all_names, key=lambda name: -diversities[name])[:MIN_DIVERSE_MODELS]
    by_priority = sorted(
        all_names, key=lambda name: (name not in [*diverse_names, all_names[0]], name not in used_models)
    )
    selected_names = by_priority[:MAX_DIVERSITY_MODELS]
    names = [name for name in all_names if name in selected_names]
    title = "Score and diversity: the most useful models are at the top right"
    if len(names) < len(all_names):
        title += f" ({len(names)} of {len(all_names)})"
    figure, axes = _create_figure(title)
    figure.set_figheight(max(figure.get_figheight(), 1.3 + 0.22 * len(names)))
    unused_style = ("x", VERMILION) if used_models else ("o", BLUE)
    handles = []
    for is_used, (marker, color) in ((True, ("o", BLUE)), (False, unused_style)):
        y = [row for row, name in enumerate(names) if (name in used_models) == is_used]
        x = [diversities[names[row]] for row in y]
        axes.hlines(y, 0, x, color="#cccccc", linewidth=1, zorder=1)
        handles.append(axes.scatter(x, y, marker=marker, color=color, s=28, zorder=2))
    if used_models and not used_models.issuperset(names):
        _add_legend(axes, handles, ["in the blend", "not used"])
    best_score = scores[names[0]] if names else None
    labels = [f"{_truncate_label(name, MAX_NAME_LENGTH)}  {format_number(scores[name], best_score)}" for name in names]
    axes.set_yticks(range(len(names)), labels)
    axes.set_xlabel("1 - mean rank correlation with the other models")
    axes.set_ylabel(escape_control_characters(f"model and its {metric}"))
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    return figure


@_apply_rc_params
def plot_climb_path(metric: str, steps: Sequence[ClimbStep]) -> Plot:
    """Plot the score after each step, annotated with the added models where there is space."""
    figure, axes = _create_figure("Hill-climbing steps, with in-sample scores")
    scores = [step.score for step in steps]
    axes.plot(scores, marker="o", markersize=4, color=BLUE)
    min_distance = MIN_ANNOTATION_DISTANCE * abs(scores[-1] - scores[0])
    offset = (7, -9 if scores[-1] > scores[0] else 4)
    last_annotated_score = np.inf
    for step in steps:
        if step.added and abs(step.score - last_annotated_score) > min_distance:
            last_annotated_score = step.score
            label = ("+ " if step.step else "") + _truncate_label(step.added[0], 26)
            if len(step.added) > 1:
                label += f" and {len(step.added) - 1} more"
            axes.annotate(label, (step.step, step.score), xytext=offset, textcoords="offset points", fontsize=8)
    axes.set(xlabel="step", ylabel=escape_control_characters(metric), xlim=(-0.3, max(len(steps) - 1, 1) * 1.25))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(y=0.1)
    return figure


@_apply_rc_params
def plot_weights(weights: dict[str, float], weights_by_fold: list[dict[str, float]]) -> Plot:
    """Plot the final weights as bars, and the weights of each fold as dots."""
    used_models = [name for name in weights if weights[name] or any(fold.get(name) for fold in weights_by_fold)]
    names = sorted(used_models, key=lambda name: -abs(weights[name]))[:MAX_WEIGHT_BARS]
    title = "Weights"
    if len(names) < len(used_models):
        title += f": the largest {len(names)} of {len(used_models)}"
    if weights_by_fold:
        title += " (dots: weights in each fold)"
    figure, axes = _create_figure(title, height=1.3 + 0.23 * len(names))
    y = range(len(names))
    axes.barh(y, [weights[name] for name in names], color=SKY_BLUE, height=0.7)
    for fold in weights_by_fold:
        axes.plot([fold.get(name, np.nan) for name in names], y, ".", color="#222222", markersize=4)
    axes.set_yticks(y, [_truncate_label(name, MAX_NAME_LENGTH) for name in names])
    axes.axvline(0, color=GRAY, linewidth=0.8)
    axes.set(xlabel="weight", ylim=(len(names) - 0.4, -0.6))
    return figure


@_apply_rc_params
def plot_reliability(curves: list[ReliabilityCurve], is_classification: bool) -> Plot:
    figure, axes = _create_figure("Reliability: a calibrated model follows the diagonal", 8.2, 4.4)
    bounds = [
        np.min([curve.mean_predictions[0] for curve in curves]),
        np.max([curve.mean_predictions[-1] for curve in curves]),
    ]
    axes.plot(bounds, bounds, "--", color=REFERENCE_LINE_COLOR, linewidth=1)
    error_name, y_label = ("Brier", "fraction of positives") if is_classification else ("MSE", "mean target")
    labels = [
        f"{_truncate_label(curve.name, MAX_NAME_LENGTH)} ({error_name} {curve.squared_error:.4g})" for curve in curves
    ]
    _draw_lines(axes, {label: (curve.mean_predictions, curve.mean_targets) for label, curve in zip(labels, curves)})
    axes.set(xlabel="mean prediction", ylabel=y_label)
    return figure


@_apply_rc_params
def plot_roc(curves: Sequence[RocCurve]) -> Plot:
    figure, axes = _create_figure("ROC curve, out-of-fold", 3.5, 3.5)
    axes.plot([0, 1], [0, 1], color=REFERENCE_LINE_COLOR, linewidth=0.8)
    handles = [
        axes.plot(curve.false_positive_rates, curve.true_positive_rates, color=color, linestyle=style)[0]
        for curve, color, style in zip(curves, COLORS, ("-", "--", "-.", ":") * 2)
    ]
    labels = [f" {_truncate_label(curve.name, 20)}: AUC {curve.auc:.4f}" for curve in curves]
    axes.legend(handles, labels, loc="lower right", fontsize=8, frameon=True, edgecolor="none")
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(-0.01, 1), ylim=(0, 1.01))
    return figure


@_apply_rc_params
def plot_threshold_curve(curve: ThresholdCurve, fitted_threshold: float) -> Plot:
    figure, axes = _create_figure("Score by threshold, out-of-fold", 3.5, 3.5)
    axes.plot(curve.thresholds, curve.scores, color=BLUE)
    axes.axvline(fitted_threshold, linestyle="--", color=VERMILION, label=f"fitted: {fitted_threshold:.4g}")
    axes.legend(fontsize=8, frameon=True, edgecolor="none")
    axes.set(xlabel="threshold", ylabel=escape_control_characters(curve.metric))
    return figure


@_apply_rc_params
def plot_confusion_matrix(matrix: ConfusionMatrix) -> Plot:
    """Plot the counts, shaded by their fraction of the true class."""
    class_count = len(matrix.labels)
    size = float(np.clip(1.5 + 0.5 * class_count, 3.5, 7.5))
    figure, axes = _create_figure("Confusion matrix, out-of-fold", size, size)
    fractions = matrix.counts / np.maximum(matrix.counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    labels = [_truncate_label(label, 20) for label in matrix.labels]
    axes.set_xticks(range(class_count), labels, rotation=90 if max(map(len, labels)) > 5 else 0)
    axes.set_yticks(range(class_count), labels)
    axes.set(xlabel="predicted class", ylabel="true class")
    if class_count <= MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(matrix.counts):
            color = "white" if fractions[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,.0f}", ha="center", va="center", color=color, fontsize=8)
    return figure


@_apply_rc_params
def plot_distributions(title: str, distributions: list[Distribution]) -> Plot:
    """Draw a horizontal box plot for each model and split."""
    model_count = len(distributions)
    figure, axes = _create_figure(title, height=1.7 + 0.34 * model_count)
    split_names = list(distributions[0].quantiles)
    offsets = (-0.17, 0.17) if len(split_names) == 2 else (0.0,)
    handles = []
    for offset, split_name, color, marker in zip(offsets, split_names, COLORS, MARKERS):
        quantiles = np.array([distribution.quantiles[split_name] for distribution in distributions]).T
        low, lower_quartile, median, upper_quartile, high = quantiles
        y = np.arange(model_count) + offset
        axes.hlines(y, low, high, color=color, linewidth=1)
        axes.hlines(y, lower_quartile, upper_quartile, color=color, linewidth=4)
        handles.append(axes.plot(median, y, marker, color=color, markerfacecolor="white", markersize=5)[0])
    labels = [
        _truncate_label(row.model, MAX_NAME_LENGTH) + ("" if row.ks_distance is None else f"  KS {row.ks_distance:.2f}")
        for row in distributions
    ]
    axes.set_yticks(range(model_count), labels)
    axes.set(xlabel="prediction: 2nd, 25th, 50th, 75th and 98th percentiles", ylim=(model_count - 0.4, -0.6))
    _add_legend(axes, handles, split_names)
    return figure


@_apply_rc_params
def plot_weights_over_time(periods: list[FoldWeights]) -> Plot:
    all_names = list(periods[0].weights)
    names = sorted(all_names, key=lambda name: -max(abs(period.weights[name]) for period in periods))[: len(COLORS)]
    title = "Weights over time"
    if len(names) < len(all_names):
        title += f": the largest {len(names)} of {len(all_names)}"
    figure, axes = _create_figure(title, 8.2)
    x = range(len(periods))
    _draw_lines(axes, {_truncate_label(name, 24): (x, [period.weights[name] for period in periods]) for name in names})
    ticks = x[:: math.ceil(len(periods) / MAX_TIME_TICKS)]
    labels = [_truncate_label(periods[index].label.removesuffix(" 00:00:00"), 20) for index in ticks]
    axes.set_xticks(ticks, labels, rotation=20, ha="right")
    axes.set(xlabel="start of the validation period", ylabel="weight")
    return figure


@_apply_rc_params
def plot_pruning_curve(curve: Sequence[PruningPoint]) -> Plot:
    figure, axes = _create_figure("Pruning: gain over the full blend against number of models")
    x, gains = range(len(curve)), [point.score_difference for point in curve]
    axes.errorbar(x, gains, [point.standard_error for point in curve], marker="o", color=BLUE, capsize=3)
    zero_line = axes.axhline(0, linestyle="--", color=REFERENCE_LINE_COLOR, linewidth=1)
    selected = next(index for index, point in enumerate(curve) if point.chosen)
    selected_marker = axes.plot(selected, gains[selected], "D", color=VERMILION, markersize=9, zorder=5)[0]
    _add_legend(axes, [selected_marker, zero_line], ["selected", "all models"])
    axes.set_xticks(x, [str(point.model_count) for point in curve])
    axes.set(xlabel="number of models", ylabel=escape_control_characters(f"gain in {curve[0].metric}"))
    return figure


@_apply_rc_params
def plot_selection(result: SelectionResult) -> Plot:
    """Draw a box plot of each candidate's lead. The scores would overlap, since most of their noise is shared."""
    shown = sorted(result.candidates, key=lambda candidate: not candidate.is_selected)[:MAX_SELECTION_CANDIDATES]
    candidates = [candidate for candidate in result.candidates if candidate in shown]
    title = "Private lead over the best other candidate: right of zero, it wins"
    if len(candidates) < len(result.candidates):
        title += f" ({len(candidates)} of {len(result.candidates)})"
    figure, axes = _create_figure(title, 8.2, 1.6 + 0.3 * len(candidates))
    handles, labels = {}, []
    for y, candidate in enumerate(candidates):
        kind, color, marker = ("selected", BLUE, "D") if candidate.is_selected else ("not selected", GRAY, "o")
        low, lower_quartile, median, upper_quartile, high = candidate.lead_quantiles
        axes.hlines([y, y], [low, lower_quartile], [high, upper_quartile], color=color, linewidth=[1, 4])
        handles[kind] = axes.plot(median, y, marker, color=color, markerfacecolor="white", markersize=6)[0]
        suffix = " (no OOF)" if candidate.cv_score is None else ""
        labels.append(f"{_truncate_label(candidate.name, 26)}{suffix}  {candidate.win_probability:.0%}")
    axes.axvline(0, linestyle="--", color=REFERENCE_LINE_COLOR, linewidth=1)
    axes.set_yticks(range(len(candidates)), labels)
    axes.set_xlabel(escape_control_characters(f"lead in {result.metric}: median, and 50% and 95% intervals"))
    axes.set(ylabel="probability of being best", ylim=(len(candidates) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    _add_legend(axes, list(handles.values()), list(handles))
    return figure


@_apply_rc_params
def plot_history(rows: Sequence[HistoryRow], agreement: LeaderboardAgreement, margin: float | None) -> Plot:
    """Plot the leaderboard scores of `rows` against their CV scores. A row without a CV score is a horizontal line."""
    figure, axes = _create_figure("Leaderboard against CV score, numbered by time", 8.6, 4.8)
    points = np.array([(row.cv_score, row.leaderboard_score) for row in rows], float)
    low, high = np.nanmin(points[:, 0]), np.nanmax(points[:, 0])
    x = np.array([low, high]) + np.array([-1, 1]) * ((high - low) / 15 or abs(high) / 100)
    y = x + agreement.mean_difference
    handles: dict[str, Artist] = {"CV + mean difference": axes.plot(x, y, "--", color=GRAY, linewidth=1)[0]}
    if margin is not None:
        handles["95% noise band"] = axes.fill_between(x, y - margin, y + margin, color=SKY_BLUE, alpha=0.25, lw=0)
    for number, (row, point) in enumerate(zip(rows, points), 1):
        label = f"{number}  {_truncate_label(row.output, 26)}{' (--mix)' if row.external_weights else ''}"
        if row.cv_score is None:
            point = (x[0], point[1])
            handle = axes.axhline(point[1], linestyle=":", color=VERMILION, linewidth=1)
        else:
            marker, color = ("s", VERMILION) if row.command == "model" else ("o", BLUE)
            handle = axes.plot(*point, marker, color=color, markersize=5)[0]
        axes.annotate(str(number), point, xytext=(4, 3), textcoords="offset points", fontsize=8)
        if len(rows) - number < MAX_HISTORY_LEGEND_ROWS:
            handles[label] = handle
    axes.set(xlabel=escape_control_characters(f"cv_score ({agreement.metric})"), ylabel="leaderboard", xlim=x)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    _add_legend(axes, list(handles.values()), list(handles))
    return figure
