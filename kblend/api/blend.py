"""The public `Blend` class."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from kblend.analysis.contributions import Contributions, compute_contributions
from kblend.analysis.history import merge_leaderboard_history
from kblend.analysis.out_of_fold import (
    Gain,
    compute_gain,
    compute_method_scores,
    compute_segment_gains,
    get_weights_by_fold,
)
from kblend.analysis.refits import compare_with_baseline, compute_stability
from kblend.analysis.residuals import find_residual_signals
from kblend.analysis.summary import BlendSummary, OptionalAnalyses, build_blend_summary
from kblend.api.blend_plots import plot_blend
from kblend.api.errors import translate_errors
from kblend.api.load import Pool
from kblend.api.pool_editing import build_id_index
from kblend.api.pool_plots import save_plot
from kblend.api.report import REPORT_FORMATS, build_report_page
from kblend.data.cell_format import CellFormat
from kblend.data.items import join_items
from kblend.display import Renderable, blend_summary
from kblend.display.elements import Element
from kblend.io.formats import get_recipe_path
from kblend.io.table_writer import serialize_table
from kblend.io.write import TABLE_FORMATS, require_writable, write_files
from kblend.pipeline.held_out import build_held_out, get_held_out_path, serialize_held_out
from kblend.pipeline.oof_export import build_oof_files
from kblend.pipeline.options import FamilyInput, parse_baseline, parse_families
from kblend.pipeline.recipe_builder import build_recipe
from kblend.pipeline.result import BlendResult
from kblend.recipes.predictor import Predictor
from kblend.recipes.schema import Recipe
from kblend.recipes.serialization import read_recipe, save_recipe, serialize_recipe
from kblend.utils.arrays import Array
from kblend.utils.codec import JsonObject, to_json_object, to_json_value
from kblend.utils.errors import UsageError
from kblend.utils.options import ColumnInput, PathName, UserInput
from kblend.utils.parsers import parse_path

if TYPE_CHECKING:
    import pandas as pd

    from kblend.display.plots import Plot


@dataclass(frozen=True, eq=False, repr=False)
class Blend(Renderable):
    """A fitted blend, as returned by `avg`, `climb`, `stack`, `auto` and `apply`.

    Attributes
    ----------
    cv_score, fit_score, single_cv_score : float or None
        The blend's cross-validated and training scores, and the best single model's cross-validated score.
    weights : pandas.Series or None
        The weight of each model.
    submission : pandas.DataFrame or None
        The blended test predictions.
    oof : pandas.Series or pandas.DataFrame or None
        The blend's out-of-fold predictions.
    """

    result: BlendResult
    analyses: OptionalAnalyses
    output_paths: Mapping[str, Path]

    @property
    def pool(self) -> Pool:
        """The models that were blended."""
        return Pool.from_dataset(self.result.pool)

    @property
    def notes(self) -> list[str]:
        """The messages logged while loading and fitting."""
        return self.result.notes

    @property
    def metric(self) -> str | None:
        """The name of the optimized metric."""
        return self.result.provenance.metric

    @property
    def cv_score(self) -> float | None:
        """The cross-validated score. All tuning and selection are repeated within each fold."""
        return self.result.provenance.cv_score

    @property
    def fit_score(self) -> float | None:
        """The score on the training rows."""
        return self.result.provenance.fit_score

    @property
    def single_cv_score(self) -> float | None:
        """The cross-validated score of the best single model, selected within the same folds."""
        return self.result.provenance.single_cv_score

    @property
    def expected_score(self) -> float | None:
        """The blend's score as implied by the leaderboard scores, with `lb` and a squared-error metric."""
        return self.result.provenance.expected_score

    @cached_property
    def _gain(self) -> Gain | None:
        if not self.result.out_of_fold:
            return None
        _, out_of_fold, single_out_of_fold = self.result.get_validation("The gain")
        return compute_gain(out_of_fold, single_out_of_fold)

    @property
    def gain(self) -> JsonObject | None:
        """The cross-validated gain over the best single model, with its paired standard error and the folds won."""
        return to_json_object(self._gain) if self._gain else None

    @property
    def weights(self) -> "pd.Series | None":
        """The weights, indexed by model name. None for a custom estimator."""
        import pandas as pd

        weights = self.result.weights
        return None if weights is None else pd.Series(weights, name="weight").rename_axis("model")

    @cached_property
    def submission(self) -> "pd.DataFrame | None":
        """The id columns, if any, followed by the predictions. None without test predictions."""
        import pandas as pd

        columns = self.result.submission_columns
        return None if columns is None else pd.DataFrame({column.name: column.to_typed_array() for column in columns})

    @property
    def oof(self) -> "pd.Series | pd.DataFrame | None":
        """The out-of-fold predictions before thresholding, indexed by id, in input order.

        Rows that are in no validation split are NaN. None without validation.
        """
        import pandas as pd

        out_of_fold, pool = self.result.out_of_fold, self.result.pool
        if not out_of_fold or not pool.oof_rows:
            return None
        index = build_id_index(pool.oof_rows)
        values = pool.oof_rows.restore_row_order(out_of_fold.predictions, out_of_fold.view.row_indices)
        if pool.item_encoder:
            cells = join_items(CellFormat(), pool.item_encoder.item_texts, np.nan_to_num(values, nan=-1))
            return pd.Series(cells.to_pylist(), index, name="blend")
        if len(pool.task.outputs) == 1:
            return pd.Series(values[0], index, name="blend")
        return pd.DataFrame(values.T, index, list(pool.task.outputs))

    @cached_property
    def recipe(self) -> Recipe:
        """The serializable form of the blend, which `save` writes."""
        return build_recipe(self.result)

    @cached_property
    def predictor(self) -> Predictor:
        """The object that `load_recipe` would return, with `scores`, `models` and `fallbacks`."""
        return Predictor(self.recipe)

    @cached_property
    def summary(self) -> BlendSummary:
        """The values that `data` returns and that the report shows."""
        return build_blend_summary(self.result, self._gain, self.analyses, self.output_paths)

    @translate_errors
    def predict(self, x: UserInput) -> Array:
        """Blend new predictions.

        Parameters
        ----------
        x : dict or DataFrame or 2-D array
            The models' predictions by model name, or in the order of `predictor.models`.

        Returns
        -------
        numpy.ndarray
            The submission's values, after any threshold and inverse transform.
        """
        return self.predictor.predict(x)

    def data(self) -> JsonObject:
        """Return the object that `--json` prints.

        Returns
        -------
        dict
            The scores, weights and requested analyses, as JSON-compatible values.
        """
        return to_json_value(to_json_object(self.summary))

    @translate_errors
    def write(self, path: PathName) -> Path:
        """Write the submission. An input file is never overwritten.

        Parameters
        ----------
        path : str or path-like
            A `.csv`, `.csv.gz`, `.tsv` or `.parquet` file.

        Returns
        -------
        pathlib.Path
            The written file.
        """
        path = parse_path(path, "path")
        write_files(self.build_submission_files(path, with_recipe=False))
        return path

    @translate_errors
    def save(self, path: PathName) -> Path:
        """Write the recipe, for `apply`, `monitor` and `load_recipe`.

        Parameters
        ----------
        path : str or path-like
            A `.json` file.

        Returns
        -------
        pathlib.Path
            The written file.
        """
        path = parse_path(path, "path")
        save_recipe(self.recipe, path, self.result.pool.input_paths)
        return path

    @translate_errors
    def save_oof(self, path: PathName, test: PathName | None = None) -> list[Path]:
        """Write the blend's OOF and test predictions, as a model for the next stacking level.

        Parameters
        ----------
        path : str or path-like
            The file for the OOF predictions.
        test : str or path-like, optional
            The file for the test predictions. Default: `path` with "oof" replaced by "sub".

        Returns
        -------
        list of pathlib.Path
            The written files.
        """
        contents = build_oof_files(self.result, parse_path(path, "path"), parse_path(test, "test") if test else None)
        write_files(contents)
        return list(contents)[:2]  # Without the digest file.

    @translate_errors
    def report(self, path: PathName) -> Path:
        """Write a self-contained HTML report.

        Parameters
        ----------
        path : str or path-like
            An `.html` file.

        Returns
        -------
        pathlib.Path
            The written file.
        """
        path = parse_path(path, "path")
        require_writable(path, self.result.pool.input_paths, REPORT_FORMATS)
        write_files({path: build_report_page(self.result, self.summary)})
        return path

    @translate_errors
    def plot(self, kind: str | None = None, file: PathName | None = None) -> "Plot":
        """Plot the blend.

        Parameters
        ----------
        kind : str, optional
            "weights", "path", "time", "pruning", "roc", "threshold", "confusion", or a kind of `Pool.plot`.
            Default: the most informative one.
        file : str or path-like, optional
            Also write the plot to this `.png`, `.svg` or `.pdf` file.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        return save_plot(plot_blend(self.result, self.summary, kind), file, self.result.pool)

    @translate_errors
    def contributions(self, family: FamilyInput = None) -> "pd.DataFrame":
        """Refit the blend without each model.

        Parameters
        ----------
        family : dict or str or list, optional
            Name patterns by family, as in `{"lgb": "lgb_*"}`. Default: those of the fit. The other models are grouped
            if they are near-duplicates.

        Returns
        -------
        pandas.DataFrame
            For each model, the change in cross-validated score, or the reason why the model is unused.
        """
        return _build_frame(self._compute_contributions(family).models)

    @translate_errors
    def families(self, family: FamilyInput = None) -> "pd.DataFrame":
        """Refit the blend without each family of models.

        Parameters
        ----------
        family : dict or str or list, optional
            Name patterns by family, as in `{"lgb": "lgb_*"}`. Default: those of the fit. The other models are grouped
            if they are near-duplicates.

        Returns
        -------
        pandas.DataFrame
            For each family, the change in cross-validated score and, for seeds, the expected gain from more of them.
        """
        return _build_frame(self._compute_contributions(family).families)

    def _compute_contributions(self, family: FamilyInput) -> Contributions:
        if family is None and self.analyses.contributions:
            return Contributions(self.analyses.contributions, self.analyses.families or [])
        return compute_contributions(self.result, parse_families(family, "family"))

    @translate_errors
    def residuals(self) -> "pd.DataFrame":
        """Test which feature columns, and pairs of them, still predict the blend's out-of-fold error.

        Returns
        -------
        pandas.DataFrame
            `columns`, `z_score`, `p_value`, `significant` and `correlation`, strongest first.
        """
        import pandas as pd

        return pd.DataFrame(map(to_json_object, self.analyses.residuals or find_residual_signals(self.result)))

    @translate_errors
    def breakdown(self, by: ColumnInput) -> "pd.DataFrame":
        """Score the blend and the best single model by segment.

        Parameters
        ----------
        by : str or path-like or array-like
            The name of the column that defines the segments, or its values.

        Returns
        -------
        pandas.DataFrame
            The cross-validated scores in each segment.
        """
        return _build_frame(compute_segment_gains(self.result, by))

    @translate_errors
    def stability(self) -> "pd.DataFrame":
        """Refit the blend with other seeds.

        Returns
        -------
        pandas.DataFrame
            The variation of the score and the weights across folds and seeds.
        """
        return _build_frame(compute_stability(self.result))

    @translate_errors
    def methods(self) -> "pd.DataFrame":
        """List the methods that `auto` evaluated.

        Returns
        -------
        pandas.DataFrame
            Each method's cross-validated score, gain and weight, best first.
        """
        return _build_frame(self.summary.methods or compute_method_scores(self.result))

    @translate_errors
    def weights_by_fold(self) -> "pd.DataFrame":
        """List the weights fitted in each cross-validation split.

        Returns
        -------
        pandas.DataFrame
            One row per split. With `time`, the rows are in time order.
        """
        return _build_frame(get_weights_by_fold(self.result))

    @translate_errors
    def against(self, recipe: "PathName | Blend") -> JsonObject:
        """Compare the blend with a saved one, on their held-out predictions.

        Parameters
        ----------
        recipe : str, path-like or Blend
            A recipe file, an output file with its recipe beside it, or another blend.

        Returns
        -------
        dict
            The paired gain, and the difference between the two submissions.
        """
        return to_json_object(compare_with_baseline(self.result, parse_baseline(recipe, "recipe")))

    def build_submission_files(self, path: Path, with_recipe: bool) -> dict[Path, bytes]:
        """Return the contents of the submission file `path` and, if `with_recipe`, of its companion files."""
        columns, template = self.result.submission_columns, self.result.pool.template
        if columns is None:
            raise UsageError("Cannot write a submission without test predictions. Pass --sub.", "missing_option")
        require_writable(path, self.result.pool.input_paths, TABLE_FORMATS)
        has_header = not (template and template.layout.is_headerless)
        contents = {path: serialize_table(path, columns, has_header)}
        if with_recipe:
            output = {"file": path.name, "sha256": hashlib.sha256(contents[path]).hexdigest()}
            recipe = replace(self.recipe, provenance=replace(self.recipe.provenance, output=output))
            contents[get_recipe_path(path)] = serialize_recipe(merge_leaderboard_history(recipe, path), path)
            if self.result.out_of_fold:
                contents[get_held_out_path(path)] = serialize_held_out(build_held_out(self.result), recipe)
        return contents

    @override
    def _build_elements(self) -> list[Element]:
        return blend_summary.describe_blend_with_notes(self.summary)


def _build_frame(rows: Sequence[object]) -> "pd.DataFrame":
    from kblend.display.frames import build_frame

    return build_frame(rows)


def resolve_recipe(source: PathName | Blend) -> Recipe:
    """Return a blend's recipe, or read one from a path."""
    return source.recipe if isinstance(source, Blend) else read_recipe(parse_path(source, "recipe"))
