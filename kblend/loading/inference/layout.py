"""The output's layout. Each column is an id, a prediction, a decision on one, or equal in all submissions."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

import numpy as np

from kblend.data.items import infer_cell_format
from kblend.data.labels import as_boolean, match_labels, normalize_name, sort_labels
from kblend.data.layout import Layout
from kblend.data.long_format import LongFormat
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.io.formats import TEXT_SUFFIXES
from kblend.io.vocabulary import is_index_name, is_prediction_name
from kblend.loading.inference.candidates import Candidate
from kblend.loading.inference.lists import has_list_cells
from kblend.loading.inference.outputs import get_output_key, match_outputs
from kblend.loading.inference.profiles import AlignedSample, TableProfile, get_names
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import is_decision, is_sum_one, to_floats
from kblend.loading.questions import build_option_choice
from kblend.loading.template import find_common_column
from kblend.utils.errors import DataError, format_list

MAX_DECISION_MODEL_COUNT = 7
MAX_SPELLING_MODEL_COUNT = 25
MIN_THRESHOLD_AGREEMENT = 0.995
"""Labels come from a threshold of 0.5 if it reproduces more than this fraction of them."""
_OPPOSITES = {"true": "false", "yes": "no", "y": "n", "t": "f", "1": "0"}
_OPPOSITES |= {negative: positive for positive, negative in _OPPOSITES.items()}


@dataclass(frozen=True)
class LayoutInference:
    task: Task
    models: Sequence[Candidate]
    """The test split of each model."""
    sample: AlignedSample
    is_labeled: bool
    labels: TableProfile | None
    """The table of labels, if it is not one of the OOF files."""
    request: InferenceRequest

    def infer_layout(self, sample_table: TableProfile | None, reference: TableProfile) -> Layout:
        """`sample_table` gives the header, and `reference` the rows."""
        if sample_table and sample_table.table.ids and not reference.table.ids:
            raise DataError(
                f"The output needs the ids of {sample_table.label}, which has only {sample_table.row_count:,} rows, and"
                " the test predictions have no ids. Pass a table with the ids of all test rows as --test or --sample.",
                "missing_ids",
            )
        layout = self._follow_sample(sample_table) if sample_table else self._follow_submissions(reference)
        form = sample_table or reference
        if self.task.has_list_predictions and not layout.cell_format:
            columns = [*form.value_columns, *self.models[0].columns]
            example = next(filter(has_list_cells, columns), columns[-1])
            layout = replace(layout, cell_format=infer_cell_format(example.text))
        table_file = self.request.cache.files.get(form.file.address)
        header_sources = [form] if sample_table else [form, *(model.profile for model in self.models)]
        is_headerless = not any(profile.has_header for profile in header_sources)
        if is_headerless and form.table.ids and table_file and table_file.format in TEXT_SUFFIXES:
            layout = replace(layout, is_headerless=True)
        return self._make_long(layout, form) if form.table.spec.pivot else layout

    def _find_common_column(self, name: str) -> Column | None:
        tables = [model.profile.table for model in self.models if model.profile.table in self.sample.alignment.rows]
        return find_common_column(name, self.sample.alignment, tables)

    def _find_label_rate(self, name: str) -> tuple[float, bool] | None:
        """If column `name` thresholds the probabilities, return its positive rate and whether the threshold is 0.5."""
        if not self.task.is_binary:
            return None
        rates, is_half = [], True
        for model in self.models[:MAX_DECISION_MODEL_COUNT]:
            if column := model.profile.get_column(name):
                labels, scores = (self.sample.get_column(model.profile, part) for part in (column, model.columns[0]))
                if column in model.columns or not is_decision(labels, [scores]):
                    return None
                is_positive = labels.encode_categories()[0] > 0
                rates.append(is_positive.mean())
                is_half &= bool(np.mean(is_positive == (to_floats(scores) > 0.5)) > MIN_THRESHOLD_AGREEMENT)
        return (float(np.median(rates)), is_half) if rates else None

    def _with_label_column(self, layout: Layout, column: Column, rate: tuple[float, bool] | None) -> Layout:
        texts = get_label_texts(column, self.task) or layout.label_texts
        positive_rate, is_half = rate or (None, False)
        return replace(
            layout, label_column=column.name, label_texts=texts, label_rate=None if is_half else positive_rate
        )

    def _follow_sample(self, sample_table: TableProfile) -> Layout:
        task, table = self.task, sample_table.table
        columns = [column for column in table.table.columns if column in table.ids or not is_index_name(column.name)]
        header = [column.name if sample_table.has_header or column not in table.ids else "id" for column in columns]
        values = [column for column in columns if column not in table.ids]
        if task.is_multilabel and len(values) == 1 and not values[0].is_fractional:
            cell_format = infer_cell_format(values[0].text)
            return Layout(
                header,
                {values[0].name: 0},
                list(task.outputs),
                expects_labels=True,
                is_header_fixed=True,
                cell_format=cell_format,
            )
        predicted = self._select_predicted_columns(values)
        outputs = map_outputs(predicted, task, sample_table.has_header)
        if outputs is None or (task.is_multiclass and len(predicted) == 1 and predicted[0].is_fractional):
            raise DataError(
                f"The sample {sample_table.label} has the columns {format_list(table.table.header)}, which do not fit"
                f" predictions of {format_list(task.outputs)}. Pass this competition's sample, or its id columns with"
                " --id.",
                "columns",
            )
        first = predicted[0]
        texts = get_label_texts(first, task)
        if len(outputs) == 1 and not texts:
            _validate_sample_labels(sample_table, first, task)
        is_text = first.numbers is None or (not first.is_text and first.values.dtype == bool)
        expects_labels = task.is_classification and (
            len(outputs) < len(task.outputs) or (is_text and texts is not None)
        )
        if task.is_binary and not texts and first.integers is not None and 0 <= first.bounds[0] <= first.bounds[1] <= 1:
            texts = ["0", "1"]
        layout = Layout(header, outputs, texts or list(task.classes), expects_labels, is_header_fixed=True)
        if task.is_multiclass and len(outputs) == 1 and not texts:
            layout = replace(layout, depth=_count_classes_per_cell(first, task))
        are_classes_unnamed = task.is_multiclass and not self.is_labeled and task.classes[0] == "0"
        if are_classes_unnamed and not match_outputs(predicted, task.outputs, allows_numbers=True):
            order = format_list(outputs if len(outputs) > 1 else task.classes)
            self.request.diagnostics.add_warning(
                f"The files do not name their classes, so their columns are taken for {order}. Check that order."
            )
        for column in values:
            if column not in predicted:
                layout = self._add_other_column(layout, column, sample_table)
        return layout

    def _select_predicted_columns(self, values: Sequence[Column]) -> list[Column]:
        task = self.task
        # Placeholders of 0.5 for two targets sum to 1 too.
        has_target = any(column.key == normalize_name(task.target) for column in values)
        if len(values) <= len(task.outputs) or (task.is_binary and not has_target and _is_class_pair(values, task)):
            return list(values)
        submitted_keys = {column.key for model in self.models for column in model.columns}
        output_keys = set(map(get_output_key, task.outputs)) - {""} | set(map(normalize_name, task.outputs))
        options = (
            [column for column in values if column.key in submitted_keys],
            [column for column in values if is_prediction_name(column.name)],
            [column for column in values if {column.key, get_output_key(column.name)} & output_keys],
            [column for column in values if column.numbers is not None],
            [column for column in values if column.is_fractional],
        )
        width = {len(task.outputs), 1 if task.is_multiclass else 0}
        return next((option for option in options if option and len(option) in width), list(values))

    def _add_other_column(self, layout: Layout, column: Column, sample_table: TableProfile) -> Layout:
        """Handle a column of the sample that is no id and no prediction."""
        rate, name = self._find_label_rate(column.name), column.name
        is_target = self.task.is_binary and column.key == normalize_name(self.task.target)
        if (rate or is_target) and not (layout.label_column or layout.expects_labels):
            return self._with_label_column(layout, column, rate)
        is_submitted = any(model.profile.get_column(name) for model in self.models)
        placeholders = {0, *(sample_table.table.table.get_column(name).bounds[0] for name in layout.outputs)}  # type: ignore[union-attr]
        is_placeholder = column.numbers is not None and column.distinct_count == 1 and column.bounds[0] in placeholders
        if self._find_common_column(name) or not (is_submitted or is_placeholder):
            return layout
        problem = "the submissions differ in it" if is_submitted else "no submission has it"
        message = (
            f"The sample {sample_table.label} has the column {name!r}, which the blend does not predict, and {problem}."
        )
        if "sample" in self.request.tables:
            raise DataError(f"{message} Add it to the predictions, or pass a --sample without it.", "columns")
        if not self.request.stated.target and self.is_labeled:
            self._ask_for_partial_output(message)
        self.request.diagnostics.add_warning(f"{message} The output omits it.")
        return replace(layout, header=[other for other in layout.header if other != name])

    def _follow_submissions(self, reference: TableProfile) -> Layout:
        """Use the header of most submissions. Without one, or for a table of several models, use the target's name."""
        task, ids = self.task, reference.table.ids
        if not ids and reference.file.path:
            self.request.diagnostics.add_warning(
                "The test files have no ids, so the output has none. Pass --sample to add them."
            )
        default_names = ["id"] if len(ids) == 1 else [f"level_{index}" for index in range(len(ids))]
        id_names = [
            column.name if column.name and reference.has_header else default
            for column, default in zip(ids, default_names)
        ]
        leader = self._select_header_model()
        outputs = map_outputs(leader.columns, task, True) if leader else None
        has_wide_model = any(len(model.columns) > 1 for model in self.models)
        if outputs is None or (len(outputs) < len(task.outputs) and has_wide_model):
            names = task.outputs if len(task.outputs) > 1 else [task.target]
            outputs = {name: index for index, name in enumerate(names)}
        texts = self._get_majority_label_texts() if not task.has_label_predictions else None
        layout = Layout([*id_names, *outputs], outputs, texts or list(task.classes), len(outputs) < len(task.outputs))
        form = (leader or self.models[0]).profile
        return self._add_submitted_columns(layout, id_names, form) if form.has_header else layout

    def _add_submitted_columns(self, layout: Layout, id_names: Sequence[str], form: TableProfile) -> Layout:
        """Add the columns of `form` that are decisions, or are equal in all submissions, and use its column order."""
        header, outputs = form.table.table.header, layout.outputs
        predicted_keys = {column.key for model in self.models for column in model.columns}
        last_id_index = max((header.index(column.name) for column in form.table.ids), default=0)
        copied = []
        self._ask_about_other_targets(form, predicted_keys)
        for column in form.table.table.columns:
            name = column.name
            if column in form.table.ids or column.key in predicted_keys or is_index_name(name) or name in outputs:
                continue
            # With labels, only a key before the id is part of the submission, as a query is before its documents.
            if self.is_labeled and (header.index(name) >= last_id_index or column.is_fractional):
                continue
            if (rate := self._find_label_rate(name)) and not layout.label_column:
                layout = self._with_label_column(layout, column, rate)
            elif len(self.models) > 1 and self._is_in_all_submissions(name) and self._find_common_column(name):
                copied.append(name)
        if copied:
            self.request.diagnostics.notes.log_info(
                f"Equal in every file, and copied to the output: {format_list(copied)}."
            )
        names = [*id_names, *copied, *outputs, *filter(None, [layout.label_column])]
        return replace(layout, header=sorted(names, key=header.index) if set(names) <= set(header) else names)

    def _is_in_all_submissions(self, name: str) -> bool:
        return all(model.profile.get_column(name) for model in self.models)

    def _ask_about_other_targets(self, form: TableProfile, predicted_keys: Collection[str]) -> None:
        """Ask if the submissions predict a column of the labels that the OOF files do not."""
        if not self.labels or self.request.stated.target:
            return
        for column in form.value_columns:
            name = column.name
            is_other_target = column.key not in predicted_keys and self.labels.get_column(name) and column.is_fractional
            if is_other_target and self._is_in_all_submissions(name) and not self._find_common_column(name):
                self._ask_for_partial_output(f"The submissions also predict {name!r}, and the OOF files do not.")

    def _ask_for_partial_output(self, cause: str) -> None:
        choice = build_option_choice(f"write {self.task.target!r} alone", "--target", self.task.target)
        self.request.questionnaire.ask("target", f"{cause} The output would be incomplete.", [(choice, None)])

    def _select_header_model(self) -> Candidate | None:
        named = [model for model in self.models if _has_submission_header(model, self.task)]
        keys = {model: frozenset(column.key for column in model.columns) for model in named}
        headers = {model: tuple(filterfalse(is_index_name, model.profile.table.table.header)) for model in named}
        key_votes = Counter(keys.values())
        header_votes = Counter(headers.values())
        name_votes = Counter(map(frozenset, headers.values()))
        target_keys = frozenset(map(normalize_name, self.task.outputs))
        leader = max(
            named,
            key=lambda model: (
                self.is_labeled and keys[model] == target_keys,
                key_votes[keys[model]],
                name_votes[frozenset(headers[model])],
                header_votes[headers[model]],
            ),
            default=None,
        )
        is_supported = leader and (
            not self.is_labeled or keys[leader] == target_keys or 2 * key_votes[keys[leader]] > len(named)
        )
        return leader if is_supported else None

    def _get_majority_label_texts(self) -> list[str] | None:
        models = self.models[:MAX_SPELLING_MODEL_COUNT]
        spellings = (get_label_texts(model.columns[0], self.task) for model in models if len(model.columns) == 1)
        votes = Counter(tuple(texts) for texts in spellings if texts)
        return list(votes.most_common(1)[0][0]) if votes else None

    def _make_long(self, layout: Layout, form: TableProfile) -> Layout:
        table, pivot = form.table, form.table.pivot
        assert pivot
        groups = match_outputs([Column(name, np.zeros(1)) for name in layout.outputs], table.spec.long)
        if not groups:
            raise DataError(
                f"{form.label} has rows for {format_list(table.spec.long)}, and the blend predicts"
                f" {format_list(layout.outputs)}. Pass this competition's sample.",
                "columns",
            )
        names = dict(zip(get_names(next(iter(groups.values()))), table.spec.long))
        value_name = next((pivot.origins[name][0] for name in names if name in pivot.origins), pivot.header[-1])
        key = pivot.joined_key
        long_format = LongFormat(
            pivot.header,
            table.spec.id[0],
            value_name,
            names,
            key.separator if key else "",
            bool(key and key.is_name_first),
            None if key else table.spec.pivot,
        )
        return replace(layout, long_format=long_format)


def _is_class_pair(columns: Sequence[Column], task: Task) -> bool:
    """Return whether `columns` are the probabilities of both classes of a binary task."""
    if len(columns) != 2:
        return False
    is_named = bool(match_outputs(columns, sort_labels(task.classes), allows_numbers=True))
    return is_named or (is_sum_one(columns) and not is_prediction_name(columns[0].name))


def _has_submission_header(model: Candidate, task: Task) -> bool:
    if not model.profile.has_header or model.is_one_of_several or len(model.columns) > len(task.outputs):
        return False
    # A binary model's column for its positive class does not say what the competition calls the target.
    return not (
        task.is_binary and is_sum_one([column for column in model.profile.value_columns if column.is_fractional])
    )


def map_outputs(columns: Sequence[Column], task: Task, has_header: bool) -> dict[str, int] | None:
    """Return `Layout.outputs` for these output columns; None if their number does not fit the task."""
    if task.is_binary and len(columns) == 2:
        classes = sort_labels(task.classes)
        ordered = next(iter(match_outputs(columns, classes, allows_numbers=True).values()), columns)
        return {column.name: 0 if label == task.classes[1] else -1 for column, label in zip(ordered, classes)}
    if len(columns) != len(task.outputs):
        return {columns[0].name: 0} if len(columns) == 1 and task.is_multiclass else None
    groups = match_outputs(columns, task.outputs, allows_numbers=True) if has_header and len(columns) > 1 else {}
    return {column.name: index for index, column in enumerate(next(iter(groups.values()), columns))}


def get_label_texts(column: Column, task: Task) -> list[str] | None:
    """Return the task's classes as the column spells them; None if it contains other values."""
    if not task.classes or column.is_fractional or column.distinct_count > 2 * len(task.classes):
        return None
    labels = column.encode_categories()[1]
    if not (indices := match_labels(labels, task.classes)):
        return None
    texts = list(task.classes)
    for index, label in zip(indices, labels):
        texts[index] = label
    if len(labels) == 1 and len(texts) == 2 and labels[0] not in task.classes and all(map(as_boolean, texts)):
        # A sample of nothing but `False` shows how `True` is spelled.
        opposite = _OPPOSITES.get(labels[0].lower(), "1" if as_boolean(labels[0]) == "0" else "0")
        if labels[0].isupper():
            opposite = opposite.upper()
        elif labels[0].istitle():
            opposite = opposite.title()
        texts[1 - indices[0]] = opposite
    return texts


def _count_classes_per_cell(column: Column, task: Task) -> int | None:
    cells = [cell.split() for cell in column.text[:100].to_pylist()]
    counts = set(map(len, cells))
    is_uniform = len(counts) == 1 and 1 not in counts and all(match_labels(cell, task.classes) for cell in cells)
    return counts.pop() if is_uniform else None


def _validate_sample_labels(sample_table: TableProfile, column: Column, task: Task) -> None:
    """Numbered classes cannot be written as words, or counted from 1. Other values may be placeholders."""
    are_numbered = task.is_single_label and task.classes == tuple(map(str, range(len(task.classes))))
    if are_numbered and (column.numbers is None or (column.numbers == len(task.classes)).any()):
        example = column.text[0].as_py() if column.numbers is None else str(len(task.classes))
        if not all(word in task.classes for word in example.split()):
            raise DataError(
                f"The sample {sample_table.label} contains {example!r}, and the classes are numbered"
                f" {format_list(task.classes)}. Pass the original labels with --labels and --oof, or omit --sample to"
                " write the numbers.",
                "columns",
            )
