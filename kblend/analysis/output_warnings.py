"""Warnings and suggestions about a finished blend. They are logged to the result's notes."""

import numpy as np

from kblend.blenders.experts import find_experts
from kblend.io.vocabulary import split_tokens
from kblend.pipeline.options import FeatureOptions
from kblend.pipeline.result import BlendResult

LOG_TOKENS = {"log", "log1p", "ln"}


def warn_about_unseen_segments(result: BlendResult) -> None:
    """Warn if the fraction of rows that have an expert is less than half as large in the test split as in the OOF."""
    pool, experts = result.pool, find_experts(result.model.fitted_blender)
    if not (experts and experts.column and pool.test):
        return
    codes, labels = pool.get_test_column(experts.column).encode_categories()
    oof_coverage = sum(expert.row_count for expert in experts.experts) / pool.rows if pool.oof else 1
    test_coverage = np.mean(experts.get_expert_indices(labels)[codes] >= 0)
    if test_coverage < oof_coverage / 2:
        result.notes.log_warning(
            f"Only {test_coverage:.0%} of the test rows are in a segment of {experts.column!r} that has an expert."
            " The other rows use the global blend, so expect a worse score than cv_score."
        )


def warn_about_output_format(result: BlendResult) -> None:
    """Warn if the submission may have the wrong value type (labels or probabilities) or the wrong units."""
    model, task, notes, template = result.model, result.model.task, result.notes, result.pool.template
    if model.decision or model.top_k or task.has_list_predictions or not template or template.layout.depth:
        return
    if template.layout.expects_labels and result.context:
        labels = "the labels with probability above 0.5" if template.layout.cell_format else "its most probable class"
        notes.log_warning(
            f"The output format requires labels, so each row gets {labels}, but the reported scores are those of the"
            " probabilities. Pass a label --metric, such as accuracy, to fit the decision; or, to write probabilities,"
            " pass a submission that contains them as --sample."
        )
    elif template.has_mixed_labels and result.context and "metric" not in result.options.explicit:
        notes.log_warning(
            "The sample submission contains labels, but the output contains probabilities. To write labels, pass a"
            " --metric such as f1."
        )
    has_log_target = not LOG_TOKENS.isdisjoint(split_tokens(task.target))
    has_log_output = not LOG_TOKENS.isdisjoint(split_tokens(" ".join(template.layout.outputs)))
    if has_log_target and not (has_log_output or model.inverse or task.is_classification):
        notes.log_warning(f"The output is in the units of {task.target!r}. If those are logarithms, pass --inverse.")
    is_normalized = model.fitted_blender.has_rank_output() or result.provenance.options.get("method") == "minmax"
    if is_normalized and not task.is_classification:
        notes.log_warning(
            "The output is normalized to [0, 1], not in the files' units. It is valid only for a rank-based metric."
        )


def suggest_features(result: BlendResult) -> None:
    """Suggest `--features` if the command supports it and the training and test tables are available."""
    pool, options = result.pool, result.options
    if not isinstance(options, FeatureOptions) or options.features:
        return
    if not (pool.test and pool.task.has_numeric_predictions):
        return
    test_paths = [
        path.with_name("test" + path.name[len("train") :])
        for path in pool.input_paths
        if path.name.lower().startswith("train.")
    ]
    if pool.plan.test or any(path.is_file() for path in test_paths):
        result.notes.log_info(
            "The training and test tables are available: --features all lets the blend use their columns."
        )
