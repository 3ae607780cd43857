"""Monitoring of a saved blend: scores by period, the status of each model, and a recommended action."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from kblend.analysis.monitoring_data import MaskedPredictions, MonitoringData
from kblend.data.table import Column
from kblend.recipes.schema import ModelStatistics, Recipe
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key
from kblend.utils.errors import DataError
from kblend.utils.grouping import Grouping

MIN_DEGRADATION_RATIO = 0.1
"""The relative loss increase since the fit that counts as degradation. Each single period must show half of it."""
MIN_DEGRADATION_Z_SCORE = 3
MIN_UNDERPERFORMANCE_Z_SCORE = 2.5
MIN_DRIFT_DISTANCE = 0.15
MAX_INVALID_FRACTION = 0.5
"""A model is unavailable if a larger fraction of its predictions is invalid in every period of the window."""
AMBIGUOUS_DATE_PATTERN = (
    r"\d{1,2}[./-]\d{1,2}[./-]\d{2,4}.*|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d*"
)

type Action = Literal["keep", "drop", "roll back", "refit", "retrain"]


@dataclass(frozen=True)
class PeriodScores:
    """A score is NaN if the period has no labels or no valid predictions."""

    period: str = field(metadata=json_key("period"))
    row_count: int = field(metadata=json_key("rows"))
    blend_score: float = field(metadata=json_key("blend"))
    fallback_score: float = field(metadata=json_key("fallback"))
    is_worse_than_fallback: bool = field(metadata=json_key("trailing"))
    models: dict[str, float] = field(metadata=json_key("models"))


@dataclass(frozen=True)
class ModelStatus:
    """One model in the monitoring window, compared with its statistics at fit time."""

    model: str = field(metadata=json_key("model"))
    fit_time_score: float | None = field(metadata=json_key("score_at_fit"))
    current_score: float = field(metadata=json_key("score_now"))
    is_degraded: bool = field(metadata=json_key("degraded"))
    drift_distance: float | None = field(metadata=json_key("drift"))
    has_drifted: bool = field(metadata=json_key("drifted"))
    invalid_fraction: float = field(metadata=json_key("missing"))
    """The fraction of predictions that are missing or out of range."""
    is_unavailable: bool = field(metadata=json_key("dead"))

    @property
    def has_failed(self) -> bool:
        return self.is_degraded or self.is_unavailable


@dataclass(frozen=True)
class MonitoringReport:
    metric: str = field(metadata=json_key("metric"))
    fallback: str = field(metadata=json_key("fallback"))
    """Among the models that have not failed, the best one at fit time."""
    periods: list[PeriodScores] = field(metadata=json_key("periods"))
    model_statuses: list[ModelStatus] = field(metadata=json_key("members"))
    underperforming_period_count: int = field(metadata=json_key("streak"))
    """The number of consecutive labeled periods, up to the latest, in which the blend is worse than the fallback."""
    window_size: int = field(metadata=json_key("patience"))
    fit_time_score: float | None = field(metadata=json_key("score_at_fit"))
    current_score: float = field(metadata=json_key("score_now"))
    action: Action = field(metadata=json_key("action"))
    models_to_drop: list[str] = field(metadata=json_key("drop"))
    roll_back: bool = field(metadata=json_key("roll_back"))
    """True for every action except "keep"."""
    fallback_recipe: str | None = field(default=None, metadata=json_key("fallback_recipe"))


@dataclass(frozen=True)
class _Window:
    """The last `size` periods, as the row indices of each. There are fewer until `size` periods exist."""

    size: int
    periods: list[Array]

    @property
    def is_full(self) -> bool:
        return len(self.periods) == self.size

    @property
    def row_indices(self) -> Array:
        return np.sort(np.concatenate([np.empty(0, np.intp), *self.periods]))


def build_monitoring_report(data: MonitoringData, period: Column, window_size: int) -> MonitoringReport:
    """Score each value of `period`, and recommend an action from the last `window_size` periods."""
    provenance = data.recipe.provenance
    rows_by_period = _split_periods(period)
    labeled_periods = [rows for rows in rows_by_period.values() if not np.isnan(data.compute_score(data.blend, rows))]
    window = _Window(window_size, list(rows_by_period.values())[-window_size:])
    labeled_window = _Window(window_size, labeled_periods[-window_size:])

    statuses = [_compute_model_status(data, name, window, labeled_window) for name in data.models]
    healthy_models = [status.model for status in statuses if not status.has_failed]
    fallback_name = _select_fallback(data.recipe, healthy_models or list(data.models))
    fallback = data.get_fallback_predictions(fallback_name)
    periods = [_score_period(data, fallback, label, rows) for label, rows in rows_by_period.items()]
    fit_time_score = None
    if provenance.metric == data.metric.name:
        fit_time_score = provenance.fit_score if provenance.cv_score is None else provenance.cv_score

    models_to_drop = _select_models_to_drop(data, statuses, labeled_window)
    is_degraded = labeled_window.is_full and _is_degraded(data, data.blend, fit_time_score, labeled_window)
    action: Action
    if not healthy_models and (is_degraded or all(status.is_unavailable for status in statuses)):
        action = "retrain"
    elif _is_blend_worse(data, fallback, labeled_window):
        action = "roll back"
    elif models_to_drop:
        action = "drop"
    else:
        action = "refit" if is_degraded else "keep"
    return MonitoringReport(
        metric=data.metric.name,
        fallback=fallback_name,
        periods=periods,
        model_statuses=statuses,
        underperforming_period_count=_count_underperforming_periods(periods),
        window_size=window_size,
        fit_time_score=fit_time_score,
        current_score=data.compute_score(data.blend, labeled_window.row_indices),
        action=action,
        models_to_drop=models_to_drop,
        roll_back=action != "keep",
    )


def compute_drift(values: Array, quantiles: list[list[float]]) -> float:
    """Return the KS distance of `(outputs, rows)` values from evenly spaced `quantiles`; the maximum over outputs."""
    levels = (np.arange(len(quantiles[0])) + 0.5) / len(quantiles[0])
    left_cdf, right_cdf = (
        np.array([np.searchsorted(np.sort(new), old, side) for new, old in zip(values, quantiles)]) / values.shape[1]
        for side in ("left", "right")
    )
    return float(max((left_cdf - levels).max(), (levels - right_cdf).max(), 0))


def _split_periods(period: Column) -> dict[str, Array]:
    """Return each period's row indices, in chronological order. Text is in natural order: week 2 before week 10."""
    codes, labels = period.encode_categories()
    if codes.min() < 0:
        raise DataError(f"The period column {period.name!r} has missing values. Assign every row a period.", "period")
    order = list(range(len(labels)))
    if period.numbers is None:
        if ambiguous_labels := [label for label in labels if re.fullmatch(AMBIGUOUS_DATE_PATTERN, label)]:
            raise DataError(
                f"The period column {period.name!r} has values with an ambiguous order, such as"
                f" {ambiguous_labels[0]!r}. Write them as numbers or as ISO dates (2024-01-31).",
                "period",
            )
        order.sort(key=lambda code: _build_natural_sort_key(labels[code]))
    rows_by_code = {int(codes[rows[0]]): rows for rows in Grouping(codes).split_row_indices()}
    return {labels[code]: rows_by_code[code] for code in order if code in rows_by_code}


def _build_natural_sort_key(text: str) -> list[str]:
    return [token.zfill(20) if token.isdigit() else token for token in re.split(r"(\d+)", text)]


def _score_period(data: MonitoringData, fallback: MaskedPredictions, label: str, row_indices: Array) -> PeriodScores:
    blend_score, fallback_score = data.compute_score(data.blend, row_indices), data.compute_score(fallback, row_indices)
    return PeriodScores(
        period=label,
        row_count=len(row_indices),
        blend_score=blend_score,
        fallback_score=fallback_score,
        is_worse_than_fallback=bool(data.metric.sign * (blend_score - fallback_score) > 1e-9 * abs(fallback_score)),
        models={name: data.compute_score(data.get_model_predictions(name), row_indices) for name in data.models},
    )


def _count_underperforming_periods(periods: list[PeriodScores]) -> int:
    count = 0
    for period in periods:
        if not np.isnan(period.blend_score - period.fallback_score):
            count = count + 1 if period.is_worse_than_fallback else 0
    return count


def _compute_model_status(data: MonitoringData, name: str, window: _Window, labeled_window: _Window) -> ModelStatus:
    """Scores use `labeled_window`. Drift and availability need no labels, so they use the more recent `window`."""
    provenance, predictions = data.recipe.provenance, data.get_model_predictions(name)
    recorded = provenance.model_statistics.get(name, ModelStatistics())
    fit_time_score = recorded.score if provenance.metric == data.metric.name else None
    values = predictions.values[:, predictions.select_valid_rows(window.row_indices)]
    drift_distance, has_drifted = None, False
    if recorded.quantiles and values.size:
        drift_distance = compute_drift(values, recorded.quantiles)
        has_drifted = bool(drift_distance > max(MIN_DRIFT_DISTANCE, 2 / np.sqrt(values.shape[1])))
    invalid_fractions = [np.mean(~predictions.is_valid[rows]) for rows in window.periods]
    return ModelStatus(
        model=name,
        fit_time_score=fit_time_score,
        current_score=data.compute_score(predictions, labeled_window.row_indices),
        is_degraded=_is_degraded(data, predictions, fit_time_score, labeled_window),
        drift_distance=drift_distance,
        has_drifted=has_drifted,
        invalid_fraction=float(np.mean(~predictions.is_valid[window.row_indices])),
        is_unavailable=window.is_full and all(fraction > MAX_INVALID_FRACTION for fraction in invalid_fractions),
    )


def _select_fallback(recipe: Recipe, names: list[str]) -> str:
    """Return the model in `names` that was best at fit time. Selecting by the new scores would bias the comparison."""
    assert recipe.model.fallback
    best_name = recipe.model.fallback.model
    if best_name in names:
        return best_name
    statistics = recipe.provenance.model_statistics
    scores = {name: score for name in names if (score := statistics.get(name, ModelStatistics()).score) is not None}
    # The direction of the fit's metric is not stored, so the runner-up is the score nearest to the best.
    best_score = statistics.get(best_name, ModelStatistics()).score or 0.0
    return min(scores, key=lambda name: abs(scores[name] - best_score), default=names[0])


def _is_blend_worse(data: MonitoringData, alternative: MaskedPredictions, window: _Window) -> bool:
    """Return whether `alternative` beats the blend in each period of a full `window`, and significantly overall."""
    if not window.is_full:
        return False
    gains = [
        data.metric.sign * (data.compute_score(data.blend, rows) - data.compute_score(alternative, rows))
        for rows in window.periods
    ]
    if not all(gain > 0 for gain in gains):
        return False
    gain, standard_error = data.compute_gain_over_blend(alternative, window.row_indices)
    return gain > MIN_UNDERPERFORMANCE_Z_SCORE * standard_error


def _is_degraded(
    data: MonitoringData, predictions: MaskedPredictions, fit_time_score: float | None, window: _Window
) -> bool:
    """Return whether the loss exceeds its fit-time value in each period of `window`, and significantly overall."""
    if fit_time_score is None or not window.periods:
        return False

    def compute_loss_increase(row_indices: Array) -> float:
        return data.metric.sign * (data.compute_score(predictions, row_indices) - fit_time_score)

    fit_time_loss = abs(1 - fit_time_score) if data.metric.greater_is_better else abs(fit_time_score)
    min_increase = MIN_DEGRADATION_RATIO * fit_time_loss
    if not all(compute_loss_increase(rows) > min_increase / 2 for rows in window.periods):
        return False
    # The fit-time score is also an estimate, with a variance inversely proportional to the number of OOF rows.
    row_indices, oof_row_count = window.row_indices, data.recipe.provenance.row_counts.get("oof", np.inf)
    standard_error = data.compute_standard_error(predictions, row_indices) * np.sqrt(
        1 + len(row_indices) / oof_row_count
    )
    return bool(compute_loss_increase(row_indices) > max(min_increase, MIN_DEGRADATION_Z_SCORE * standard_error))


def _select_models_to_drop(data: MonitoringData, statuses: list[ModelStatus], window: _Window) -> list[str]:
    """Return the unavailable models, plus the degraded ones if the blend is better without them; never all models."""
    required_models = data.recipe.model.fitted_blender.get_required_models()
    statuses = [status for status in statuses if status.model in required_models]
    unavailable = [status.model for status in statuses if status.is_unavailable]
    failed = [status.model for status in statuses if status.has_failed]
    if len(unavailable) < len(failed) < len(statuses) and _is_blend_worse(data, data.predict_without(failed), window):
        return failed
    return unavailable if len(unavailable) < len(statuses) else []
