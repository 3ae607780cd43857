import ast
from pathlib import Path

import numpy as np
import pytest

import kblend
from kblend.data.task import Task
from kblend.data.task_traits import TASK_TRAITS

KINDS_BY_CAPABILITY = {
    "is_binary": "binary",
    "is_multilabel": "multilabel",
    "is_single_label": "binary multiclass",
    "is_regression": "regression multitarget",
    "is_single_target_regression": "regression",
    "is_scalar": "binary regression",
    "is_multioutput": "multilabel multitarget",
    "is_distributional": "quantiles cdf spread",
    "has_binary_outputs": "binary multilabel",
    "has_classes": "binary multiclass multilabel labels",
    "has_coupled_outputs": "multiclass quantiles",
    "has_distribution_rows": "multiclass cdf",
    "has_point_predictions": "binary multiclass multilabel regression multitarget",
    "has_numeric_predictions": "binary multiclass multilabel regression multitarget quantiles cdf spread",
}


@pytest.mark.parametrize("capability", KINDS_BY_CAPABILITY)
def test_capability_applies_to_the_expected_kinds(capability):
    kinds = [kind for kind in TASK_TRAITS if getattr(Task(kind, ("y",)), capability)]
    assert kinds == KINDS_BY_CAPABILITY[capability].split()


def test_binary_outputs_round_trip_through_class_probabilities():
    task = Task.from_binary_targets(("y",))
    probabilities = task.to_class_probabilities(np.array([[0.25, 1.0]]))
    assert probabilities.tolist() == [[0.75, 0.0], [0.25, 1.0]]
    assert task.from_class_probabilities(probabilities).tolist() == [[0.25, 1.0]]


@pytest.mark.parametrize(("kind", "expected"), [("cdf", [[1.25]]), ("spread", [[0.25]])])
def test_distributions_reduce_to_one_regression_output(kind, expected):
    task = Task(kind, ("a", "b"))
    assert task.to_point_predictions(np.array([[0.25], [0.5]])).tolist() == expected
    assert task.to_point_task() == Task("regression", ("a",))


def test_task_kinds_are_compared_only_in_the_task_module():
    package = Path(kblend.__file__).parent
    # The loader infers the kind, and so has to name it.
    paths = [path for path in package.rglob("*.py") if path.name != "task.py" and "loading" not in path.parts]
    comparisons = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Compare) and ast.unparse(node.left).endswith("task.kind")
    ]
    assert comparisons == []
