"""Checks on a decoded recipe that its types alone do not ensure."""

from kblend.recipes.schema import Recipe
from kblend.utils.errors import DataError


def validate_recipe(recipe: Recipe) -> None:
    """Raise `DataError`, naming the JSON key, if an entry that prediction depends on is incomplete."""
    task, layout, decision = recipe.model.task, recipe.model.layout, recipe.model.decision
    is_incomplete_by_key = {
        "task.classes": task.has_classes and len(task.classes) < 2,
        "task.outputs": not task.outputs,
        "layout.outputs": layout and not (layout.outputs and set(layout.outputs) <= set(layout.header)),
        "models": not recipe.provenance.model_statistics,
        "decision.cuts": decision and decision.thresholds is None and decision.multipliers is None,
    }
    for name, statistics in recipe.provenance.model_statistics.items():
        shapes = {len(row) for row in statistics.min_median_max or ()}
        is_incomplete_by_key[f"models.{name}.usual"] = (
            bool(shapes)
            and (shapes != {len(task.outputs)} or len(statistics.min_median_max or ()) != 3)
            and not task.has_list_predictions
        )
        is_incomplete_by_key[f"models.{name}.quantiles"] = len({len(row) for row in statistics.quantiles or ()}) > 1
    for key, is_incomplete in is_incomplete_by_key.items():
        if is_incomplete:
            raise DataError(f"recipe.{key} is missing or incomplete", "invalid_recipe")
    try:
        recipe.model.fitted_blender.get_required_models()
    except KeyError as error:
        raise DataError(f"recipe.rule is missing {error}", "invalid_recipe") from error
