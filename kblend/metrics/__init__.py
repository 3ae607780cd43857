"""Built-in and custom metrics."""

from kblend.data.options import MetricChoice
from kblend.data.target import PER_COLUMN, Target
from kblend.data.task import Task
from kblend.metrics.adapters import MetricInputs, resolve_function
from kblend.metrics.custom import build_custom_metric
from kblend.metrics.metric import Metric
from kblend.metrics.names import match_name, parse_name
from kblend.metrics.registry import build_built_in_metric
from kblend.utils.arrays import Array
from kblend.utils.errors import UsageError

__all__ = ["Metric", "MetricInputs", "get_base_name", "is_built_in", "resolve_metric"]


def is_built_in(choice: MetricChoice) -> bool:
    return isinstance(choice, str) and match_name(choice) is not None


def get_base_name(choice: MetricChoice | None) -> str | None:
    """Return a built-in metric's canonical name without parameters (`map` for `MAP@3`), or None for any other."""
    return parse_name(choice).base_name if isinstance(choice, str) and is_built_in(choice) else None


def resolve_metric(
    choice: MetricChoice, task: Task, y_true: Array, direction: str | None = None, inputs: MetricInputs | None = None
) -> Metric:
    """Bind a metric name, function reference or callable to `task`.

    `direction` ("max" or "min") and `inputs` configure a custom metric.
    """
    inputs = inputs or MetricInputs(Target(y_true))
    # Without queries or a depth, `recall` is scikit-learn's scorer, as `precision` is.
    is_binary_recall = choice == "recall" and task.is_binary and PER_COLUMN not in inputs.target.columns
    if is_binary_recall or not (isinstance(choice, str) and is_built_in(choice)):
        return build_custom_metric(resolve_function(choice), _get_custom_name(choice), task, inputs, direction)
    metric = build_built_in_metric(choice, task, y_true)
    if direction and (direction == "max") != metric.greater_is_better:
        raise UsageError(
            f"--direction {direction} contradicts the built-in metric {metric.name}. Omit --direction.",
            kind="metric_direction",
        )
    if inputs.arguments:
        raise UsageError(
            f"--metric-arg requires a custom metric, but {metric.name} is built in. Omit --metric-arg.",
            kind="option_conflict",
        )
    return metric


def _get_custom_name(choice: MetricChoice) -> str:
    if isinstance(choice, str):
        return choice.rpartition(":")[2]
    return getattr(choice, "__name__", type(choice).__name__.lstrip("_"))
