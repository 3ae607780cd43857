"""`load` and the public `Pool` class."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, override

from kblend.analysis.distributions import summarize_pool
from kblend.api.command_decorator import command
from kblend.api.corr import run_corr
from kblend.api.errors import translate_errors
from kblend.api.options import CorrOptions, LoadOptions, ScoreOptions
from kblend.api.pool_editing import add_model, build_prediction_frame
from kblend.api.pool_plots import (
    POOL_PLOT_KINDS,
    plot_correlation,
    plot_distributions,
    plot_diversity,
    plot_reliability,
    save_plot,
)
from kblend.api.score import run_score
from kblend.data.dataset import Dataset
from kblend.display import Renderable, results
from kblend.display.elements import Element
from kblend.loading import Diagnostics, load_dataset
from kblend.pipeline.options import HasRecipe
from kblend.utils.codec import JsonObject, to_json_object
from kblend.utils.errors import UsageError, build_choice_error, require_choice
from kblend.utils.options import DataInput, PathName, UserInput
from kblend.utils.parsers import parse_strings

if TYPE_CHECKING:
    import pandas as pd

    from kblend.display.plots import Plot


class Pool(Renderable, Dataset):
    """The aligned predictions of several models and their target, as returned by `kblend.load`.

    A pool shares the memory of the arrays passed to `load`, and never writes to them.

    Attributes
    ----------
    models : tuple of str
        The model names.
    rows : int
        The number of rows.
    notes : list of str
        The messages logged while loading.
    """

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "Pool":
        """Wrap an internal dataset without copying it."""
        return cls(**vars(dataset))

    def __contains__(self, name: object) -> bool:
        return name in self.models

    @translate_errors
    def __getitem__(self, names: str | Iterable[str]) -> "Pool":
        """Return a new pool of the models with exactly these names."""
        if not (selected_names := list(dict.fromkeys(parse_strings(names)))):
            raise UsageError("A pool needs at least one model, but no name was passed.", "invalid_value")
        if unknown_names := [name for name in selected_names if name not in self.models]:
            raise build_choice_error("model", unknown_names[0], self.models)
        return replace(self.select_models(selected_names), input_order=tuple(selected_names))

    @translate_errors
    def add(
        self, name: str, oof: DataInput | HasRecipe | None = None, sub: DataInput | HasRecipe | None = None
    ) -> "Pool":
        """Return a new pool with one more model. This pool is unchanged.

        Parameters
        ----------
        name : str
            The new model's name.
        oof, sub : str or path-like or array-like or DataFrame or Blend, optional
            Its predictions for each split that the pool has. A blend supplies both.

        Returns
        -------
        Pool
            The pool's models and the new one, on the OOF rows that all of them predict.
        """
        return Pool.from_dataset(add_model(self, name, oof, sub))

    @translate_errors
    def to_frame(self, split: Literal["oof", "sub"] = "oof") -> "pd.DataFrame":
        """Return a copy of the aligned predictions.

        Parameters
        ----------
        split : {"oof", "sub"}, default="oof"
            The OOF or the test predictions.

        Returns
        -------
        pandas.DataFrame
            A column for each model, or each (model, output), indexed by id, in input order. Dropped rows are NaN.
        """
        require_choice("split", split, ("oof", "sub"))
        return build_prediction_frame(self, split)

    def data(self) -> JsonObject:
        """Summarize the pool.

        Returns
        -------
        dict
            The values that the pool's repr shows.
        """
        return to_json_object(summarize_pool(self))

    @translate_errors
    def plot(self, kind: str = "correlation", file: PathName | None = None, **options: UserInput) -> "Plot":
        """Plot the models.

        Parameters
        ----------
        kind : {"correlation", "diversity", "reliability", "distributions"}, default="correlation"
            The kind of plot.
        file : str or path-like, optional
            Also write the plot to this `.png`, `.svg` or `.pdf` file.
        **options
            Keywords of `kblend.corr` for "correlation", or of `kblend.score` for "diversity" and "reliability".

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        require_choice("plot kind", kind, POOL_PLOT_KINDS)
        if kind == "correlation":
            return save_plot(plot_correlation(run_corr(CorrOptions(self, **options))), file, self)
        if kind == "distributions":
            return save_plot(plot_distributions(self), file, self)
        score_table, _ = run_score(ScoreOptions(self, **options))
        if kind == "diversity":
            return save_plot(plot_diversity(self, score_table.models, score_table.metric), file, self)
        return save_plot(plot_reliability(self, list(score_table.models)), file, self)

    @override
    def _build_elements(self) -> list[Element]:
        return results.describe_pool(summarize_pool(self))


@command(LoadOptions)
def load(options: LoadOptions) -> Pool:
    """Read the models' predictions, pair the OOF and test files, and align their rows.

    `oof` and `sub` also accept a list of paths, a dict from model names to arrays, Series, DataFrames or paths, or one
    table with a column for each model.

    Returns
    -------
    Pool
        The aligned predictions, which the other functions accept in place of the input options.
    """
    return Pool.from_dataset(load_dataset(options, Diagnostics(), requires_target=not hasattr(options.oof, "columns")))
