"""`apply`: predict with a saved blend."""

from dataclasses import replace
from pathlib import Path

from kblend.analysis.audit.enforcement import TOLERATED_KINDS_BY_METHOD, enforce_audit
from kblend.analysis.audit.recipe_checks import check_against_recipe
from kblend.analysis.output_warnings import warn_about_unseen_segments
from kblend.api.blend import Blend, resolve_recipe
from kblend.api.command_decorator import command
from kblend.api.outputs import resolve_output_paths, write_outputs
from kblend.blenders.experts import get_gate_columns
from kblend.data.options import InputOptions
from kblend.data.plan import TABLE_ROLES
from kblend.io.formats import get_recipe_path
from kblend.loading import Diagnostics
from kblend.model_selection.context_factory import validate_gate_column
from kblend.pipeline.options import ApplyOptions
from kblend.pipeline.prediction import (
    build_list_submission_columns,
    build_submission_columns,
    predict_test_lists,
    predict_test_rows,
)
from kblend.pipeline.recipe_builder import compute_model_digest
from kblend.pipeline.replay import load_recipe_dataset, restore_output_rows
from kblend.pipeline.result import BlendResult
from kblend.recipes.schema import ModelStatistics, Recipe
from kblend.recipes.serialization import build_invalid_recipe_error
from kblend.utils.errors import UsageError, format_list
from kblend.utils.options import is_path

_INVALID_RECIPE_ERRORS = (
    ValueError,
    IndexError,
    KeyError,
    TypeError,
    AssertionError,
    ZeroDivisionError,
    EOFError,
    OSError,
)


def run_apply(options: ApplyOptions) -> Blend:
    """Load the test predictions as the recipe specifies, audit them, predict, and write the outputs."""
    if options.sub is None and options.plan is None:
        raise UsageError("apply requires test predictions. Pass --sub or --plan.", "missing_option")
    saved_recipe, diagnostics = resolve_recipe(options.recipe), Diagnostics()
    recipe, notes = saved_recipe.drop_models(list(options.drop)), diagnostics.notes
    input_options = options.convert_to(InputOptions)
    if not options.id:
        input_options = input_options.replace_explicit(id=recipe.provenance.options.get("id"))
    pool = load_recipe_dataset(
        recipe,
        recipe.model.fitted_blender.get_required_models() or set(list(recipe.provenance.model_statistics)[:1]),
        options.sub,
        "sub",
        input_options,
        diagnostics,
    )
    plan = recipe.provenance.get_plan()
    sources = [getattr(plan, role) for role in TABLE_ROLES]
    sources += [origin for model in recipe.provenance.model_statistics.values() for origin in (model.oof, model.sub)]
    training_paths = [
        Path(recipe.provenance.resolve_path(file)) for source in sources if source for file in source.files
    ]
    pool = replace(
        pool.clip_predictions(recipe.model.clip_bounds) if recipe.model.clip_bounds else pool,
        input_paths=(*pool.input_paths, *training_paths),
    )
    for name in get_gate_columns(recipe.model.fitted_blender):
        validate_gate_column(pool.get_test_column(name))
    assert pool.test and pool.template
    path = Path(options.recipe) if is_path(options.recipe) else None
    files = resolve_output_paths(replace(pool, input_paths=(*pool.input_paths, *([path] if path else []))), options)
    if path and options.drop and "output" in files and get_recipe_path(files["output"]).resolve() == path.resolve():
        raise UsageError(
            f"The output's recipe would overwrite {path}, losing the dropped model. Pass another --output.", "overwrite"
        )
    has_same_predictions = all(
        recipe.provenance.model_statistics.get(name, ModelStatistics()).sha256.get("sub")
        == compute_model_digest(pool.test, name, pool.item_encoder)
        for name in pool.models
    )
    findings = (
        []
        if has_same_predictions
        else enforce_audit(
            pool, notes, options.force, _get_tolerated_kinds(recipe), check_against_recipe(recipe, pool.test), "--drop"
        )
    )
    if recipe is not saved_recipe:
        notes.log_warning(
            f"Dropped {format_list(options.drop)}, and redistributed the weight among the other models. "
            "The saved scores, pins and caps no longer apply."
        )
    try:
        pool.test.is_full_split = (
            pool.rows == recipe.provenance.row_counts.get("sub")
            or recipe.model.fitted_blender.requires_reference_quantiles()
        )
        template, order = (
            restore_output_rows(recipe, pool, pool.template, has_same_predictions, diagnostics)
            if options.sample is None
            else (pool.template, slice(None))
        )
        if recipe.model.task.has_list_predictions:
            predictions, lists = None, predict_test_lists(recipe.model.fitted_blender, pool)
            columns = build_list_submission_columns(recipe, lists.take_rows(order), template)
        else:
            predictions = predict_test_rows(recipe.model.fitted_blender, pool)[:, order]
            if len(predictions) != len(recipe.model.task.outputs):
                raise ValueError(
                    f"its blender returns {len(predictions)} outputs, expected {len(recipe.model.task.outputs)}"
                )
            columns = build_submission_columns(recipe, predictions, template)
    except _INVALID_RECIPE_ERRORS as error:
        raise build_invalid_recipe_error(path or "The recipe", error) from error
    apply_options = dict(sorted({**options.explicit, **({"recipe": str(path)} if path else {})}.items()))
    provenance = replace(
        recipe.provenance,
        command="apply",
        options={**recipe.provenance.options, "applied": apply_options, "fitted_by": recipe.provenance.fitted_by},
        output=None,
    )
    result = BlendResult(
        pool=pool,
        options=options,
        notes=notes,
        findings=findings,
        model=recipe.model,
        provenance=provenance,
        leaderboard=replace(recipe.leaderboard, score=None),
        test_predictions=predictions,
        submission_columns=columns,
    )
    warn_about_unseen_segments(result)
    return write_outputs(result, files)


def _get_tolerated_kinds(recipe: Recipe) -> tuple[str, ...]:
    method_kinds = TOLERATED_KINDS_BY_METHOD.get(
        "rank" if recipe.model.fitted_blender.has_rank_output() else recipe.provenance.options.get("method", ""), ()
    )
    return method_kinds if recipe.provenance.fitted_by == "avg" else (*method_kinds, "scale", "inverted")


@command(ApplyOptions)
def apply(options: ApplyOptions) -> Blend:
    """Apply a saved blend to test predictions.

    Only the test predictions of the models that the blend uses are required; OOF predictions and labels are not.

    Returns
    -------
    Blend
        The saved blend, with the new predictions as its `submission`.
    """
    return run_apply(options)
