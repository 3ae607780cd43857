"""Fits and cross-validates a blend, and predicts its submission."""

from dataclasses import replace

import numpy as np

from kblend.blenders.single_model import SingleModelBlender
from kblend.data.dataset import Dataset
from kblend.data.features import Feature
from kblend.loading import get_oof_column
from kblend.model_selection.context_factory import DEFAULT_FOLD_COUNT, build_context, validate_gate_column
from kblend.model_selection.cross_validation import cross_validate, fit_blender
from kblend.model_selection.features import select_features
from kblend.model_selection.protocol import FittedBlender
from kblend.model_selection.scoring import compute_cv_score
from kblend.pipeline.averaging import build_unscored_average, get_requested_top_k
from kblend.pipeline.blender_factory import build_blender
from kblend.pipeline.leaderboard_weights import fit_leaderboard_weights
from kblend.pipeline.options import AveragingWeights, AvgOptions, BlendOptions, FeatureOptions
from kblend.pipeline.prediction import (
    build_list_submission_columns,
    build_submission_columns,
    predict_test_lists,
    predict_test_rows,
)
from kblend.pipeline.result import BlendResult
from kblend.pipeline.wrappers import wrap_blender
from kblend.recipes.schema import BlendModel, Provenance, Recipe
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError
from kblend.utils.options import serialize_option_value

ROLLING_FOLD_COUNT = 20
"""With `--window` or `--half-life` the weights are refitted often, and the validation must do the same."""


def fit_blend(pool: Dataset, options: BlendOptions, notes: Notes) -> BlendResult:
    """Fit the blend that `options` specify, and cross-validate it if there are labels. Test rows are not predicted."""
    if isinstance(options, AvgOptions) and options.lb is not None:
        return _fit_on_leaderboard_scores(pool, options, notes)
    if isinstance(options, AvgOptions) and pool.y_true is None:
        model = _build_model(pool, build_unscored_average(pool, options), get_requested_top_k(options, pool))
        return BlendResult(pool=pool, options=options, notes=notes, model=model, provenance=_build_provenance(options))
    return _fit_on_labels(pool, options, notes)


def predict_submission(result: BlendResult) -> BlendResult:
    """Return `result` with its test predictions and submission columns, or unchanged if there are no test rows."""
    if not result.pool.template:
        return result
    if result.pool.task.has_list_predictions:
        lists = predict_test_lists(result.model.fitted_blender, result.pool)
        model = replace(result.model, layout=result.pool.template.layout)
        columns = build_list_submission_columns(Recipe(model, result.provenance), lists, result.pool.template)
        return replace(result, model=model, submission_columns=columns)
    predictions = predict_test_rows(result.model.fitted_blender, result.pool)
    template = replace(result.pool.template, layout=result.pool.template.layout.fit_label_threshold(predictions))
    model = replace(result.model, layout=template.layout)
    columns = build_submission_columns(Recipe(model, result.provenance), predictions, template)
    return replace(result, model=model, test_predictions=predictions, submission_columns=columns)


def _fit_on_labels(pool: Dataset, options: BlendOptions, notes: Notes) -> BlendResult:
    """Cross-validate the blender and the best single model on the same folds, and fit the blender on all rows."""
    _validate_gating_columns(pool, options)
    fold_count = ROLLING_FOLD_COUNT if options.has_recency_weighting else DEFAULT_FOLD_COUNT
    features = resolve_features(pool, options, notes)
    context = build_context(pool, options, notes, options.gating_columns, fold_count, features)
    view, metric, cv_splits = context.view, context.metric, context.cv_splits
    if context.other_metrics and not cv_splits:
        raise UsageError(
            "Additional --metric values are scored out of fold, so they cannot be combined with --folds 0.",
            "validation_required",
        )

    blender = wrap_blender(build_blender(options, context), options, context)
    out_of_fold = cross_validate(cv_splits, blender) if cv_splits else None
    final_fit = fit_blender(view, blender)
    view.release_features()
    single_out_of_fold = cross_validate(cv_splits, SingleModelBlender()) if cv_splits else None
    # `fit_score` has the rows and the averaging of `cv_score`, so that their difference is the optimism alone.
    scored_view = out_of_fold.view if out_of_fold else view
    fit_score = compute_cv_score(scored_view, final_fit.apply_decision(scored_view.predict(final_fit.blender)))
    if not np.isfinite(fit_score):
        raise DataError(
            f"The {metric.name} of the blend is {fit_score}. Check that the labels vary, and run `kblend check` on the"
            " files.",
            "not_finite",
        )

    provenance = replace(
        _build_provenance(options),
        seed=options.seed,
        metric=metric.name,
        cv_score=out_of_fold.score if out_of_fold else None,
        fit_score=fit_score,
        single_cv_score=single_out_of_fold.score if single_out_of_fold else None,
        fold_fingerprint=context.compute_fold_fingerprint() if out_of_fold else None,
    )
    return BlendResult(
        pool=context.pool,
        options=options,
        notes=notes,
        model=replace(_build_model(context.pool, final_fit.blender, metric.depth), decision=final_fit.decision),
        provenance=provenance,
        context=context,
        blender=blender,
        scored_blender=final_fit.blender,
        out_of_fold=out_of_fold,
        single_out_of_fold=single_out_of_fold,
    )


def _fit_on_leaderboard_scores(pool: Dataset, options: AvgOptions, notes: Notes) -> BlendResult:
    estimate = fit_leaderboard_weights(pool, options, notes)
    weights = dict.fromkeys(pool.models, 0.0) | estimate.weights
    weighted_options = options.replace_parsed(weights=AveragingWeights(by_name=tuple(weights.items())))
    return BlendResult(
        pool=pool,
        options=options,
        notes=notes,
        model=_build_model(pool, build_unscored_average(pool, weighted_options), get_requested_top_k(options, pool)),
        provenance=replace(_build_provenance(options), metric=estimate.metric, expected_score=estimate.expected_score),
        leaderboard_scores=estimate.scores,
    )


def _validate_gating_columns(pool: Dataset, options: BlendOptions) -> None:
    """Check before fitting that both splits have each `--by` and `--gate` column, and that no gate value is missing."""
    for name, is_numeric in options.gating_columns.items():
        columns = [get_oof_column(pool, name, "--by or --gate")]
        if pool.test:
            columns.append(pool.get_test_column(name))
        if is_numeric:
            for column in columns:
                validate_gate_column(column)


def resolve_features(pool: Dataset, options: BlendOptions, notes: Notes) -> tuple[Feature, ...]:
    """Return the features that `--features` selects."""
    if not isinstance(options, FeatureOptions) or not options.features:
        return ()
    column_options = (options.time, options.row_weights, options.event, options.folds)
    reserved_names = [name for name in column_options if isinstance(name, str)]
    features = select_features(pool, options.features, reserved_names, notes)
    # A column is either numeric or categorical throughout a run, and `--by` or `--gate` decides which.
    return tuple(
        feature for feature in features if options.gating_columns.get(feature.name) in (None, feature.labels is None)
    )


def _build_model(pool: Dataset, fitted_blender: FittedBlender, top_k: int) -> BlendModel:
    layout = pool.template.layout if pool.template else None
    return BlendModel(fitted_blender=fitted_blender, top_k=top_k, inverse=pool.inverse, task=pool.task, layout=layout)


def _build_provenance(options: BlendOptions) -> Provenance:
    values = dict(options.explicit)
    if options.pool is not None and not isinstance(options.pool, Dataset):
        values["files"] = serialize_option_value(options.pool)
    return Provenance(command=options.command, options=dict(sorted(values.items())))
