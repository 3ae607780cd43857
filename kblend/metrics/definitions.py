"""The `Metric` fields of each built-in metric, for a task."""

from functools import partial
from typing import Any

import numpy as np

from kblend.data.task import Task
from kblend.data.task_traits import CLASSIFICATION_KINDS, REGRESSION_KINDS
from kblend.metrics import confusion, formulas, grouped, lists, row_values, survival
from kblend.metrics.formulas import average_over_outputs
from kblend.metrics.names import TOP_K_METRICS, MetricName
from kblend.utils.arrays import Array
from kblend.utils.errors import UsageError, format_list

type Definition = dict[str, Any]
"""Keyword arguments for `Metric`."""

UNLIMITED_DEPTH = 10**9
_RANKING: Definition = {
    "greater_is_better": True,
    "is_scale_invariant": True,
    "input_kind": "order",
    "is_fold_averaged": True,
    "supported_tasks": CLASSIFICATION_KINDS,
}
_SQUARED_ERROR: Definition = {
    "surrogate_loss": "squared",
    "has_exact_surrogate": True,
    "row_values": row_values.compute_squared_errors,
}
_TOP_K_FORMULAS = {
    "map": (lists.compute_average_precision, grouped.compute_average_precision),
    "ndcg": (lists.compute_ndcg, grouped.compute_ndcg),
    "recall": (lists.compute_recall, grouped.compute_recall),
    "mrr": (lists.compute_reciprocal_rank, grouped.compute_reciprocal_rank),
}
"""The formula for lists of items, and the one for the rows of each query."""


def build_definition(name: MetricName, task: Task, levels: Array) -> Definition:
    """Return the fields of the metric `name`. `levels` holds the value of each class code."""
    base_name, parameters = name
    if base_name in TOP_K_METRICS:
        return _define_top_k_metric(name, task)
    if task.has_quantile_outputs and base_name in ("pinball", "winkler", "crps"):
        return _define_quantile_metric(name, task)
    if task.has_scale_output and base_name == "mae":
        return {
            "supported_tasks": ("spread",),
            "surrogate_loss": "absolute",
            "row_values": row_values.compute_absolute_errors,
        }
    if task.has_list_predictions and base_name in ("f1", "f1_samples"):
        return {
            "greater_is_better": True,
            "supported_tasks": ("lists",),
            "input_kind": "sets",
            "row_values": lists.compute_f1,
        }
    if len(parameters) > 1:
        raise UsageError(
            f"--metric {name} requires one prediction column per quantile level, but the columns are"
            f" {format_list(task.outputs)}. Pass a single level, or --task quantiles.",
            kind="quantile_levels",
        )
    return build_definitions(task, levels, parameters[0] if parameters else 0.0)[base_name]


def build_definitions(task: Task, levels: Array, parameter: float) -> dict[str, Definition]:
    """Return all definitions but those of `TOP_K_METRICS`, by base name. `parameter` is the number after `@`, or 0."""
    return {
        **_define_ranking_metrics(task, parameter),
        **_define_probability_metrics(task),
        **_define_label_metrics(task, levels, parameter),
        **_define_regression_metrics(task, parameter),
    }


def _define_ranking_metrics(task: Task, min_recall: float) -> dict[str, Definition]:
    gini = {
        **_RANKING,
        "supported_tasks": CLASSIFICATION_KINDS + REGRESSION_KINDS,
        "formula": average_over_outputs(formulas.compute_gini),
    }
    if task.is_classification:
        gini |= {
            "surrogate_loss": "auc",
            "optimistic_formula": average_over_outputs(
                partial(formulas.compute_gini, auc_formula=formulas.compute_auc_bound)
            ),
            "influence": lambda *arguments: 2 * formulas.compute_auc_row_losses(*arguments),
        }
    return {
        "auc": {
            **_RANKING,
            "surrogate_loss": "auc",
            "influence": formulas.compute_auc_row_losses,
            "formula": average_over_outputs(formulas.compute_auc),
            "optimistic_formula": average_over_outputs(formulas.compute_auc_bound),
            "group_formula": grouped.average_over_outputs(grouped.compute_auc),
        },
        "pauc": {
            **_RANKING,
            "formula": average_over_outputs(partial(formulas.compute_partial_auc, min_recall=min_recall)),
        },
        "amex": {**_RANKING, "supported_tasks": ("binary",), "formula": average_over_outputs(formulas.compute_amex)},
        "gini": gini,
        "average_precision": {
            **_RANKING,
            "formula": average_over_outputs(formulas.compute_average_precision),
            "optimistic_formula": average_over_outputs(formulas.compute_average_precision_bound),
        },
        "spearman": {
            **_RANKING,
            "supported_tasks": CLASSIFICATION_KINDS + REGRESSION_KINDS,
            "formula": average_over_outputs(formulas.compute_spearman),
            "group_formula": grouped.average_over_outputs(grouped.compute_spearman),
        },
        "cindex": {
            **_RANKING,
            "supported_tasks": ("regression",),
            "formula": survival.compute_concordance,
            "surrogate_target": survival.compute_risk_scores,
        },
    }


def _define_probability_metrics(task: Task) -> dict[str, Definition]:
    common = {"input_kind": "probabilities", "supported_tasks": CLASSIFICATION_KINDS, "has_exact_surrogate": True}
    is_multiclass = task.is_multiclass
    balanced_log_loss = {
        **common,
        "has_exact_surrogate": False,
        "requires_tuning": task.is_multilabel,
        "formula": partial(row_values.compute_balanced_log_loss, is_multiclass=is_multiclass),
    }
    if not task.is_multilabel:
        balanced_log_loss["surrogate_weight"] = lambda target: row_values.compute_class_weights(target, is_multiclass)[
            0
        ]
    return {
        "logloss": {**common, "row_values": partial(row_values.compute_log_losses, is_multiclass=is_multiclass)},
        "kl": {**common, "row_values": partial(row_values.compute_kl_divergences, is_multiclass=is_multiclass)},
        "balanced_logloss": balanced_log_loss,
        "brier": {
            **common,
            "surrogate_loss": "squared",
            "row_values": partial(row_values.compute_brier_losses, is_multiclass=is_multiclass),
        },
    }


def _define_label_metrics(task: Task, levels: Array, beta: float) -> dict[str, Definition]:
    common = {"greater_is_better": True, "input_kind": "labels", "levels": levels}
    # Once a threshold is fitted, only the order of a binary model's predictions matters.
    thresholded = {**common, "surrogate_loss": "auc" if task.has_binary_outputs else ""}
    accuracy = {**common, "confusion_formula": confusion.compute_accuracy}
    binary_f1 = {**thresholded, "confusion_formula": confusion.compute_binary_f1}
    macro_f1 = {**thresholded, "confusion_formula": confusion.compute_macro_f1}
    micro_f1 = {**common, "confusion_formula": confusion.compute_micro_f1}
    subset_accuracy = {**accuracy, "name": "subset_accuracy", "formula": confusion.compute_subset_accuracy}
    return {
        "accuracy": subset_accuracy if task.is_multilabel else accuracy,
        "hamming_accuracy": accuracy,
        "balanced_accuracy": {**thresholded, "confusion_formula": confusion.compute_balanced_accuracy},
        "f1": binary_f1 if len(levels) == 2 else macro_f1,
        "f1_macro": binary_f1 if task.is_multilabel else macro_f1,
        "f1_micro": micro_f1 if task.is_multilabel else accuracy,
        "f1_samples": {**micro_f1, "supported_tasks": ("multilabel",), "formula": confusion.compute_samples_f1},
        "fbeta": {**thresholded, "confusion_formula": partial(confusion.compute_fbeta, beta=beta)},
        "mcc": {**thresholded, "confusion_formula": confusion.compute_mcc},
        "kappa": {
            **thresholded,
            "confusion_formula": partial(confusion.compute_kappa, distances=1 - np.eye(len(levels))),
        },
        "qwk": {
            **common,
            "is_ordinal": True,
            "confusion_formula": partial(confusion.compute_quadratic_kappa, levels=levels),
        },
    }


def _define_regression_metrics(task: Task, quantile: float) -> dict[str, Definition]:
    quantile = quantile or 0.5
    rmse = {**_SQUARED_ERROR, "applies_sqrt": True}
    mae = {"surrogate_loss": "absolute", "has_exact_surrogate": True, "row_values": row_values.compute_absolute_errors}
    return {
        "mse": _SQUARED_ERROR,
        "rmse": rmse,
        "mcrmse": rmse,
        "rmsle": {
            **rmse,
            "is_log_scale": True,
            "supported_tasks": REGRESSION_KINDS,
            "row_values": row_values.compute_squared_log_errors,
        },
        "rmspe": {
            **rmse,
            "has_exact_surrogate": False,
            "supported_tasks": REGRESSION_KINDS,
            "row_values": row_values.compute_squared_relative_errors,
            "surrogate_weight": lambda target: np.mean(target.values**-2.0, axis=0),
        },
        "r2": {
            "greater_is_better": True,
            "surrogate_loss": "squared",
            "has_exact_surrogate": len(task.outputs) == 1,
            "formula": average_over_outputs(formulas.compute_r2),
        },
        "mae": mae,
        "mape": {
            "surrogate_loss": "relative",
            "has_exact_surrogate": True,
            "supported_tasks": REGRESSION_KINDS,
            "row_values": row_values.compute_relative_errors,
        },
        "smape": {
            "surrogate_loss": "symmetric",
            "supported_tasks": REGRESSION_KINDS,
            "row_values": row_values.compute_symmetric_errors,
        },
        "medae": {"surrogate_loss": "absolute", "formula": average_over_outputs(formulas.compute_median_error)},
        "pinball": {
            **mae,
            "name": f"pinball@{quantile:g}",
            "quantile": quantile,
            "supported_tasks": REGRESSION_KINDS,
            "row_values": partial(row_values.compute_pinball_losses, quantile=quantile),
        },
        "pearson": {
            "greater_is_better": True,
            "is_scale_invariant": True,
            "is_fold_averaged": True,
            "formula": average_over_outputs(formulas.compute_pearson),
            "group_formula": grouped.average_over_outputs(grouped.compute_pearson),
        },
        "winkler": {"supported_tasks": ("quantiles",)},
        "crps": {**_SQUARED_ERROR, "supported_tasks": ("quantiles", "cdf")},
    }


def _define_top_k_metric(name: MetricName, task: Task) -> Definition:
    """Define `name` on lists of items, on each row's top classes, or on the rows of each query, as `task` requires."""
    depth = int(name.parameters[0]) if name.parameters else UNLIMITED_DEPTH
    list_formula, query_formula = _TOP_K_FORMULAS[name.base_name]
    common = {"greater_is_better": True, "supported_tasks": ("binary", "regression", "multiclass", "lists")}
    if task.has_list_predictions:
        score_rows = partial(list_formula, depth=depth)
        return {**common, "input_kind": "lists", "depth": depth if name.parameters else 0, "row_values": score_rows}
    if not task.is_multiclass:
        group_formula = grouped.average_over_outputs(partial(query_formula, depth=depth))
        return {**common, "input_kind": "order", "is_scale_invariant": True, "group_formula": group_formula}
    if not name.parameters:
        raise UsageError(
            f"--metric {name} requires the number of labels per row, as in {name}@3.", kind="metric_parameter"
        )
    # Row i of these lists has the only relevant item, 0, at rank i.
    score_by_rank = list_formula(np.zeros((1, depth + 1)), 1 - np.eye(depth + 1), depth)[0]
    score_rows = partial(row_values.score_true_class_ranks, score_by_rank=score_by_rank)
    return {**common, "input_kind": "top", "depth": depth, "row_values": score_rows}


def _define_quantile_metric(name: MetricName, task: Task) -> Definition:
    levels = _get_quantile_levels(name, task)
    compute_pinball_losses = partial(row_values.compute_pinball_losses, quantile=levels[:, None])
    loss_functions = {
        "pinball": compute_pinball_losses,
        "crps": lambda y_true, y_pred: 2 * compute_pinball_losses(y_true, y_pred),
        "winkler": partial(row_values.compute_winkler_scores, alpha=2 * levels[0]),
    }
    return {
        "name": str(MetricName("pinball", tuple(levels)) if name.base_name == "pinball" else name),
        "supported_tasks": ("quantiles",),
        "surrogate_loss": "absolute",
        "quantile": levels[:, None],
        "requires_tuning": True,
        "row_values": loss_functions[name.base_name],
    }


def _get_quantile_levels(name: MetricName, task: Task) -> Array:
    """Return one increasing level in [0, 1] per output, from the metric's parameters or else the column names."""
    column_levels = task.output_levels
    if name.base_name == "winkler":
        if len(task.outputs) != 2:
            raise UsageError(
                f"--metric {name} requires two columns, a lower and an upper bound, but the columns are"
                f" {format_list(task.outputs)}. Use --metric pinball.",
                kind="quantile_levels",
            )
        levels = np.array([name.parameters[0] / 2, 1 - name.parameters[0] / 2])
    elif name.parameters or column_levels is None:
        levels = np.array(name.parameters)
    else:
        is_percentage = np.abs(column_levels).max() > 1
        levels = np.abs(column_levels) / (100 if is_percentage else 1)
    if len(levels) != len(task.outputs) or (np.diff(levels) <= 0).any() or levels[0] < 0 or levels[-1] > 1:
        raise UsageError(
            f"The columns {format_list(task.outputs)} require one increasing quantile level each. Pass the levels, as"
            " in --metric pinball@0.1/0.5/0.9, or winkler@0.1 for a 90% interval.",
            kind="quantile_levels",
        )
    return levels
