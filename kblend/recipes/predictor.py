"""Predicts with a recipe. It reads no file, infers nothing, and needs only numpy."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from kblend.data.cell_format import CellFormat
from kblend.data.layout import LabelCodes, Layout
from kblend.data.predictions import BatchPredictions, ExtraColumn, Predictions, RowBlock
from kblend.data.task import Task
from kblend.data.transforms import PROBABILITY_TOLERANCE
from kblend.model_selection.protocol import FittedBlender
from kblend.recipes import batch_checks
from kblend.recipes.input_parsing import InputParser
from kblend.recipes.schema import ModelStatistics, Recipe, drop_from_blender
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, format_list
from kblend.utils.options import UserInput

OUTLIER_RANGE_FACTOR = 10
"""A value is an outlier if it lies outside the range of the fit by more than this multiple of that range."""
MAX_MAGNITUDE = 1e150
"""The bound for a model without statistics. Its square is still finite."""
MAX_CACHED_BLENDER_COUNT = 256
INTEGER_LABEL = re.compile(r"0|-?[1-9]\d{0,17}")


class Predictor:
    """A saved blend, ready to predict. Create one with `kblend.load_recipe`.

    Attributes
    ----------
    models : tuple of str
        All models of the fit, in the order of an unnamed array's columns.
    needs : tuple of str
        The models that the blend reads.
    columns : tuple of str
        The features, segments and gates that the blend reads in addition to the models.
    task : Task
        The task of the fit. `task.outputs` names the columns of `scores`.
    fallbacks : collections.Counter
        For each model, the number of rows so far in which its value was missing or an outlier. For each
        categorical feature, the number with a category that the fit did not have.
    """

    def __init__(self, recipe: Recipe, notes: Notes | None = None) -> None:
        self._parser = InputParser(recipe)
        self._notes = Notes() if notes is None else notes
        self.recipe = recipe
        self.task = recipe.model.task
        self.models = self._parser.models
        self.needs = self._parser.required_models
        self.columns = tuple(self._parser.extra_columns)
        self.fallbacks: Counter[str] = Counter()

        self._model_indices = {name: index for index, name in enumerate(self.needs)}
        statistics = [recipe.provenance.model_statistics.get(name, ModelStatistics()) for name in self.needs]
        valid_ranges = np.stack([_compute_valid_range(model, self.task) for model in statistics], axis=1)
        # Each has shape (models, outputs, 1), to broadcast over rows.
        self._lower_bounds, self._medians, self._upper_bounds = valid_ranges[..., None]
        self._blender = _build_rowwise_blender(recipe)
        self._blenders_by_dropped_models: dict[tuple[str, ...], FittedBlender] = {}
        self._categorical_features = {
            feature.name: feature
            for feature in batch_checks.iter_features(self._blender)
            if feature.labels and feature.name in self.columns
        }
        self._layout = recipe.model.layout or Layout.from_task(self.task)
        self._labels = _parse_labels(self._layout.label_texts)

    def __repr__(self) -> str:
        return f"<kblend recipe: {self.recipe.provenance.fitted_by} of {format_list(self.needs)}>"

    def predict(self, x: UserInput, *, check_batch: bool = True) -> Array:
        """Return the values that a submission would contain.

        In a row where a model's value is missing or an outlier, the blend uses the other models, and `fallbacks`
        counts the row.

        Parameters
        ----------
        x : dict, DataFrame, list of dicts or array-like
            Scalars or arrays by model name, with those of `columns`; or an array with the columns of `models`.
            Series are aligned by their index.
        check_batch : bool, default=True
            Raise `DataError` if a batch of at least 30 rows is on another scale, or has only unseen categories.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
            The predictions after any decision or inverse transform, in the submission's column order.
        """
        if self.task.has_list_predictions:
            return self._predict_lists(x)
        outputs = self.recipe.build_output_columns(self._blend_input(x, check_batch), self._layout)
        names = list(outputs) if len(outputs) == 1 else [name for name in self._layout.header if name in outputs]
        columns = [self._decode_column(outputs[name]) for name in names]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def scores(self, x: UserInput, *, check_batch: bool = True) -> Array:
        """Return the blended predictions before any decision or inverse transform.

        Parameters
        ----------
        x : dict, DataFrame or array-like
            As for `predict`.
        check_batch : bool, default=True
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
            The columns are in the order of `task.outputs`.
        """
        predictions = self._blend_input(x, check_batch)
        return predictions[0] if len(predictions) == 1 else predictions.T

    def _blend_input(self, x: UserInput, check_batch: bool) -> Array:
        values, columns = self._parser.parse_values(x)
        if check_batch and values.shape[2] >= batch_checks.MIN_BATCH_ROW_COUNT:
            for name, model_values, is_valid in zip(self.needs, values, self.get_valid_mask(values)):
                statistics = self.recipe.provenance.model_statistics.get(name, ModelStatistics())
                if batch_checks.is_on_another_scale(model_values, is_valid, statistics):
                    raise batch_checks.build_batch_error(name, "is on another scale than at the fit")
        for name, feature in self._categorical_features.items():
            unseen_count, present_count = batch_checks.count_unseen_categories(feature, columns[name])
            if check_batch and unseen_count == present_count >= batch_checks.MIN_BATCH_ROW_COUNT:
                raise batch_checks.build_batch_error(name, "has none of the categories of the fit")
            if unseen_count:
                self.fallbacks[name] += unseen_count
        return self.blend_values(values, columns)

    def blend_values(self, values: Array, columns: Mapping[str, ExtraColumn]) -> Array:
        """Return `(outputs, rows)` predictions from parsed `(models, outputs, rows)` values, ordered as `needs`."""
        if not values.shape[2]:
            return values[0]
        if clip_bounds := self.recipe.model.clip_bounds:
            values = np.clip(values, *np.array(clip_bounds)[..., None])
        is_valid = self.get_valid_mask(values)
        if self.task.is_classification:
            values = np.clip(values, 0, 1)
        if is_valid.all():
            return self._blender.predict(self._build_block(values, columns))
        self._record_fallbacks(is_valid)
        return self._blend_valid_models(values, columns, is_valid)

    def get_valid_mask(self, values: Array) -> Array:
        """Return a `(models, rows)` mask of where no output of a model is missing or an outlier."""
        return ((values >= self._lower_bounds) & (values <= self._upper_bounds)).all(axis=1)

    def _build_block(self, values: Array, columns: Mapping[str, ExtraColumn]) -> RowBlock:
        return RowBlock(BatchPredictions(self._model_indices, values), slice(None), columns)

    def _blend_valid_models(self, values: Array, columns: Mapping[str, ExtraColumn], is_valid: Array) -> Array:
        """Group the rows by their set of invalid models, and predict each group without those models."""
        block = self._build_block(np.where(is_valid[:, None], values, self._medians), columns)
        predictions = np.empty(values.shape[1:])
        masks, mask_indices = np.unique(is_valid, axis=1, return_inverse=True)
        for mask_index, mask in enumerate(masks.T):
            row_indices = np.flatnonzero(mask_indices == mask_index)
            invalid_models = tuple(name for name, is_model_valid in zip(self.needs, mask) if not is_model_valid)
            blender = self._get_blender_without(invalid_models)
            predictions[:, row_indices] = blender.predict(block.select_rows(row_indices))
        return predictions

    def _get_blender_without(self, models: tuple[str, ...]) -> FittedBlender:
        """Return the blender without `models`. If none would remain, return it whole: it then reads their medians."""
        cache = self._blenders_by_dropped_models
        if models not in cache:
            if len(cache) >= MAX_CACHED_BLENDER_COUNT:
                cache.clear()
            cache[models] = drop_from_blender(self._blender, models) or self._blender
        return cache[models]

    def _record_fallbacks(self, is_valid: Array) -> None:
        """Add the invalid rows to `fallbacks`, and warn once per model."""
        for name, count in zip(self.needs, np.count_nonzero(~is_valid, axis=1).tolist()):
            if not count:
                continue
            if not self.fallbacks[name]:
                self._notes.log_warning(
                    f"{name} has a missing value or an outlier, so those rows use the other models."
                )
            self.fallbacks[name] += count

    def _predict_lists(self, x: UserInput) -> Array:
        codes, items = self._parser.parse_lists(x)
        fused_codes = self.blend_values(codes, {})[: self.recipe.model.top_k or None]
        return np.array(self._format_cells(fused_codes.astype(int), items), object)

    def _decode_column(self, column: Array | LabelCodes) -> Array:
        """Return numbers unchanged, and label codes as labels, or as formatted cells if a row has several."""
        if not isinstance(column, LabelCodes):
            return column
        if len(column.codes) == 1:
            return self._labels[column.codes[0]]
        return np.array(self._format_cells(column.codes, self._layout.label_texts))

    def _format_cells(self, codes: Array, texts: Sequence[str]) -> list[str]:
        """Return one cell per row of the `(positions, rows)` codes, which index `texts` and are padded with -1."""
        cell_format = self._layout.cell_format or CellFormat()
        return [cell_format.format_cell([texts[code] for code in row if code >= 0]) for row in codes.T.tolist()]


def _compute_valid_range(statistics: ModelStatistics, task: Task) -> Array:
    """Return `(3, outputs)` values for one model: the lowest valid value, the median and the highest valid value."""
    ones = np.ones(len(task.outputs))
    if statistics.min_median_max:
        minimum, median, maximum = np.array(statistics.min_median_max)
        range_factor = OUTLIER_RANGE_FACTOR
    elif statistics.quantiles:
        # The stored quantiles omit the tails, so the margin is wider.
        minimum, median, maximum = np.quantile(statistics.quantiles, [0, 0.5, 1], axis=1)
        range_factor = OUTLIER_RANGE_FACTOR**2
    else:
        minimum, median, maximum = -MAX_MAGNITUDE * ones, ones / 2, MAX_MAGNITUDE * ones
        range_factor = 0
    if task.is_classification:
        return np.array([-PROBABILITY_TOLERANCE * ones, median, (1 + PROBABILITY_TOLERANCE) * ones])
    margin = range_factor * np.where(maximum > minimum, maximum - minimum, np.abs(median) + 1)
    return np.array([minimum - margin, median, maximum + margin])


def _build_rowwise_blender(recipe: Recipe) -> FittedBlender:
    """Return a blender whose prediction for a row does not depend on the other rows.

    If an early recipe ranks or rescales without reference quantiles, the models' OOF quantiles approximate them.
    """
    blender = recipe.model.fitted_blender
    if not blender.requires_reference_quantiles():
        return blender
    statistics = recipe.provenance.model_statistics
    quantiles = {name: list(np.array(model.quantiles)) for name, model in statistics.items() if model.quantiles}
    if not blender.get_required_models() <= set(quantiles):
        raise DataError(
            "This recipe ranks or rescales each batch, and has no reference quantiles for predicting single rows."
            " Fit and save it again with this version of kblend.",
            "invalid_recipe",
        )
    return blender.with_reference_quantiles(Predictions(quantiles))


def _parse_labels(texts: Sequence[str]) -> Array:
    """Return the labels with the dtype that `pandas.read_csv` would infer: boolean, integer or object."""
    if set(texts) == {"True", "False"}:
        return np.array(texts) == "True"
    if all(INTEGER_LABEL.fullmatch(text) for text in texts):
        return np.array(texts).astype(np.int64)
    return np.array(texts, object)
