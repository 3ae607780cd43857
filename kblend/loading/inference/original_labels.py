"""The training table's own copy of a target that the OOF files contain encoded or logged."""

from collections.abc import Sequence

from kblend.loading.inference.profiles import TableProfile
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.splits import SplitTables
from kblend.loading.inference.statistics import are_equal, are_equivalent, find_exact_transform, to_floats
from kblend.loading.inference.target import Target, TargetSearch
from kblend.loading.questions import build_option_choice


def consult_train_table(
    search: TargetSearch, target: Target | None, groups: SplitTables, request: InferenceRequest
) -> tuple[Target | None, TableProfile | None]:
    """Return the target, and the training table if the OOF files need its columns or its row order.

    The table is often large, so it is read only if something depends on it.
    """
    profiles = groups.by_split["oof"]
    needs_columns = request.requires_train_table or any(
        not any(profile.get_column(name) for profile in profiles) for name in request.referenced_columns
    )
    needs_order = len({bool(profile.table.ids) for profile in profiles}) > 1
    writes_output = bool(groups.by_split["sub"] or request.metric == "rmsle" or request.stated.inverse)
    checks_original = target is not None and not request.stated.target
    if not (needs_columns or needs_order or (checks_original and writes_output)):
        return target, None
    tables = list_train_tables(search, groups.others)
    if target and checks_original:
        target = _prefer_original_labels(target, tables, search)
    unused = (table for table in tables if not target or table.table is not target.profile.table)
    return target, next(unused, None) if needs_columns or needs_order else None


def list_train_tables(search: TargetSearch, others: Sequence[TableProfile]) -> list[TableProfile]:
    """Return the training tables that have every OOF row."""
    return [profile for profile in search.iter_external_tables(others) if search.align(profile) == 1]


def _prefer_original_labels(target: Target, train_tables: Sequence[TableProfile], search: TargetSearch) -> Target:
    """Return the training table's equivalent of `target`, so that the output gets the real labels and units."""
    request, sample = search.request, search.get_sample(target)
    if len(target.columns) > 1:
        return target
    for profile in train_tables:
        columns = sorted(profile.value_columns, key=lambda column: column.name not in search.output_names)
        for column in columns:
            if not column.is_fractional and column.distinct_count != target.columns[0].distinct_count:
                continue
            train_sample = search.sample.get_column(profile, column)
            if not are_equivalent(train_sample, sample):
                continue
            original = Target(profile, [column], f"it is the original of {target.names[0]!r} in {target.profile.label}")
            if are_equal(train_sample, sample):
                # If most OOF files do not have the target, then the training table's row order is the natural one.
                holders = [other for other in search.oof if other.get_column(target.names[0])]
                return target if 2 * len(holders) > len(search.oof) else original
            if sample.numbers is None:
                return target
            if train_sample.numbers is None:
                return original
            transform = find_exact_transform(to_floats(sample), to_floats(train_sample))
            if not (transform or column.name in search.output_names or column.numbers is None):
                continue
            if not transform or transform.kind == "divided":
                return original
            if "log" in transform.kind:
                return target
            if request.metric in (None, "rmsle") or request.stated.inverse:
                return original
            return _ask_for_metric_units(target, original, request)
    return target


def _ask_for_metric_units(logged: Target, original: Target, request: InferenceRequest) -> Target:
    choices = [
        (build_option_choice(units, "--labels", target.profile.file.address, "--target", target.names[0]), target)
        for units, target in (("logarithms", logged), ("original units", original))
    ]
    text = (
        f"{logged.names[0]!r} in {logged.profile.label} is the logarithm of {original.names[0]!r} in"
        f" {original.profile.label}. In which units is the metric computed?"
    )
    return request.questionnaire.ask("target", text, choices)
