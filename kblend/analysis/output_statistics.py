"""The means or class frequencies of a submission, next to those of the OOF predictions or the inputs."""

import numpy as np

from kblend.pipeline.result import BlendResult
from kblend.recipes.schema import BlendModel
from kblend.utils.arrays import Array, find_top_class

INPUT_SAMPLE_SIZE = 20_000
MAX_EXPONENT = 700
"""Keeps the inverse transform from overflowing float64."""


def compute_output_statistics(result: BlendResult) -> dict[str, dict[str, float]]:
    """Return, for "output" and for "OOF" or "inputs", the class frequencies if labels are written, else the means."""
    model, task = result.model, result.model.task
    if task.has_list_predictions:
        return {}
    sources = {"output": result.test_predictions}
    if result.out_of_fold:
        sources["OOF"] = result.out_of_fold.predictions
    elif result.context and result.scored_blender:
        sources["OOF"] = result.context.view.predict(result.scored_blender)
    elif inputs := result.pool.test or result.pool.oof:
        rows = slice(None, None, max(inputs.row_count // INPUT_SAMPLE_SIZE, 1))
        sources["inputs"] = np.concatenate([inputs.take(name, rows) for name in inputs.names], axis=1)
    expects_labels = model.layout and model.layout.expects_labels
    writes_labels = model.decision or model.top_k or task.has_label_predictions or expects_labels
    summarize = (
        _compute_class_frequencies if writes_labels and task.classes and not task.is_multilabel else _compute_means
    )
    return {name: summarize(model, predictions) for name, predictions in sources.items() if predictions is not None}


def _compute_class_frequencies(model: BlendModel, predictions: Array) -> dict[str, float]:
    if model.decision:
        codes = model.decision.predict_codes(predictions)[0]
    elif model.task.is_multiclass:
        codes = find_top_class(predictions)
    else:
        codes = np.rint(predictions[0]).astype(int)
    frequencies = np.bincount(codes, minlength=len(model.task.classes)) / len(codes)
    return dict(zip(model.task.classes, frequencies.tolist()))


def _compute_means(model: BlendModel, predictions: Array) -> dict[str, float]:
    """Return the mean of each output after the decision and the inverse transform. A single output is named "mean"."""
    values = predictions
    if model.decision:
        values = np.array(model.decision.levels)[model.decision.predict_codes(predictions)]
    if model.inverse:
        values = getattr(np, model.inverse)(np.minimum(values, MAX_EXPONENT))
    return dict(zip(model.task.outputs if len(values) > 1 else ["mean"], values.mean(axis=1).tolist()))
