"""The task, from the target and the shape of its predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from kblend.data.labels import as_boolean, match_labels, sort_labels
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.io.vocabulary import is_bound_name, parse_quantile_level
from kblend.loading.inference import statistics
from kblend.loading.inference.lists import describe_unsupported_cells, has_list_cells, list_distinct_items
from kblend.loading.inference.outputs import find_probability_run, match_outputs, strip_shared_role_tokens
from kblend.loading.inference.profiles import AlignedSample, TableProfile, get_names, is_diagnostic_name
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import is_categorical, is_probability, is_sum_one, to_floats
from kblend.loading.inference.target import Target
from kblend.loading.questions import build_plan_choice
from kblend.loading.targets import build_task, list_classes
from kblend.utils.arrays import to_one_hot
from kblend.utils.errors import DataError, format_list

type ColumnsByTable = Mapping[TableProfile, Sequence[Column]]
"""Each table's columns that may be predictions."""


def infer_labeled_task(
    target: Target,
    columns: ColumnsByTable,
    output_names: Sequence[str],
    sample: AlignedSample,
    request: InferenceRequest,
) -> Task:
    """`output_names` are the value columns of the sample or the test files."""
    stated, name = request.stated, target.names[0] if target.profile.has_header else "target"
    # Only the labels of rows that are predicted count, and not a row of totals or another part of the data.
    first = next(iter(columns))
    rows, label_rows = (sample.alignment.rows.get(profile.table) for profile in (first, target.profile))
    y_columns = [column.take(label_rows) for column in target.columns]
    if rows is not None and 0 < np.count_nonzero(rows < 0) <= 2:
        y_columns = [column.take(np.flatnonzero(rows >= 0)) for column in y_columns]
    if stated.task and (stated.outputs or (stated.classes and len(y_columns) == 1)):
        outputs = stated.outputs or (stated.classes if stated.task == "multiclass" else (name,))
        return Task(stated.task, outputs or (), stated.classes or (), name)
    if len(y_columns) > 1:
        return _infer_multioutput_task(target, y_columns, columns, request)
    y_true = y_columns[0].with_name(name)
    may_be_lists = not is_categorical(y_true) or stated.task == "lists" or _are_all_lists(columns)
    if may_be_lists and (task := infer_list_task(columns, name, request)):
        return task
    if task := _infer_label_set_task(y_true, columns, request) or infer_distribution_task(y_true, columns, request):
        return task
    is_classification = stated.task in ("binary", "multiclass") or (
        not stated.task and _is_classification(y_true, columns, sample, target)
    )
    if not is_classification:
        return Task.from_targets((name,), name)
    if y_true.is_fractional:
        return build_task([y_true], True, target.profile.label)
    if stated.classes and len(stated.classes) == 2:
        return Task.from_binary_targets((name,), stated.classes, name)
    classes = stated.classes or _infer_classes(
        list_classes(y_true, target.profile.label), target, columns, output_names, sample, request
    )
    if len(classes) > 2:
        return Task.from_classes(classes, name)
    if request.positive is not None:
        return build_task([y_true], True, target.profile.label, request.positive)
    return Task.from_binary_targets((name,), _orient_binary_classes(classes, target, columns, sample), name)


def _are_all_lists(columns: ColumnsByTable) -> bool:
    """Return whether the predictions are lists, and not labels that happen to have several words."""
    predictions = [column for found in columns.values() for column in found]
    return bool(predictions) and all(
        has_list_cells(column) and not is_categorical(column) for column in predictions[:10]
    )


def infer_list_task(columns: ColumnsByTable, target_name: str | None, request: InferenceRequest) -> Task | None:
    """Return the task of ranked lists if the tables predict nothing but several items in a cell."""
    is_stated = request.stated.task == "lists"
    if request.stated.task and not is_stated:
        return None
    lists = {profile: next(filter(has_list_cells, reversed(found)), None) for profile, found in columns.items()}
    if not is_stated:
        has_scores = any(statistics.is_continuous(column) for column in chain.from_iterable(columns.values()))
        if has_scores or not any(lists.values()):
            return None
        for profile, column in lists.items():
            if column and (content := describe_unsupported_cells(column)):
                raise build_unsupported_cells_error(profile, column, content)
    name = target_name or next(filter(None, lists.values()), next(iter(columns.values()))[-1]).name
    return Task("lists", (name,), (), name)


def build_unsupported_cells_error(profile: TableProfile, column: Column, content: str) -> DataError:
    return DataError(
        f"{profile.label} has {content} in column {column.name!r}, such as {column.text[0].as_py()[:40]!r}. kblend"
        " blends numbers, labels and lists of items. Save the scores that these were made from or, for lists, pass"
        " --task lists.",
        "not_a_number",
    )


def _infer_multioutput_task(
    target: Target, y_columns: Sequence[Column], columns: ColumnsByTable, request: InferenceRequest
) -> Task:
    pivot, kind = target.profile.table.pivot, request.stated.task
    names = tuple(pivot.origins.get(name, ("", name))[1] for name in target.names) if pivot else target.names
    are_binary = all(column.distinct_count <= 3 and len(column.encode_categories()[1]) <= 2 for column in y_columns)
    are_distributions = all(find_probability_run(found) for found in columns.values() if found)
    is_non_negative = all(column.numbers is not None and not (column.numbers < 0).any() for column in y_columns)
    is_one_hot = is_sum_one(y_columns) and np.any([to_floats(column) for column in y_columns], axis=0).all()
    if kind == "multiclass" or (not kind and (is_one_hot or (are_distributions and is_non_negative))):
        return Task.from_classes(names, "target")
    if kind == "multilabel" or (not kind and are_binary and all(map(_has_boolean_labels, y_columns))):
        return replace(build_task(y_columns, True), outputs=names)
    return Task.from_targets(names, names[0])


def _has_boolean_labels(column: Column) -> bool:
    return column.numbers is None or all(map(as_boolean, column.encode_categories()[1]))


def _infer_label_set_task(y_true: Column, columns: ColumnsByTable, request: InferenceRequest) -> Task | None:
    """Return the multi-label task if each cell of the target names some of the predicted columns."""
    scores = max(([column for column in found if column.is_fractional] for found in columns.values()), key=len)
    if y_true.numbers is not None or len(scores) < 2 or request.stated.task not in (None, "multilabel"):
        return None
    items = sort_labels(list_distinct_items(y_true, len(scores)))
    if len(items) < 2 or (is_categorical(y_true) and match_outputs(scores, y_true.encode_categories()[1])):
        return None
    names = strip_shared_role_tokens(get_names(scores))
    if set(items) <= set(names):
        return Task("multilabel", names, ("0", "1"), y_true.name)
    is_match = match_outputs(scores, items) or len(items) == len(scores) < y_true.distinct_count
    return Task("multilabel", tuple(items), ("0", "1"), y_true.name) if is_match else None


def infer_distribution_task(y_true: Column | None, columns: ColumnsByTable, request: InferenceRequest) -> Task | None:
    """Return the task of quantiles, a CDF, or a value and its spread: several outputs for one target."""
    kind = request.stated.task
    found = next((list(found) for found in columns.values() if len(found) > 1), None)
    if not found or (y_true and y_true.numbers is None) or kind not in (None, "quantiles", "cdf", "spread"):
        return None
    found = [column for column in found if column.numbers is not None]
    names = dict(zip(found, strip_shared_role_tokens(get_names(found))))
    target_name = y_true.name if y_true else found[0].name
    if kind == "spread":
        if len(found) != 2:
            raise DataError(
                f"--task spread needs a value and its spread, and the files have {format_list(names.values())}.",
                "columns",
            )
        return Task("spread", tuple(sorted(names.values(), key=is_diagnostic_name)), (), target_name)
    if kind == "cdf" or (not kind and statistics.is_cumulative(found) and not (y_true and is_probability(y_true))):
        task = Task("cdf", tuple(names.values()), (), target_name)
        if task.output_levels is not None or not y_true:
            return task
        if kind:
            raise DataError(
                f"--task cdf needs columns named after increasing values, not {format_list(task.outputs)}.", "columns"
            )
    levels = {column: level for column in found if (level := parse_quantile_level(column.name)) is not None}
    if len(levels) > 1:
        bounds = sorted(levels, key=levels.__getitem__)
    else:
        bounds = [column for column in found if kind or is_bound_name(column.name)]
        bounds = found if len(bounds) == 2 and len(found) == 3 else bounds
        bounds.sort(key=lambda column: np.nanmean(to_floats(statistics.sample_column(column))))
    is_ordered = len(bounds) > 1 and statistics.is_increasing(bounds) and len(set(levels.values())) == len(levels)
    if (kind and bounds) or (y_true and is_ordered and y_true.distinct_count > len(bounds)):
        return Task("quantiles", tuple(names[column] for column in bounds), (), target_name)
    return None


def find_class_columns(profile: TableProfile, columns: Sequence[Column], classes: Sequence[str]) -> list[Column]:
    """Return one model's columns if they are named after the classes, sum to 1, or are a whole array."""
    numeric = [column for column in columns if column.numbers is not None]
    if profile.has_header and (groups := match_outputs(numeric, classes, allows_numbers=True)):
        return next(iter(groups.values()))
    is_array = not profile.has_header and len(numeric) % len(classes) == 0
    return find_probability_run(numeric) or (numeric[: len(classes)] if is_array else [])


def _is_classification(y_true: Column, columns: ColumnsByTable, sample: AlignedSample, target: Target) -> bool:
    """Numbers are classes if the predictions are their probabilities. Among regressors, a classifier is a regressor."""
    if y_true.numbers is None:
        return True
    if not is_categorical(y_true):
        return False
    classes = y_true.encode_categories()[1]
    y_sample = to_floats(sample.get_column(target.profile, target.columns[0]))
    if len(classes) <= 2:
        if all(map(as_boolean, classes)) or float(classes[0]) == -1:
            return True
        values = [sample.get_values(profile, found[:1])[0] for profile, found in columns.items() if found]
        return not all(
            statistics.assess_regression(y_sample, row).is_on_scale and (row % 1 > 0).any() for row in values
        )
    indicators = np.where(
        np.isnan(y_sample), np.nan, to_one_hot(np.searchsorted(np.array(classes, float), y_sample), len(classes))
    )
    has_classifier = has_regressor = False
    for profile, found in columns.items():
        group = find_class_columns(profile, found, classes)
        is_logits = (
            len(group) == len(classes)
            and statistics.assess_multiclass(indicators, sample.get_values(profile, group)).score > 0
        )
        if len(group) >= len(classes) and (is_sum_one(group) or is_logits):
            has_classifier = True
        elif len(found) == 1 and found[0].is_fractional:
            has_regressor |= statistics.assess_regression(y_sample, sample.get_values(profile, found)[0]).score > 0
    return has_classifier and not has_regressor


def _infer_classes(
    labels: Sequence[str],
    target: Target,
    columns: ColumnsByTable,
    output_names: Sequence[str],
    sample: AlignedSample,
    request: InferenceRequest,
) -> tuple[str, ...]:
    """Return the classes in the order of the outputs, including any that the predictions have and the labels lack."""
    classes, y_true = tuple(labels), sample.get_column(target.profile, target.columns[0])
    if (y_true.numbers is None or classes[0] != "0") and (
        order := _find_encoded_order(y_true, len(classes), columns, sample)
    ):
        return order if set(order) == set(classes) else classes
    profile, run = max(
        ((profile, find_probability_run(found)) for profile, found in columns.items()), key=lambda item: len(item[1])
    )
    names = strip_shared_role_tokens(get_names(run))
    if len(run) > max(len(classes), 2):
        numbers = tuple(name.rpartition("_")[2] for name in names)
        return next((spelled for spelled in (names, numbers) if match_labels(classes, spelled)), classes)
    if classes != tuple(map(str, range(len(classes)))) or len(classes) == 2:
        return classes
    # Numbered classes take their names from a header.
    if len(run) == len(classes) and profile.has_header and not match_outputs(run, classes, allows_numbers=True):
        return names
    header = [Column(name, np.zeros(1)) for name in output_names]
    if len(header) != len(classes) or match_outputs(header, classes, allows_numbers=True):
        return classes
    names = strip_shared_role_tokens(output_names)
    orders = dict.fromkeys((names, tuple(sort_labels(names))))
    if len(orders) == 1:
        return names
    return request.questionnaire.ask(
        "classes",
        f"The target has class numbers, and the submission's header has the unsorted names {format_list(names)}. Which"
        " order do the numbers have? The original labels, passed with --labels, also show it.",
        [
            (build_plan_choice(format_list(order), f"classes = {list(order)}".replace("'", '"')), order)
            for order in orders
        ],
    )


def _find_encoded_order(
    y_true: Column, class_count: int, columns: ColumnsByTable, sample: AlignedSample
) -> tuple[str, ...]:
    """Return the labels in the order of their codes, if a table has an integer copy of the target."""
    for profile in columns:
        for column in profile.value_columns:
            codes = sample.get_column(profile, column)
            may_be_codes = column.integers is not None and codes.distinct_count == class_count
            if may_be_codes and statistics.are_equivalent(codes, y_true):
                return tuple(dict(sorted(zip(to_floats(codes).tolist(), y_true.text.to_pylist()))).values())
    return ()


def _orient_binary_classes(
    classes: Sequence[str], target: Target, columns: ColumnsByTable, sample: AlignedSample
) -> tuple[str, ...]:
    """The positive class is the true or greater one. Of two other words, it is the one that the models predict."""
    y_true = sample.get_column(target.profile, target.columns[0])
    if y_true.numbers is not None or all(map(as_boolean, classes)):
        return tuple(classes)
    is_second = (np.array(y_true.text.to_pylist()) == classes[1]).astype(float)
    single_z_scores: list[float] = []
    pair_z_scores: list[float] = []
    for profile, table_columns in columns.items():
        scores = [column for column in table_columns if column.is_fractional]
        z_scores = pair_z_scores if find_probability_run(scores) else single_z_scores
        z_scores += [statistics.compute_z_score(is_second, row) for row in sample.get_values(profile, scores[-1:])]
    is_reversed = np.median(single_z_scores or pair_z_scores or [0]) < 0
    return tuple(classes[::-1] if is_reversed else classes)
