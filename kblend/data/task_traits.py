"""The table of what differs between task kinds. It imports no numpy, so that `--help` can list the kinds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskTraits:
    """The metrics and capabilities of one task kind. `Task` exposes them."""

    default_metric: str
    smooth_metric: str
    """Compares similar blends where the requested metric is piecewise constant."""
    surrogate_metrics: tuple[str, ...] = ()
    """Built-in metrics that may be fitted in place of a custom one; empty where the metric's input decides."""
    is_classification: bool = False
    """The outputs are probabilities."""
    is_multiclass: bool = False
    """The outputs of a row sum to 1."""
    is_regression: bool = False
    """Each output is a point estimate of one target."""
    is_multioutput: bool = False
    """Each of several outputs has a separate target."""
    has_quantile_outputs: bool = False
    """The outputs are quantiles of one target, in ascending order."""
    has_cdf_outputs: bool = False
    """The outputs are cumulative probabilities of one target at ascending thresholds."""
    has_scale_output: bool = False
    """The two outputs are a point estimate and its standard deviation."""
    has_list_predictions: bool = False
    """The outputs are item codes, best first, padded with -1 to the length of the longest list."""
    has_label_predictions: bool = False
    """The output is an index into `Task.classes`. There is no target, so the models can only vote."""

    @property
    def has_classes(self) -> bool:
        return self.is_classification or self.has_label_predictions

    @property
    def is_distributional(self) -> bool:
        """Whether several outputs describe the distribution of one target."""
        return self.has_quantile_outputs or self.has_cdf_outputs or self.has_scale_output


TASK_TRAITS = {
    "binary": TaskTraits("auc", "logloss", is_classification=True),
    "multiclass": TaskTraits("logloss", "logloss", is_classification=True, is_multiclass=True),
    "multilabel": TaskTraits("auc", "logloss", is_classification=True, is_multioutput=True),
    "regression": TaskTraits("rmse", "mse", is_regression=True),
    "multitarget": TaskTraits("rmse", "mse", is_regression=True, is_multioutput=True),
    "quantiles": TaskTraits(
        "pinball", "pinball", ("pinball", "winkler@0.2", "winkler@0.1", "winkler@0.05"), has_quantile_outputs=True
    ),
    "cdf": TaskTraits("crps", "crps", ("crps",), has_cdf_outputs=True),
    "spread": TaskTraits("mae", "mae", ("mae",), has_scale_output=True),
    "lists": TaskTraits("map", "map", ("map", "f1"), has_list_predictions=True),
    "labels": TaskTraits("accuracy", "mse", has_label_predictions=True),
}
CLASSIFICATION_KINDS = tuple(kind for kind, traits in TASK_TRAITS.items() if traits.is_classification)
REGRESSION_KINDS = tuple(kind for kind, traits in TASK_TRAITS.items() if traits.is_regression)
TASK_KINDS = tuple(kind for kind, traits in TASK_TRAITS.items() if not traits.has_label_predictions)
"""The kinds that have a target, which are the choices of `--task`."""
