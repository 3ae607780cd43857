"""The commands that fit a blend: avg, climb, stack and auto."""

from dataclasses import replace
from pathlib import Path

from kblend.analysis.audit.enforcement import (
    audit_external_submissions,
    enforce_audit,
    get_tolerated_kinds,
    normalize_for_audit,
)
from kblend.analysis.output_warnings import suggest_features, warn_about_output_format, warn_about_unseen_segments
from kblend.analysis.spikes import compute_spike_bounds
from kblend.api.blend import Blend
from kblend.api.command_decorator import command
from kblend.api.outputs import resolve_output_paths, write_outputs
from kblend.api.pools import resolve_dataset
from kblend.loading import merge_plan_options
from kblend.model_selection.time_folds import find_time_folds
from kblend.pipeline.averaging import resolve_average_options
from kblend.pipeline.baseline import validate_baseline
from kblend.pipeline.blender_factory import validate_options_for_task
from kblend.pipeline.clipping import compute_clip_bounds, log_clipped_counts
from kblend.pipeline.grouping import adapt_options_to_groups
from kblend.pipeline.mixing import mix_external_submissions
from kblend.pipeline.options import AutoOptions, AvgOptions, BlendOptions, ClimbOptions, StackOptions
from kblend.pipeline.run import fit_blend, predict_submission
from kblend.utils.console import Notes
from kblend.utils.threads import limit_blas_threads


def run_blend(options: BlendOptions) -> Blend:
    """Load and audit the inputs, fit and cross-validate the blend, predict, and write the outputs."""
    options = merge_plan_options(options)
    pool = resolve_dataset(options, "sub" if isinstance(options, AvgOptions) else "oof")
    if isinstance(options, AvgOptions):
        options = resolve_average_options(options, pool)
    validate_options_for_task(options, pool.task)
    output_paths, notes = resolve_output_paths(pool, options), Notes(pool.notes)
    if isinstance(options.against, Path):
        validate_baseline(options.against, pool)
    with limit_blas_threads():
        bounds = compute_clip_bounds(pool) if options.clip else None
        if not bounds and (options.time is not None or find_time_folds(pool, options.folds)):
            bounds = compute_spike_bounds(pool)
        if bounds:
            log_clipped_counts(pool, bounds, notes)
            pool = pool.clip_predictions(bounds)
        findings = enforce_audit(normalize_for_audit(pool, options), notes, options.force, get_tolerated_kinds(options))
        result = fit_blend(pool, adapt_options_to_groups(pool, options, notes), notes)
        result = replace(result, model=replace(result.model, clip_bounds=bounds), findings=findings)
        suggest_features(result)
        if options.mix:
            result = mix_external_submissions(result, options.mix)
            audit_external_submissions(result)
        result = predict_submission(result)
        warn_about_output_format(result)
        warn_about_unseen_segments(result)
        blend = write_outputs(result, output_paths)
    if result.context:
        result.context.view.release_features()
    return blend


@command(AvgOptions)
def avg(options: AvgOptions) -> Blend:
    """Average test predictions. No labels are required.

    With `oof` and labels, the average is also scored.

    Returns
    -------
    Blend
        The fitted blend, with its scores, weights and submission.
    """
    return run_blend(options)


@command(ClimbOptions)
def climb(options: ClimbOptions) -> Blend:
    """Fit the weights of an average by hill climbing on the metric.

    Returns
    -------
    Blend
        The fitted blend, with its scores, weights and submission.
    """
    return run_blend(options)


@command(StackOptions)
def stack(options: StackOptions) -> Blend:
    """Fit a meta-model on the OOF predictions, with its penalty chosen by cross-validation.

    Returns
    -------
    Blend
        The fitted blend, with its scores, weights and submission.
    """
    return run_blend(options)


@command(AutoOptions)
def auto(options: AutoOptions) -> Blend:
    """Cross-validate several blending methods on the same folds, and combine the best.

    Returns
    -------
    Blend
        The fitted blend, with its scores, weights and submission.
    """
    return run_blend(options)
