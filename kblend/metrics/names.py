"""The names, aliases and parameters of the built-in metrics."""

import re
from typing import NamedTuple

from kblend.utils.errors import UsageError, build_choice_error

METRIC_ALIASES = {
    "auc": "rocauc aucroc auroc roc",
    "pauc": "partialauc",
    "average_precision": "ap prauc aucpr auprc",
    "gini": "normalizedgini normalisedgini gininormalized",
    "amex": "amexmetric",
    "logloss": "crossentropy mlogloss multilogloss binarylogloss bce nll",
    "balanced_logloss": "",
    "kl": "kldivergence kldiv",
    "brier": "",
    "accuracy": "acc subsetaccuracy",
    "hamming_accuracy": "",
    "balanced_accuracy": "balancedacc bacc",
    "f1": "f1binary binaryf1",
    "fbeta": "",
    "f1_macro": "macrof1",
    "f1_micro": "microf1",
    "f1_samples": "samplesf1",
    "mcc": "matthews matthewscorrcoef",
    "kappa": "cohenkappa cohenskappa",
    "qwk": "quadraticweightedkappa quadratickappa",
    "map": "mapk mapat",
    "ndcg": "",
    "recall": "",
    "mrr": "reciprocalrank",
    "rmse": "rootmeansquarederror",
    "mcrmse": "",
    "mse": "meansquarederror l2",
    "rmsle": "rootmeansquaredlogerror",
    "rmspe": "",
    "r2": "rsquared",
    "mae": "meanabsoluteerror l1",
    "mape": "meanabsolutepercentageerror",
    "smape": "",
    "medae": "medianabsoluteerror medianae",
    "pinball": "quantile meanpinball",
    "winkler": "",
    "crps": "",
    "pearson": "pearsonr correlation",
    "spearman": "spearmanr",
    "cindex": "concordance concordanceindex",
}
"""Each canonical name with its space-separated aliases, in lowercase and without separators."""
TOP_K_METRICS = ("map", "ndcg", "recall", "mrr")
EXAMPLE_PARAMETERS = {
    "pauc": 0.8,
    "fbeta": 2,
    "pinball": 0.9,
    "winkler": 0.1,
    "map": 3,
    "ndcg": 10,
    "recall": 20,
    "mrr": 10,
}
"""The metrics that accept a parameter, each with an example for error messages."""


class MetricName(NamedTuple):
    base_name: str
    parameters: tuple[float, ...] = ()

    def __str__(self) -> str:
        if not self.parameters:
            return self.base_name
        return f"{self.base_name}@" + "/".join(f"{parameter:g}" for parameter in self.parameters)


def match_name(text: str) -> MetricName | None:
    """Return the built-in metric that `text` names, or None. Case, separators and a `score` or `loss` suffix vary."""
    normalized = re.sub(r"[\s_-]", "", text.lower().replace("²", "2"))
    if base_name := _find_base_name(normalized):
        return MetricName(base_name)
    if match := re.fullmatch(r"([a-z]+)[@:=]?(\d*\.?\d+(?:/\d*\.?\d+)*)", normalized):
        base_name = _find_base_name(match[1])
        if base_name in EXAMPLE_PARAMETERS:
            return MetricName(base_name, tuple(map(float, match[2].split("/"))))
    return None


def _find_base_name(alias: str) -> str | None:
    variants = {alias, re.sub("(score|loss)+$", "", alias)}
    for name, aliases in METRIC_ALIASES.items():
        if variants & {name.replace("_", ""), *aliases.split()}:
            return name
    return None


def parse_name(text: str) -> MetricName:
    """Parse a name such as `map@3` or `pinball@0.1/0.9`. Raise `UsageError` if it or a parameter is invalid."""
    name = match_name(text)
    if not name:
        raise build_choice_error("metric", text, list(map(_format_example, METRIC_ALIASES)))
    base_name, parameters = name
    if base_name in TOP_K_METRICS and (len(parameters) > 1 or any(k < 1 or k % 1 for k in parameters)):
        requirement = "one positive integer, the number of items"
    elif base_name in ("pinball", "pauc", "winkler") and not all(0 < parameter < 1 for parameter in parameters):
        requirement = "a parameter between 0 and 1"
    elif base_name in ("fbeta", "pauc", "winkler") and (len(parameters) != 1 or not parameters[0]):
        requirement = "one positive parameter"
    else:
        return name
    raise UsageError(
        f"--metric {text} requires {requirement}, as in {_format_example(base_name)}.", kind="metric_parameter"
    )


def _format_example(base_name: str) -> str:
    return f"{base_name}@{EXAMPLE_PARAMETERS[base_name]}" if base_name in EXAMPLE_PARAMETERS else base_name
