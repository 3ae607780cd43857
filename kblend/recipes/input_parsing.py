"""Parses the input of `Predictor` into arrays, with the column order and the transforms of the fit."""

from contextlib import suppress

import numpy as np

from kblend.data.labels import match_labels, sort_labels
from kblend.data.plan import AS_IS, EXPECTED_VALUE, LABELS, LOGIT_PAIR, Source
from kblend.data.predictions import ExtraColumn
from kblend.data.transforms import PROBABILITY_TOLERANCE, ModelTransform
from kblend.recipes.input_coercion import (
    encode_lists,
    get_entry,
    has_column_names,
    has_entry,
    parse_extra_column,
    to_floats,
    to_named_entries,
)
from kblend.recipes.schema import ModelStatistics, Recipe
from kblend.utils.arrays import Array, to_one_hot
from kblend.utils.errors import DataError, format_list
from kblend.utils.options import UserInput

MAX_UNTRANSFORMED_MAGNITUDE = 1e4
"""After division by its transform's divisor, no valid logit, rank or percentage approaches this value."""
MAX_LISTED_NAMES = 30

type ColumnOrder = list[int] | slice | None
"""The column of an unnamed array that holds each output: `slice(None)` if they are in order, None if it is unknown."""


class InputParser:
    """Converts a dict, DataFrame or array of predictions to the arrays that a recipe's blender reads."""

    def __init__(self, recipe: Recipe) -> None:
        plan, blender = recipe.provenance.get_plan(), recipe.model.fitted_blender
        used_models = blender.get_required_models()
        self.models = tuple(dict.fromkeys([*plan.models, *recipe.provenance.model_statistics, *sorted(used_models)]))
        """All models of the fit, in the order of an unnamed array's columns."""
        self.required_models = tuple(name for name in self.models if name in used_models) or self.models[:1]
        """The models that the blender reads. A constant blender reads the first, for its row count."""
        self.extra_columns = blender.get_extra_columns()
        """The features, segments and gates that the blender reads, each with whether it is numeric."""

        self._task = recipe.model.task
        self._sources: dict[str, Source] = {}
        self._transforms: dict[str, ModelTransform] = {}
        self._column_orders: dict[str, ColumnOrder] = {}
        for name in self.required_models:
            planned = plan.models.get(name)
            source = (planned and (planned.sub or planned.oof)) or Source(())
            statistics = recipe.provenance.model_statistics.get(name, ModelStatistics())
            self._sources[name] = source
            self._column_orders[name] = _get_column_order(recipe, statistics, source)
            if conversion := statistics.conversion:
                self._transforms[name] = ModelTransform(conversion.kind, conversion.divisor, conversion.offset)
            elif source.scale in (LOGIT_PAIR, EXPECTED_VALUE):
                self._transforms[name] = ModelTransform(source.scale, levels=source.levels or ())
        self._cell_format = recipe.model.layout.cell_format if recipe.model.layout else None
        self._has_fast_path = (
            not self._transforms
            and all(order == slice(None) for order in self._column_orders.values())
            and all(source.scale in (None, AS_IS) for source in self._sources.values())
        )

    def parse_values(self, x: UserInput) -> tuple[Array, dict[str, ExtraColumn]]:
        """Return the `(required models, outputs, rows)` values, with NaN for unparsable ones, and the extra columns."""
        x = to_named_entries(x, [*self.required_models, *self.extra_columns], self._task.outputs)
        table = x if hasattr(x, "keys") or hasattr(x, "columns") else self._split_array(x)
        values = self._stack_directly(table) if self._has_fast_path else None
        if values is None:
            values = self._parse_models(table)
        extra_columns = {
            name: parse_extra_column(get_entry(table, name, "column"), is_numeric, values.shape[2])
            for name, is_numeric in self.extra_columns.items()
        }
        return values, extra_columns

    def parse_lists(self, x: UserInput) -> tuple[Array, list[str]]:
        """Return `(required models, positions, rows)` item codes, and the item of each code."""
        x = to_named_entries(x, self.required_models, self._task.outputs)
        return encode_lists([get_entry(x, name, "model") for name in self.required_models], self._cell_format)

    def _split_array(self, x: UserInput) -> dict[str, Array]:
        """Split an unnamed array by model. It has the columns of all models, or of the required ones; 1-D is a row."""
        array, width = np.asarray(x), len(self._task.outputs)
        if array.ndim > 1 and len(array):
            array = array.reshape(len(array), -1)
        elif array.size:
            array = array.reshape(1, -1)
        else:
            array = array.reshape(0, len(self.models) * width)
        for names in (self.models, self.required_models):
            if array.shape[1] == len(names) * width and not self.extra_columns:
                return {name: array[:, index * width : (index + 1) * width] for index, name in enumerate(names)}
        extra_names = "".join(f", and {name}" for name in self.extra_columns)
        raise DataError(
            f"The input has {array.shape[1]} columns, but the blend takes {width} for each of"
            f" {format_list(self.models, MAX_LISTED_NAMES)}{extra_names}. Pass a dict or a DataFrame that names them.",
            "shape",
        )

    def _stack_directly(self, table: UserInput) -> Array | None:
        """Convert all models in one numpy call. Return None unless they are unnamed numbers of one valid shape."""
        width = len(self._task.outputs)
        with suppress(KeyError, TypeError, ValueError):
            if width > 1 and any(has_column_names(table[name]) for name in self.required_models):
                return None
            values = np.array([table[name] for name in self.required_models], float)
            if width == 1 and values.ndim <= 2:
                return values.reshape(len(values), 1, values[0].size)
            if width > 1 and values.ndim in (2, 3) and values.shape[-1] == width:
                return values.reshape(len(values), values[0].size // width, width).transpose(0, 2, 1)
        return None

    def _parse_models(self, table: UserInput) -> Array:
        arrays = {name: self._parse_model(table, name) for name in self.required_models}
        if len({values.shape for values in arrays.values()}) > 1:
            row_counts = format_list(f"{name} {values.shape[1]}" for name, values in arrays.items())
            raise DataError(
                f"The models have different numbers of rows: {row_counts}. Pass two class probabilities as (rows, 2).",
                "shape",
            )
        return np.array(list(arrays.values()))

    def _parse_model(self, table: UserInput, name: str) -> Array:
        """Return the `(outputs, rows)` values of model `name`, on the scale of the fit."""
        task, scale = self._task, self._sources[name].scale
        width = len(task.outputs)
        raw_values = self._select_outputs(table, name)
        is_single_column = raw_values.size == len(np.atleast_1d(raw_values))
        if scale == LABELS and raw_values.dtype.kind != "f" and is_single_column:
            return self._encode_labels(raw_values)
        values = to_floats(raw_values)
        transform = self._transforms.get(name)
        if task.is_binary and values.ndim == 2 and values.shape[1] == 2:
            positive_index = sort_labels(task.classes).index(task.classes[1])
            values = values[:, [1 - positive_index, positive_index] if scale == LOGIT_PAIR else positive_index]
        elif scale == LOGIT_PAIR:
            transform = None
        width = transform.count_inputs(task) if transform else width
        if width > 1 and values.size == 1 and np.isnan(values).all():
            values = np.full(width, np.nan)
        is_single_output_vector = width == 1 and values.ndim <= 1
        if not (is_single_output_vector or (values.ndim <= 2 and values.shape[-1:] == (width,))):
            raise DataError(
                f"{name} has shape {values.shape}, expected (rows, {width}) for {format_list(task.outputs)}.", "shape"
            )
        values = values.reshape(-1, width).T
        return self._apply_transform(values, transform) if transform else values

    def _select_outputs(self, table: UserInput, name: str) -> Array:
        """Return the unparsed values of model `name`, with any last axis in the order of `task.outputs`."""
        source = self._sources[name]
        outputs = (source.columns or ()) if source.scale == EXPECTED_VALUE else self._task.outputs
        flat_names = [f"{name}_{output}" for output in outputs]
        if len(outputs) > 1 and not has_entry(table, name) and all(has_entry(table, key) for key in flat_names):
            return np.column_stack([table[key] for key in flat_names])

        entry = get_entry(table, name, "model")
        if source.scale != LOGIT_PAIR and has_column_names(entry):
            for column_names in ((source.columns or ())[: len(outputs)], outputs):
                if column_names and all(has_entry(entry, key) for key in column_names):
                    columns = np.column_stack([entry[key] for key in column_names])
                    return columns if len(column_names) > 1 else columns[:, 0]

        raw_values, order = np.asarray(entry), self._column_orders[name]
        if len(outputs) == 1 or source.scale == LABELS or raw_values.shape[-1:] != (len(outputs),):
            return raw_values
        if order is None or has_column_names(entry):
            raise DataError(
                f"The order of the columns of {name} is ambiguous. Pass it as a DataFrame or a dict with the names"
                f" {format_list(outputs, MAX_LISTED_NAMES)}.",
                "column_order",
            )
        return raw_values[..., order]

    def _encode_labels(self, labels: Array) -> Array:
        """Return `(outputs, rows)` class indicators, with NaN for a label that is not a class of the task."""
        task = self._task
        matches = [match_labels([str(label)], task.classes) for label in labels.ravel()]
        codes = np.array([indices[0] if indices else np.nan for indices in matches])
        if task.is_multiclass:
            return np.where(np.isnan(codes), np.nan, to_one_hot(codes, len(task.outputs)))
        return codes[None]

    def _apply_transform(self, values: Array, transform: ModelTransform) -> Array:
        """Transform `values`. Outliers become NaN, since a sigmoid or a clip would make them look valid."""
        max_magnitude = MAX_UNTRANSFORMED_MAGNITUDE * transform.divisor if self._task.is_classification else np.inf
        is_invalid = np.isnan(values) | (np.abs(values) > max_magnitude)
        if transform.scale == "clipped":
            is_invalid |= np.abs(values - 0.5) > 0.5 + PROBABILITY_TOLERANCE
        with np.errstate(invalid="ignore"):
            return np.where(is_invalid.any(axis=0), np.nan, transform.apply(list(values), self._task))


def _get_column_order(recipe: Recipe, statistics: ModelStatistics, source: Source) -> ColumnOrder:
    """Return the order of a model's unnamed columns; None if its files and the task order the outputs differently."""
    width, layout = len(recipe.model.task.outputs), recipe.model.layout
    origin = statistics.sub or statistics.oof
    # In a recipe without a plan, only the submission's layout shows the order of the files' columns.
    layout_order = list(layout.outputs.values()) if layout and not recipe.provenance.plan else []
    if width > 1 and ((origin and origin.reordered) or layout_order != sorted(layout_order)):
        return None
    indices = [int(column) for column in source.columns or () if column.isdigit()]
    in_order = list(range(width))
    return indices if sorted(indices) == in_order and indices != in_order else slice(None)
