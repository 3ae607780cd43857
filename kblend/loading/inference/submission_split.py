"""Inference for the test split: the table that gives the rows and header, and each table's row order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kblend.data.plan import BY_POSITION, Source
from kblend.io.vocabulary import SUBMISSION_TOKENS, is_sample_name
from kblend.loading.alignment import RowAlignment, select_majority_table, select_test_reference
from kblend.loading.inference import order
from kblend.loading.inference.nearby import NearbyTables, is_test_name
from kblend.loading.inference.profiles import AlignedSample, TableProfile
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.splits import RowMatch, compare_rows
from kblend.loading.questions import build_option_choice, build_plan_choice

MIN_ORDER_TEST_ROW_COUNT = 30
MIN_PEER_CORRELATION = 0.5


@dataclass
class SubmissionSplit:
    """The aligned tables of the test split."""

    sample: AlignedSample
    reference: TableProfile
    row_sample: TableProfile | None
    """The table that the plan calls `sample`. It has exactly the test rows."""
    test_table: TableProfile | None
    orders: dict[TableProfile, str | None]

    def get_source(self, profile: TableProfile) -> Source:
        return replace(profile.table.spec.to_source(), order=self.orders.get(profile))


def find_sample(
    profiles: Sequence[TableProfile], samples: Sequence[TableProfile], nearby: NearbyTables, request: InferenceRequest
) -> TableProfile | None:
    """Return a table that is named as the sample and has the test rows, or else is short and has their id columns."""
    usual = _get_profile(profiles, select_majority_table([profile.table for profile in profiles]))
    has_oof = any("oof" in file.splits for file in request.files)
    candidates = list(samples)
    if has_oof or not usual.table.ids:
        candidates += nearby.iter_profiles(is_sample_name, [*profiles, *samples])
    complete = (
        sample for sample in candidates if sample.table.ids and compare_rows(sample, usual, request) == RowMatch.SAME
    )
    short = (
        sample
        for sample in candidates
        if _is_short(sample, usual) and sample.has_header and sample.table.spec.id == usual.table.spec.id
    )
    sample = next(complete, None) or next(short, None)
    # A table of several models does not show the submission's header, but an earlier submission of its rows does.
    if sample or not has_oof or not all(profile.block_name for profile in profiles):
        return sample
    earlier = nearby.iter_profiles(lambda stem: stem.casefold() in SUBMISSION_TOKENS, profiles)
    same_ids = (table for table in earlier if table.table.ids and table.table.spec.id == usual.table.spec.id)
    return next((table for table in same_ids if compare_rows(table, usual, request) == RowMatch.SAME), None)


def _is_short(sample_table: TableProfile, predictions: TableProfile) -> bool:
    return sample_table.row_count < predictions.row_count / 2


def _has_unknown_order(profile: TableProfile) -> bool:
    return not profile.table.ids and not (profile.file.statement and profile.file.statement.order)


def align_test_split(
    profiles: Sequence[TableProfile],
    sample_table: TableProfile | None,
    stated_test: TableProfile | None,
    nearby: NearbyTables,
    request: InferenceRequest,
) -> SubmissionSplit:
    usual = _get_profile(profiles, select_majority_table([profile.table for profile in profiles]))
    row_sample = None if sample_table and _is_short(sample_table, usual) else sample_table
    test_table = stated_test or _find_test_table(profiles, row_sample or usual, nearby, request)
    reference_table = select_test_reference(
        [usual.table], row_sample.table if row_sample else None, test_table.table if test_table else None
    )
    reference = _get_profile([*filter(None, [row_sample, test_table]), usual], reference_table)
    sample = AlignedSample(RowAlignment(reference_table, request.matches))
    sample.alignment.precompute_matches(profile.table for profile in profiles if profile.table.ids)
    orders: dict[TableProfile, str | None] = {}
    if test_table:
        orders[test_table] = order.align_profile(test_table, sample, None, request)
    test_rows = sample.alignment.rows.get(test_table.table) if test_table else None
    for profile in sorted(profiles, key=lambda profile: not profile.table.ids):
        # Arrays are predicted from the test table, whose order the sample need not have.
        if test_table and test_rows is not None and _has_unknown_order(profile):
            is_in_test_order = stated_test or _ask_for_test_table(test_table, reference, request)
            if is_in_test_order:
                sample.alignment.rows[profile.table], orders[profile] = test_rows, test_table.file.address
                continue
        has_peer = usual.table.ids and not profile.table.ids
        evidence = None
        if has_peer or profile.table.spec.id != usual.table.spec.id:
            evidence = order.build_peer_evidence(profile, (), usual, sample, request)
        orders[profile] = order.align_profile(profile, sample, evidence, request)
        is_order_doubtful = has_peer and not orders[profile] and sample.alignment.sorted_rows is not None
        if evidence and is_order_doubtful and profile.table in sample.alignment.rows:
            orders[profile] = _confirm_position(profile, usual, evidence(sample.alignment.rows[profile.table]), request)
    return SubmissionSplit(sample, reference, row_sample, test_table, orders)


def _confirm_position(
    profile: TableProfile, peer: TableProfile, z_score: float, request: InferenceRequest
) -> str | None:
    """Ask about an array that is unrelated to the other test predictions, when there are enough rows to tell."""
    if (
        z_score > min(order.SIGNIFICANT_Z_SCORE, MIN_PEER_CORRELATION * profile.row_count**0.5)
        or profile.row_count < MIN_ORDER_TEST_ROW_COUNT
        or len(peer.value_columns) < len(profile.value_columns)
    ):
        return None
    return request.questionnaire.ask(
        "models",
        f"{profile.label} has no ids, and row by row it is unrelated to {peer.label}. Which order do its rows have?"
        " If it is that of another table, pass that table with --test.",
        [(build_plan_choice("the same", f'order = "{BY_POSITION}"'), BY_POSITION)],
    )


def _get_profile(profiles: Sequence[TableProfile], table: object) -> TableProfile:
    return next(profile for profile in profiles if profile.table is table)


def _find_test_table(
    profiles: Sequence[TableProfile], reference: TableProfile, nearby: NearbyTables, request: InferenceRequest
) -> TableProfile | None:
    """Return the competition's test table, if its ids, order or columns are needed and it has the test rows."""
    needs_columns = any(not reference.get_column(name) for name in request.test_columns)
    if not (needs_columns or any(map(_has_unknown_order, profiles))):
        return None
    for table in nearby.iter_profiles(is_test_name, [reference, *profiles]):
        has_ids = table.table.ids and (reference.table.spec.id == table.table.spec.id or not reference.table.ids)
        if has_ids and table.has_header and compare_rows(table, reference, request) == RowMatch.SAME:
            return table
    return None


def _ask_for_test_table(test_table: TableProfile, reference: TableProfile, request: InferenceRequest) -> bool:
    return request.questionnaire.ask(
        "test",
        f"Some test predictions have no ids, and {test_table.label} and {reference.label} list the rows in different"
        " orders. Which order do the predictions have?",
        [
            (build_option_choice(f"that of {table.label}", "--test", table.file.address), table is test_table)
            for table in (test_table, reference)
        ],
    )
