"""Which tables are about the OOF rows, which about the test rows, and which about neither."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from kblend.data.plan import SPLITS
from kblend.io.vocabulary import (
    LABEL_TOKENS,
    METADATA_TOKENS,
    PREDICTION_TOKENS,
    SUBMISSION_TOKENS,
    build_pairing_key,
    has_token,
    is_id_name,
    is_index_name,
    is_prediction_name,
    is_sample_name,
    list_model_tokens,
    strip_fold_number,
    strip_role_tokens,
)
from kblend.loading.alignment import MIN_OVERLAP, RowAlignment, select_majority_table
from kblend.loading.inference.profiles import TableProfile
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inputs import InputFile
from kblend.loading.questions import build_option_choice

MAX_LENGTH_RATIO = 1.25
"""An array whose length is this close to the others' has extra or missing rows, and is not about other rows."""


class RowMatch(IntEnum):
    NONE = 0
    PARTIAL = 1
    SAME = 2


@dataclass
class SplitTables:
    by_split: dict[str, list[TableProfile]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    samples: list[TableProfile] = field(default_factory=list)
    others: list[TableProfile] = field(default_factory=list)
    """They are not predictions, but may contain the labels."""


def mark_counterparts(files: Sequence[InputFile]) -> list[InputFile]:
    """Mark the OOF and test files that share a model's name, such as `oof_lgb_weights` and `sub_lgb_weights`."""
    groups: dict[str, list[InputFile]] = defaultdict(list)
    for file in files:
        name = strip_fold_number(" ".join(file.names))
        if set(list_model_tokens(name)) - LABEL_TOKENS - METADATA_TOKENS and not is_id_name(strip_role_tokens(name)):
            groups[build_pairing_key(name, is_loose=True)].append(file)
    marked = set()
    for group in groups.values():
        splits = {min(file.splits) if len(file.splits) == 1 else file.named_split for file in group}
        has_role = any(has_token(file.stem, PREDICTION_TOKENS | SUBMISSION_TOKENS) for file in group)
        if splits >= set(SPLITS) and (has_role or (len(group[0].splits) == 1 and not group[0].named_split)):
            marked.update(group)
    return [replace(file, has_counterpart=True) if file in marked else file for file in files]


def assign_splits(
    profiles: Sequence[TableProfile], labels: TableProfile | None, request: InferenceRequest
) -> SplitTables:
    """Group the tables by their rows. A table in a group is never ignored for its name."""
    result = SplitTables(samples=_find_samples(profiles))
    profiles = [profile for profile in profiles if profile not in result.samples]
    anchors: dict[str, TableProfile] = {}
    for split in sorted(SPLITS, key=lambda split: not any(_is_named_for(profile, split) for profile in profiles)):
        candidates = [profile for profile in profiles if split in profile.file.splits]
        candidates = [profile for profile in candidates if not _is_run_record(profile)] or candidates
        if anchors:
            other_anchor = next(iter(anchors.values()))
            unclaimed = [
                profile
                for profile in candidates
                if profile.file.splits == {split}
                or profile.file.named_split == split
                or compare_rows(profile, other_anchor, request) < RowMatch.SAME
            ]
            candidates = unclaimed or [profile for profile in candidates if profile.file.named_split is None]
        if candidates:
            anchors[split] = _select_anchor(candidates, split, labels if split == "oof" else None, profiles)
    outside = []
    for profile in profiles:
        if chosen := _choose_split(profile, anchors, profiles, request):
            result.by_split[chosen].append(profile)
        else:
            outside.append(profile)
    keys = {_get_key(profile) for group in result.by_split.values() for profile in group}
    for profile in outside:
        _dismiss_table(profile, anchors, _get_key(profile) in keys - {""}, request)
    for profile in result.samples:
        request.ignore(profile.label, "", "it is named as a sample, and no OOF file has its name")
    result.others = outside
    return result


def _is_run_record(profile: TableProfile) -> bool:
    return not (profile.file.is_explicit or profile.has_role_name) and has_token(profile.file.stem, METADATA_TOKENS)


def _get_key(profile: TableProfile) -> str:
    return build_pairing_key(" ".join(profile.file.names), is_loose=True)


def _is_named_for(profile: TableProfile, split: str) -> bool:
    return split in profile.file.splits and (len(profile.file.splits) == 1 or profile.file.named_split == split)


def _find_samples(profiles: Sequence[TableProfile]) -> list[TableProfile]:
    """A sample is named as one, and has no OOF counterpart."""
    named = [profile for profile in profiles if profile.file.model_name is None and is_sample_name(profile.file.stem)]
    oof = [profile for profile in profiles if profile.file.splits == {"oof"} or profile.file.named_split == "oof"]
    oof_keys = {_get_key(profile) for profile in oof if profile.file.named_split != "sub"}
    return [profile for profile in named if _get_key(profile) not in oof_keys]


def _select_anchor(
    profiles: Sequence[TableProfile], split: str, labels: TableProfile | None, all_profiles: Sequence[TableProfile]
) -> TableProfile:
    """Return a table with the rows of most of the tables that are best named for `split`."""

    counterpart_keys = {_get_key(profile) for profile in all_profiles if profile.file.named_split != split} - {""}

    lengths = Counter(profile.row_count for profile in profiles if _has_prediction_column(profile))

    def compute_name_rank(profile: TableProfile) -> tuple[bool, ...]:
        named_split = profile.file.named_split
        has_counterpart = named_split == split and _get_key(profile) in counterpart_keys
        is_prediction = (profile.has_role_name and not profile.has_metadata_name) or has_counterpart
        return (
            profile.file.model_name is not None,
            named_split in (split, None) or all(other.file.named_split == named_split for other in profiles),
            len(profile.file.splits) == 1
            and _has_prediction_column(profile)
            and 3 * lengths[profile.row_count] > 2 * len(profiles),
            is_prediction and named_split == split,
            is_prediction,
            not profile.has_metadata_name,
        )

    best_rank = max(map(compute_name_rank, profiles))
    best = [profile for profile in profiles if compute_name_rank(profile) == best_rank]
    # Tables of scores and weights are often named after the predictions, but are far shorter.
    best = [profile for profile in best if profile.row_count >= MIN_OVERLAP * max(other.row_count for other in best)]
    votes = Counter(profile.row_count for profile in best)
    row_count = max(votes, key=lambda count: (labels is not None and count == labels.row_count, votes[count], count))
    tables = {profile.table: profile for profile in reversed(best) if profile.row_count == row_count}
    return tables[select_majority_table(list(reversed(tables)))]


def _has_prediction_column(profile: TableProfile) -> bool:
    return not profile.has_metadata_name and any(map(is_prediction_name, profile.table.table.header))


def compare_rows(profile: TableProfile, anchor: TableProfile, request: InferenceRequest) -> RowMatch:
    """Compare by the ids if both tables have the same kind, and otherwise by the number of rows."""
    is_same_length = profile.row_count == anchor.row_count
    ids, anchor_ids = profile.table.ids, anchor.table.ids
    if ids and anchor_ids and not (is_index_name(ids[0].name) ^ is_index_name(anchor_ids[0].name)):
        rows = RowAlignment(anchor.table, request.matches).match_ids(profile.table)
        shared_count = anchor.row_count if rows is None else np.count_nonzero(rows >= 0)
        if is_same_length:
            return RowMatch.SAME if shared_count == anchor.row_count else RowMatch.PARTIAL
        is_subset = shared_count >= max(MIN_OVERLAP * anchor.row_count, min(profile.row_count, anchor.row_count) / 2)
        return RowMatch.PARTIAL if is_subset else RowMatch.NONE
    if is_same_length:
        return RowMatch.SAME
    lengths = profile.row_count, anchor.row_count
    return RowMatch.PARTIAL if max(lengths) <= MAX_LENGTH_RATIO * min(lengths) else RowMatch.NONE


def _choose_split(
    profile: TableProfile, anchors: dict[str, TableProfile], profiles: Sequence[TableProfile], request: InferenceRequest
) -> str | None:
    file = profile.file
    if file.model_name is not None:
        return min(file.splits)
    matches = {split: compare_rows(profile, anchors[split], request) for split in file.splits & anchors.keys()}
    best_match = max(matches.values(), default=RowMatch.NONE)
    splits = sorted(split for split, match in matches.items() if match == best_match)
    if len(splits) > 1:
        # With equal rows the name decides. An unnamed file is of the split that no file is named for.
        is_oof_named = any(other.file.named_split == "oof" and other.has_role_name for other in profiles)
        is_oof_named |= not any(other.file.named_split == "sub" for other in profiles)
        splits = [file.named_split or ("sub" if is_oof_named else "oof")]
    if not splits:
        return None
    split, anchor = splits[0], anchors[splits[0]]
    is_named_for_other = file.named_split not in (None, split) and anchor.file.named_split != file.named_split
    if best_match == RowMatch.SAME:
        is_mixed_directory = all(other.file.named_split for other in profiles if other.file.splits == file.splits)
        return None if is_named_for_other and is_mixed_directory and len(file.splits) == 1 else split
    if is_named_for_other:
        return None
    # These stay, so that execution reports exactly which rows they lack.
    has_same_header = profile.has_header and profile.table.table.header == anchor.table.table.header
    is_unnamed_group = not anchor.has_role_name and not profile.has_metadata_name
    is_prediction = (profile.has_role_name and not profile.has_metadata_name) or is_unnamed_group
    return split if (has_same_header and not profile.has_metadata_name) or (best_match and is_prediction) else None


def _dismiss_table(
    profile: TableProfile, anchors: dict[str, TableProfile], has_counterpart: bool, request: InferenceRequest
) -> None:
    """Ignore a table outside both groups if its name agrees that it is no prediction for them, and else ask."""
    file = profile.file
    splits = sorted(file.splits & anchors.keys())
    if not splits:
        request.ignore(profile.label, "", "it has the rows of the other split")
        return
    anchor = anchors[file.named_split if file.named_split in splits else splits[0]]
    is_summary = profile.row_count < MIN_OVERLAP * anchor.row_count and profile.has_header and not file.is_explicit
    if file.named_split not in (None, *splits) or (has_counterpart and not file.is_explicit and len(splits) == 1):
        request.ignore(profile.label, "", "its name and its rows are those of the other split")
    elif profile.has_metadata_name or is_summary or not (profile.has_role_name or file.is_explicit):
        request.ignore(profile.label, "", "it is about other rows, and is not named as their predictions")
    elif request.included.patterns and not request.included.match(*file.spellings):
        request.ignore(profile.label, "", "--models does not match it")
    else:
        request.questionnaire.ask(
            "exclude",
            f"{profile.label} has {profile.row_count:,} rows that are not the {anchor.row_count:,} rows of"
            f" {anchor.label}. If it is a model, save it with those rows.",
            [(build_option_choice("omit it", "--exclude", file.address), None)],
            is_first_suggested=not file.is_explicit,
        )
        request.ignore(profile.label, "", "it is about other rows than the predictions")
