"""Updates to a recipe written by an earlier kblend, so that it keeps its meaning."""

import glob
from dataclasses import replace
from pathlib import Path

from kblend.metrics.names import match_name
from kblend.recipes.schema import Recipe


def migrate_recipe(recipe: Recipe, version: int, recipe_directory: Path) -> Recipe:
    """Return a recipe of format `version`, whose file is in `recipe_directory`, in the current format."""
    if version == 1:
        return _add_input_directory(_rename_metric(recipe), recipe_directory)
    return recipe


def _add_input_directory(recipe: Recipe, recipe_directory: Path) -> Recipe:
    """Version 1 has paths relative to the working directory of the fit, and does not record that directory.

    It is taken to be the first that has a model's file, of the recipe's directory, its ancestors and the working
    directory. The models' digests detect a wrong choice.
    """
    addresses = [
        address
        for model in recipe.provenance.get_plan().models.values()
        for source in model.by_split.values()
        for address in source.files[:1]
    ]
    # An address may continue inside an archive, and may have a wildcard.
    patterns = {glob.escape(address.partition(":")[0]).replace("[*]", "*") for address in addresses}
    candidates = (recipe_directory, *recipe_directory.parents, Path.cwd())
    matches = (base for base in candidates if any(glob.glob(pattern, root_dir=base) for pattern in patterns))
    directory = next(matches, recipe_directory)
    return replace(recipe, provenance=replace(recipe.provenance, directory=str(directory)))


def _rename_metric(recipe: Recipe) -> Recipe:
    """Return the recipe with the current name of the metric that it was fitted on.

    `provenance.metric` records what was computed. In earlier recipes the option `kappa` can mean `qwk`, and
    `accuracy` on a multilabel task can mean `hamming_accuracy`.
    """
    provenance = recipe.provenance
    requested = match_name(provenance.primary_metric_option or "")
    if requested and requested.base_name == "kappa" and provenance.metric == "qwk":
        metric = "qwk"
    elif requested and provenance.metric == "accuracy" and recipe.model.task.is_multilabel:
        metric = "hamming_accuracy"
    else:
        return recipe
    options = provenance.options | {"metric": metric}
    return replace(recipe, provenance=replace(provenance, metric=metric, options=options))
