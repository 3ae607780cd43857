"""From a resolved plan to a dataset. Nothing is decided here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kblend.data.dataset import AlignedTable, Dataset, RowSet
from kblend.data.items import ItemEncoder
from kblend.data.origin import Origin
from kblend.data.plan import BY_ID, BY_ROW_NUMBER, SPLITS
from kblend.data.predictions import Predictions
from kblend.data.table import Column
from kblend.loading.alignment import (
    MatchCache,
    RowAlignment,
    select_oof_reference,
    select_test_reference,
    validate_unique_ids,
)
from kblend.loading.coverage import MAX_LOST_FRACTION, find_covered_rows
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.model_values import AlignedColumns, ModelValues, pad_lists, read_list_values, read_model_values
from kblend.loading.resolved_plan import ResolvedPlan, ResolvedSource
from kblend.loading.tables import InputTable, TableCache, select_columns
from kblend.loading.targets import encode_target
from kblend.loading.template import build_template
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, format_count
from kblend.utils.threads import map_in_threads

ROLES_BY_SPLIT = {"oof": ("labels", "train", "folds"), "sub": ("sample", "test")}


@dataclass(frozen=True)
class Execution:
    plan: ResolvedPlan
    cache: TableCache
    diagnostics: Diagnostics
    matches: MatchCache = field(default_factory=dict)
    item_encoder: ItemEncoder | None = None
    keeps_incomplete_rows: bool = False
    """Whether OOF rows without a label or a prediction stay, as NaN. `monitor` needs them."""
    max_lost_fraction: float = MAX_LOST_FRACTION
    releases_columns: bool = False
    """Whether prediction columns are removed from the cached tables once read, to free their memory."""

    def build_dataset(self) -> Dataset:
        plan = self.plan
        if plan.task.has_list_predictions and not self.item_encoder:
            return replace(self, item_encoder=ItemEncoder()).build_dataset()
        alignments = {split: self._align_split(split) for split in SPLITS if plan.models[split]}
        oof_alignment, test_alignment = alignments.get("oof"), alignments.get("sub")
        template = None
        if test_alignment and plan.layout:
            submissions = [table for name in self._list_models("sub") for table in self._open_model("sub", name)]
            template = replace(build_template(plan.layout, test_alignment, submissions), item_encoder=self.item_encoder)
        # The OOF rows are sorted by id, so that the files' row order cannot change a fit.
        order = oof_alignment.sorted_rows if oof_alignment else None
        rows = {
            split: _reorder_rows(alignment, order if split == "oof" else None)
            for split, alignment in alignments.items()
        }
        row_sets = {split: self._build_row_set(split, alignments[split], rows[split]) for split in alignments}
        y_true = self._read_target(rows["oof"]) if oof_alignment and "labels" in plan.tables else None
        origins = {
            split: {name: self._get_origin(split, name) for name in self._list_models(split)} for split in SPLITS
        }
        values = self._read_all_values(rows)
        folds = self._read_folds(rows["oof"]) if oof_alignment else None
        if values["oof"] and not self.keeps_incomplete_rows:
            covered = find_covered_rows(values["oof"], y_true, self.diagnostics, self.max_lost_fraction)
            if covered is not None:
                y_true = None if y_true is None else y_true[:, covered]
                row_sets["oof"], folds = row_sets["oof"].select_rows(covered), folds and folds.take(covered)
                for name, model in values["oof"].items():
                    values["oof"][name] = model.select_rows(covered)
        serving_sources = plan.models["sub"] or plan.models["oof"]
        return Dataset(
            task=plan.task,
            oof=_build_predictions(values["oof"]),
            test=_build_predictions(values["sub"]),
            y_true=y_true,
            oof_rows=row_sets.get("oof"),
            test_rows=row_sets.get("sub"),
            template=template,
            origins=origins,
            input_order=tuple(name for name in plan.stored.models if name not in self.diagnostics.failed_models),
            input_paths=(),
            plan=plan.stored,
            folds=folds,
            is_aligned_by_position=y_true is not None and not all(table.ids for table in rows["oof"]),
            transforms={
                name: transform
                for name, source in serving_sources.items()
                if (transform := source.transform.input_transform)
            },
            inverse=plan.stored.inverse if plan.stored.blend_in_logs else None,
            is_converted_from_log=bool(plan.stored.inverse) and not plan.stored.blend_in_logs,
            item_encoder=self.item_encoder,
            findings=self.diagnostics.findings,
            notes=self.diagnostics.notes,
        )

    def _list_models(self, split: str) -> list[str]:
        return [name for name in self.plan.models[split] if name not in self.diagnostics.failed_models]

    def _open_model(self, split: str, name: str) -> list[InputTable]:
        return [self.cache.open(spec) for spec in self.plan.models[split][name].tables]

    def _open_role(self, role: str) -> InputTable | None:
        source = self.plan.tables.get(role)
        return self.cache.open(source.tables[0]) if source else None

    def _align_split(self, split: str) -> RowAlignment:
        sources = self.plan.models[split]
        self.cache.read_all(file for source in sources.values() for spec in source.tables for file in spec.files)
        tables = {}
        for name in self._list_models(split):
            with self.diagnostics.collect_errors(name):
                tables[name] = self._open_model(split, name)
        model_tables = [table for parts in tables.values() for table in parts]
        if not model_tables:
            raise _build_no_models_error()
        if split == "oof":
            reference = select_oof_reference(model_tables, self._open_role("labels"), self.keeps_incomplete_rows)
        else:
            reference = select_test_reference(model_tables, self._open_role("sample"), self._open_role("test"))
        if reference.ids:
            validate_unique_ids(reference)
        alignment = RowAlignment(reference, self.matches)
        alignment.precompute_matches(table for table in model_tables if table.ids)
        # An order may refer to another table's, so the tables with ids of their own come first.
        for has_own_ids in (True, False):
            for role in ROLES_BY_SPLIT[split]:
                if (source := self.plan.tables.get(role)) and _has_own_ids(source) == has_own_ids:
                    self._align_role(role, alignment)
            for name, parts in tables.items():
                if _has_own_ids(sources[name]) == has_own_ids:
                    with self.diagnostics.collect_errors(name):
                        for table in parts:
                            alignment.add_table(table, sources[name].order, is_complete=split == "sub")
        return alignment

    def _align_role(self, role: str, alignment: RowAlignment) -> None:
        source = self.plan.tables[role]
        table = self.cache.open(source.tables[0])
        rows = alignment.add_table(table, source.order, is_complete=False)
        if role == "test" and rows is not None and rows.min() < 0:
            raise DataError(
                f"{table.label} is missing {alignment.reference.describe_row(int(rows.argmin()))}. Pass the table of"
                " these test rows with --test.",
                "missing_ids",
            )
        if role == "folds":
            alignment.fold_column = select_columns(table.table, source.columns)[0].take(rows)

    def _build_row_set(self, split: str, alignment: RowAlignment, rows: Mapping[InputTable, Array | None]) -> RowSet:
        leading = [table for role in ROLES_BY_SPLIT[split] if role != "sample" and (table := self._open_role(role))]
        ordered = dict.fromkeys([*leading, *rows])
        tables = [AlignedTable(table.label, table.table, table.ids, rows[table]) for table in ordered]
        order = alignment.sorted_rows if split == "oof" else None
        return RowSet(alignment.row_count, alignment.reference.ids, order, tables)

    def _read_target(self, rows: Mapping[InputTable, Array | None]) -> Array:
        source = self.plan.tables["labels"]
        labels = self.cache.open(source.tables[0])
        tables = [table for name in self._list_models("oof") for table in self._open_model("oof", name)]
        label_rows = restrict_to_predicted_rows(rows[labels], [rows[table] for table in tables])
        unmatched = (
            table.row_count - np.count_nonzero(found >= 0) for table in tables if (found := rows[table]) is not None
        )
        if (count := int(max(unmatched, default=0))) > 0:
            self.diagnostics.notes.log_info(f"Omitted {format_count(count, 'OOF row')} with ids not in {labels.label}.")
        columns = [column.take(label_rows) for column in select_columns(labels.table, source.columns)]
        return encode_target(columns, self.plan.task, labels.label, self.item_encoder)

    def _read_folds(self, rows: Mapping[InputTable, Array | None]) -> Column | None:
        table = self._open_role("folds")
        return select_columns(table.table, self.plan.tables["folds"].columns)[0].take(rows[table]) if table else None

    def _get_origin(self, split: str, name: str) -> Origin:
        source, table = self.plan.models[split][name], self._open_model(split, name)[0].table
        columns = table.select_columns(source.columns[: len(self.plan.task.outputs)]) or []
        indices = [table.columns.index(column) for column in columns]
        files = [file for spec in source.tables for file in spec.files]
        return Origin(files, reordered=(table.has_header and indices != sorted(indices)) or None)

    def _read_all_values(
        self, rows: Mapping[str, Mapping[InputTable, Array | None]]
    ) -> dict[str, dict[str, ModelValues]]:
        """Return the values by split and model, for the models that have no error in any split."""
        values = {split: self._read_split_values(split, rows.get(split, {})) for split in SPLITS}
        values = {split: {name: values[split][name] for name in self._list_models(split)} for split in SPLITS}
        if not any(values.values()):
            raise _build_no_models_error()
        if not self.item_encoder:
            return values
        length = max(len(model.outputs) for models in values.values() for model in models.values())
        return {split: pad_lists(models, length) for split, models in values.items()}

    def _read_split_values(self, split: str, rows: Mapping[InputTable, Array | None]) -> dict[str, ModelValues]:
        sources, pending = self.plan.models[split], {}
        for name in self._list_models(split):
            with self.diagnostics.collect_errors(name):
                pending[name] = [
                    AlignedColumns(table, select_columns(table.table, sources[name].columns), rows[table])
                    for table in self._open_model(split, name)
                ]
        parts = [part for model_parts in pending.values() for part in model_parts]
        value_count = sum(len(part.columns) * part.table.row_count for part in parts)
        if self.releases_columns:
            for table, columns, _ in parts:
                released = set(columns)
                table.table.columns[:] = [column for column in table.table.columns if column not in released]
        del parts

        def read_model(name: str) -> ModelValues | DataError:
            try:
                if self.item_encoder:
                    return read_list_values(pending.pop(name), self.item_encoder)
                return read_model_values(pending.pop(name), sources[name], self.plan.task, is_complete=split == "sub")
            except DataError as error:
                return error

        names, values = list(pending), {}
        for name, result in zip(names, map_in_threads(read_model, names, value_count)):
            if isinstance(result, DataError):
                self.diagnostics.add_error(name, result)
            else:
                values[name] = result
        return values


def restrict_to_predicted_rows(label_rows: Array | None, model_rows: list[Array | None]) -> Array | None:
    """Set the label rows that no model has to -1, so that a row of totals or another class does not count."""
    masks = [rows >= 0 for rows in model_rows if rows is not None and rows.min() < 0]
    if not masks or len(masks) < len(model_rows):
        return label_rows
    return np.where(np.any(masks, axis=0), np.arange(len(masks[0])) if label_rows is None else label_rows, -1)


def _has_own_ids(source: ResolvedSource) -> bool:
    return source.order in (BY_ID, BY_ROW_NUMBER)


def _build_no_models_error() -> DataError:
    return DataError("No model is left to use. Check the files, --models and --exclude.", "nothing_left")


def _build_predictions(models: Mapping[str, ModelValues]) -> Predictions | None:
    if not models:
        return None
    bounds = {name: model.bounds for name, model in models.items()}
    return Predictions({name: model.outputs for name, model in models.items()}, bounds)


def _reorder_rows(alignment: RowAlignment, order: Array | None) -> dict[InputTable, Array | None]:
    """Return each table's rows for the reference rows `order`. Tables that shared an index array still share one."""
    if order is None:
        return alignment.rows
    reordered: dict[int, Array] = {}
    for rows in alignment.rows.values():
        if id(rows) not in reordered:
            reordered[id(rows)] = order if rows is None else rows[order]
    identities = {key for key, rows in reordered.items() if rows[0] == 0 and (np.diff(rows) == 1).all()}
    return {
        table: None if id(rows) in identities and table.row_count == alignment.row_count else reordered[id(rows)]
        for table, rows in alignment.rows.items()
    }
