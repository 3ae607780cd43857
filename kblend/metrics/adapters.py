"""Import a custom metric, and adapt its signature (array function, scikit-learn scorer or Kaggle) to `Scorer`."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from kblend.data.options import MetricChoice
from kblend.data.target import Target
from kblend.data.task import Task
from kblend.metrics.metric import Scorer
from kblend.metrics.names import parse_name
from kblend.utils.arrays import Array
from kblend.utils.errors import UsageError
from kblend.utils.options import UserInput

if TYPE_CHECKING:
    from kblend.data.dataset import Dataset

type MetricFunction = Callable[..., UserInput]

LABEL_PARAMETERS = ("pos_label", "labels")


@dataclass(frozen=True)
class MetricInputs:
    """The data that a custom metric is probed on, and the keyword `arguments` that it is called with."""

    target: Target
    pool: "Dataset | None" = None
    arguments: Mapping[str, object] = field(default_factory=dict)
    is_weighted: bool = False
    """Whether the user passed sample weights."""


def resolve_function(choice: MetricChoice) -> MetricFunction:
    """Return the callable for `choice`: itself, `module:function`, `file.py[:function]` or a scikit-learn scorer."""
    if not isinstance(choice, str):
        if not callable(choice):
            raise UsageError(f"--metric must be a name or a function, not {type(choice).__name__}.", kind="type")
        return choice
    if choice.endswith(".py"):
        return _import_function(choice, "score")
    module_reference, _, function_name = choice.rpartition(":")
    if module_reference and function_name[:1].isidentifier():
        return _import_function(module_reference, function_name)
    from sklearn.metrics import get_scorer, get_scorer_names

    if choice not in get_scorer_names():
        parse_name(choice)  # Raises the error that lists the built-in names.
    return get_scorer(choice)


def _import_function(module_reference: str, function_name: str) -> MetricFunction:
    """Import a function from a source file, which is executed afresh, or else from an installed module."""
    path = Path(module_reference.removesuffix(".py") + ".py")
    sys.path.insert(0, str(path.parent.absolute()))  # The metric may import its neighbors.
    try:
        is_file = path.is_file() or module_reference.endswith(".py")
        module = _execute_source_file(path) if is_file else import_module(module_reference)
        function: MetricFunction = getattr(module, function_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name != module_reference:
            remedy = f"Install the module {error.name}, or save its source in the directory of {module_reference}."
        else:
            remedy = f"Check that {module_reference} exists, runs and defines {function_name}."
        raise UsageError(
            f"Cannot import the metric {module_reference}:{function_name}: {type(error).__name__}: {error}. {remedy}",
            kind="metric_import",
        ) from error
    finally:
        sys.path.pop(0)
    return function


def _execute_source_file(path: Path) -> ModuleType:
    """Return a new module. `import` would reuse another file of that name, or the bytecode of an earlier edit."""
    module = ModuleType(f"<{path.absolute()}>")
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module  # Dataclasses look up their module.
    exec(compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def get_parameter_names(function: MetricFunction) -> list[str]:
    with suppress(ValueError, TypeError):
        return list(inspect.signature(function).parameters)
    return []


def is_kaggle_metric(function: MetricFunction) -> bool:
    names = get_parameter_names(function)
    return "row_id_column_name" in names or names[:2] == ["solution", "submission"]


def is_sklearn_scorer(function: MetricFunction) -> bool:
    return get_parameter_names(function)[:1] == ["estimator"]


def iter_adapters(function: MetricFunction, task: Task, inputs: MetricInputs, levels: Array | None) -> Iterator[Scorer]:
    """Yield the candidate adapters for `function`, most probable first.

    With `levels` (the value of each class code) an adapter takes class codes; without, continuous predictions.
    """
    if not is_kaggle_metric(function):
        for class_labels in _list_class_encodings(function, task, inputs, levels is not None):
            yield _build_array_adapter(function, task, inputs, levels, class_labels)
        return
    if not inputs.pool:
        raise UsageError(
            "A metric with the signature (solution, submission, ...) requires a pool. Use it with `kblend.score`.",
            kind="metric_signature",
        )
    from kblend.metrics.kaggle_adapter import iter_kaggle_adapters

    yield from iter_kaggle_adapters(function, inputs.pool, inputs.arguments, levels)


def _list_class_encodings(
    function: MetricFunction, task: Task, inputs: MetricInputs, takes_labels: bool
) -> list[Array | None]:
    """Return what to pass for each class, most probable first: the user's labels, or None for the class codes."""
    if not task.is_single_label:
        return [None]
    # Imported here because serving a recipe must not load pyarrow.
    from kblend.data.arrow import from_strings
    from kblend.data.table import Column

    class_labels = Column("", from_strings(task.classes)).to_typed_array()
    if class_labels.tolist() == list(range(len(class_labels))):
        return [None]
    keywords = {**getattr(function, "_kwargs", {}), **getattr(function, "keywords", {}), **inputs.arguments}
    if any(keywords.get(name) is not None for name in LABEL_PARAMETERS):
        return [class_labels]
    # Without those keywords scikit-learn names no label, and code 1 is the task's positive class.
    score_function = getattr(function, "_score_func", getattr(function, "func", function))
    if str(getattr(score_function, "__module__", "")).startswith("sklearn."):
        return [None]
    # Beside probabilities, a code is the index of its class's column.
    return [class_labels, None] if takes_labels or is_sklearn_scorer(function) else [None, class_labels]


def _build_array_adapter(
    function: MetricFunction, task: Task, inputs: MetricInputs, levels: Array | None, class_labels: Array | None
) -> Scorer:
    """Adapt `function(y_true, y_pred)` or a scikit-learn scorer. It gets `class_labels`, if any, for class codes."""
    call = function
    if is_sklearn_scorer(function):
        classes = np.arange(max(len(task.outputs), 2)) if class_labels is None else class_labels
        call = partial(_call_scorer, function, task, classes, levels is not None)
    item_encoder = inputs.pool.item_encoder if inputs.pool else None

    def compute_score(target: Target, y_pred: Array) -> float:
        weight_argument = {} if target.weights is None else {"sample_weight": target.weights}
        if weight_argument and not {"sample_weight", "kwargs"} & set(get_parameter_names(function)):
            raise UsageError(
                "The rows are weighted, but the custom metric has no sample_weight parameter. Add one.",
                kind="sample_weight",
            )
        call_with_arguments = partial(call, **weight_argument, **inputs.arguments)
        if item_encoder:
            return call_with_arguments(item_encoder.decode_lists(target.values), item_encoder.decode_lists(y_pred))
        decoded_target = task.decode_target(target.values)
        y_true = decoded_target[0] if task.is_multiclass else _to_sklearn_shape(decoded_target)
        if class_labels is not None:
            predictions = _to_sklearn_shape(y_pred) if levels is None else class_labels[y_pred[0]]
            return call_with_arguments(class_labels[y_true.astype(int)], predictions)
        if levels is None:
            return call_with_arguments(y_true, _to_sklearn_shape(y_pred))
        labels = _to_sklearn_shape(y_pred if task.is_classification else levels[y_pred])
        return call_with_arguments(y_true.astype(int), labels.astype(int))

    return compute_score


def _to_sklearn_shape(values: Array) -> Array:
    """Copy `(outputs, rows)` values to `(rows,)` or `(rows, outputs)`. A custom metric may modify its arguments."""
    return np.array(values[0] if len(values) == 1 else values.T, float)


def _call_scorer(
    scorer: MetricFunction,
    task: Task,
    classes: Array,
    takes_labels: bool,
    y_true: Array,
    y_pred: Array,
    **arguments: UserInput,
) -> float:
    """Call `scorer(estimator, X, y)` with `y_pred` as `X` and an estimator that returns `X` unchanged."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    def predict(_: UserInput, values: Array) -> Array:
        return values

    method_name = "predict_proba" if task.is_classification and not takes_labels else "predict"
    predict.__name__ = method_name
    mixin = ClassifierMixin if task.is_classification else RegressorMixin
    estimator = type("IdentityEstimator", (mixin, BaseEstimator), {method_name: predict})()
    estimator.classes_ = np.sort(classes)
    if method_name == "predict_proba":
        y_pred = np.column_stack([1 - y_pred, y_pred]) if y_pred.ndim == 1 else y_pred
        y_pred = y_pred[:, np.argsort(classes)]
    return scorer(estimator, y_pred, y_true, **arguments)
