"""Which OOF model goes with which test predictions, and what the model is called. Nothing pairs by position."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from kblend.data.explanation import Choice
from kblend.data.plan import Names
from kblend.io.vocabulary import (
    SUBMISSION_TOKENS,
    build_pairing_key,
    has_token,
    list_model_tokens,
    strip_named_score,
    strip_role_tokens,
    strip_score,
)
from kblend.loading.inference.candidates import Candidate
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.questions import build_option_choice, build_plan_choice
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, format_list

type Model = dict[str, Candidate]
"""By split."""
type KeyFunction = Callable[[Candidate], Hashable]
"""It returns None for a candidate that it cannot identify."""
MAX_RESIDUAL_FRACTION = 2e-3
"""A column whose variance the paired models explain up to this fraction is a blend of them."""
MIN_ROWS_PER_COEFFICIENT = 4
"""With fewer rows, any column is close to a blend of the paired models."""
MAX_COMPARED_MODEL_COUNT = 50
MONOTONICITY_TOLERANCE = 1e-6
MAX_LISTED_CHOICES = 6
NAME_OPTION_COUNT = 5


class Pairing:
    def __init__(
        self,
        oof: Sequence[Candidate],
        test: Sequence[Candidate],
        get_values: Callable[[str, Candidate], Array],
        request: InferenceRequest,
    ) -> None:
        """`get_values` returns a one-dimensional sample of a candidate of a split, aligned within that split."""
        self.unpaired, self.get_values, self.request = {"oof": list(oof), "sub": list(test)}, get_values, request
        self.models: list[Model] = []
        self.directories = get_distinct_directories(oof) | get_distinct_directories(test)

    def pair_models(self) -> list[Model]:
        parents = {split: {_get_parent(candidate) for candidate in found} for split, found in self.unpaired.items()}
        shared_parents = parents["oof"] & parents["sub"]
        for reason, get_key, is_file_level in self._iter_keys(shared_parents):
            if all(self.unpaired.values()):
                self._pair_by_key(reason, get_key, is_file_level)
        self._drop_redundant()
        self._ask_for_pairs()
        self._report_unpaired()
        return self.models

    def _iter_keys(self, shared_parents: set[Path | None]) -> Iterator[tuple[str, KeyFunction, bool]]:
        """Yield the pairing key at each precision, and whether it ignores the column's name."""
        loose_key = partial(build_pairing_key, is_loose=True)

        def get_path(candidate: Candidate) -> str:
            return " ".join((*self.directories[candidate], candidate.profile.file.stem, candidate.profile.block_name))

        def get_scope(candidate: Candidate) -> Path | None:
            """A directory that has both splits is one experiment's, so its files pair only with each other."""
            return parent if (parent := _get_parent(candidate)) in shared_parents else None

        def get_model_key(candidate: Candidate) -> Hashable:
            stem = "" if candidate.is_one_of_several else candidate.profile.file.stem
            return next(filter(None, map(loose_key, (candidate.profile.block_name, stem, candidate.name))), None)

        def get_scoped_model_key(candidate: Candidate) -> Hashable:
            key = get_model_key(candidate)
            return (get_scope(candidate), key) if key else None

        def get_scoped_file_key(candidate: Candidate) -> Hashable:
            key = loose_key(f"{candidate.profile.file.stem} {candidate.profile.block_name}")
            return (get_scope(candidate), key) if key else None

        def get_path_key(candidate: Candidate) -> str:
            return build_pairing_key(strip_named_score(get_path(candidate)))

        file_keys: dict[str, KeyFunction] = {
            "stated": _get_stated_key,
            "the same name": get_path,
            "the same name apart from role tokens": get_path_key,
            "the same name apart from scores and spelling": lambda candidate: loose_key(get_path(candidate)),
            "the same file name": get_scoped_file_key,
        }
        column_keys: list[Callable[[str], str]] = [str, build_pairing_key, loose_key]
        for reason, get_file_key in file_keys.items():
            for get_column_key in column_keys:
                yield reason, partial(_combine_keys, get_file_key, get_column_key), False
            yield reason, get_file_key, True
        yield "the same model name", get_scoped_model_key, False
        yield "the only models in their directory", get_scope, True
        if len(shared_parents) < 2:
            yield "the same model name", get_model_key, False
        if not self.models:
            yield "the only models", lambda _: True, True

    def _pair_by_key(self, reason: str, get_key: KeyFunction, is_file_level: bool) -> None:
        paired_tables = {candidate.profile.table for model in self.models for candidate in model.values()}
        groups: dict[Hashable, dict[str, list[Candidate]]] = defaultdict(lambda: {"oof": [], "sub": []})
        for split, candidates in self.unpaired.items():
            for candidate in candidates:
                is_stated = candidate.profile.file.model_name is not None
                is_used = is_file_level and candidate.is_one_of_several and candidate.profile.table in paired_tables
                is_reserved = is_stated and reason != "stated" and self._has_stated_partner(candidate, split)
                if not (is_used or is_reserved) and (key := get_key(candidate)) is not None:
                    groups[key][split].append(candidate)
        for group in groups.values():
            if not all(group.values()):
                continue
            is_by_name = not reason.startswith("the only")
            oof, test = group["oof"], group["sub"]
            if is_by_name:
                oof = self._select_preferred("oof", oof, test)
            if is_by_name or len({candidate.profile.table for candidate in test}) == 1:
                test = self._select_preferred("sub", test, oof)
            if len(oof) > 1 or len(test) > 1:
                continue
            self._add_pair(oof[0], test[0], reason)
            if is_file_level or not test[0].is_one_of_several:
                for alternative in group["sub"]:
                    if alternative is not test[0]:
                        self._drop("sub", alternative, f"{test[0].label} is used for the same model")

    def _has_stated_partner(self, candidate: Candidate, split: str) -> bool:
        name = candidate.profile.file.model_name
        return bool(name) and any(file.model_name == name and split not in file.splits for file in self.request.files)

    def _select_preferred(
        self, split: str, candidates: list[Candidate], partners: Sequence[Candidate]
    ) -> list[Candidate]:
        """Choose among candidates with one key, such as raw test predictions and the submission made from them."""
        partner, has_one_partner = partners[0], len(partners) == 1
        partner_tokens = set(list_model_tokens(partner.profile.file.stem))

        def is_named_after_partner(candidate: Candidate) -> bool:
            tokens = set(list_model_tokens(candidate.name))
            return candidate.is_one_of_several and bool(tokens) and tokens <= partner_tokens

        def is_named_as_oof(candidate: Candidate) -> bool:
            name = f"{candidate.profile.file.stem} {candidate.name}"
            return not candidate.is_one_of_several and has_token(name, {"oof"})

        preferences: list[Callable[[Candidate], bool]] = [
            lambda candidate: candidate.has_hard_labels == partner.has_hard_labels,
            lambda candidate: has_one_partner and is_named_after_partner(candidate),
            lambda candidate: has_one_partner and not build_pairing_key(candidate.name, is_loose=True),
            lambda candidate: split == "oof" and is_named_as_oof(candidate),
            lambda candidate: split == "sub" and not has_token(candidate.profile.file.stem, SUBMISSION_TOKENS),
            lambda candidate: split == "sub" and candidate.profile.has_role_name,
            lambda candidate: has_one_partner and not self._is_copy_of_paired(split, candidate),
        ]
        for is_preferred in preferences:
            if len(candidates) > 1:
                candidates = list(filter(is_preferred, candidates)) or candidates
        first, *others = candidates
        are_copies = all(
            other.profile is first.profile
            and np.array_equal(self.get_values(split, other), self.get_values(split, first))
            for other in others
        )
        return [first] if are_copies and has_one_partner else candidates

    def _is_copy_of_paired(self, split: str, candidate: Candidate) -> bool:
        candidates = (*self.unpaired[split], *(model[split] for model in self.models))
        others = [other for other in candidates if other.profile is not candidate.profile]
        order = np.argsort(self.get_values(split, candidate), kind="stable")
        return any(
            (np.diff(self.get_values(split, other)[order]) > -MONOTONICITY_TOLERANCE).all()
            for other in others[:MAX_COMPARED_MODEL_COUNT]
            if not other.has_hard_labels
        )

    def _add_pair(self, oof: Candidate, test: Candidate, reason: str) -> None:
        self.unpaired["oof"].remove(oof)
        self.unpaired["sub"].remove(test)
        if reason != "stated":
            reason = f"it pairs with {oof.label}: {reason}"
        self.models.append({"oof": oof, "sub": replace(test, reason=reason)})

    def _drop(self, split: str, candidate: Candidate, reason: str) -> None:
        self.unpaired[split].remove(candidate)
        for column in candidate.columns:
            self.request.ignore(candidate.profile.label, column.name, reason)

    def _drop_redundant(self) -> None:
        """Drop the unpaired candidates that could add nothing: blends of the paired models, and hard labels."""
        for split, other_split in (("sub", "oof"), ("oof", "sub")):
            if not (self.models and all(self.unpaired.values())):
                return
            paired = np.nan_to_num([self.get_values(split, model[split]) for model in self.models])
            design = np.column_stack([np.ones(paired.shape[1]), *paired])
            has_hard_partner = any(other.has_hard_labels for other in self.unpaired[other_split])
            for candidate in list(self.unpaired[split]):
                values = np.nan_to_num(self.get_values(split, candidate))
                residuals = values - design @ np.linalg.lstsq(design, values)[0]
                has_enough_rows = len(values) > MIN_ROWS_PER_COEFFICIENT * design.shape[1]
                if has_enough_rows and residuals.var() <= MAX_RESIDUAL_FRACTION * values.var():
                    self._drop(split, candidate, "it has no counterpart, and is a blend of the paired models")
                elif candidate.has_hard_labels and not has_hard_partner:
                    self._drop(split, candidate, "it has no counterpart, and is hard labels")

    def _ask_for_pairs(self) -> None:
        if self.request.included.patterns and self.models:
            self.unpaired["sub"] = [
                candidate
                for candidate in self.unpaired["sub"]
                if self.request.included.match(*candidate.spellings, *candidate.profile.file.spellings)
            ]
        for oof in list(self.unpaired["oof"]):
            if not (tests := self.unpaired["sub"]):
                return
            related = [test for test in tests if self._is_name_within(oof, test)]
            is_suggested = (
                len(related) == 1
                and sum(self._is_name_within(other, related[0]) for other in self.unpaired["oof"]) == 1
            )
            choices: list[tuple[Choice, Candidate | None]] = [
                (self._build_pair_choice(oof, test), test)
                for test in list(dict.fromkeys([*related, *tests]))[:MAX_LISTED_CHOICES]
            ]
            selector = oof.selector if oof.is_one_of_several else oof.profile.block_name or oof.profile.file.address
            omission = build_option_choice("none, so omit the model", "--exclude", selector), None
            choices = [*choices, omission] if is_suggested or not self.models else [omission, *choices]
            text = f"No name pairs {oof.label} with test predictions. Which are its test predictions?"
            if test := self.request.questionnaire.ask("models", text, choices, is_suggested):
                self._add_pair(oof, test, "answered")
            else:
                self._drop("oof", oof, "it has no test predictions")

    def _is_name_within(self, oof: Candidate, test: Candidate) -> bool:
        """Return whether one name's tokens are all in the other, and the two have the same level."""
        first, second = (set(list_model_tokens(strip_score(_get_short_name(candidate)))) for candidate in (oof, test))
        oof_values, test_values = self.get_values("oof", oof), self.get_values("sub", test)
        is_same_level = abs(np.nanmedian(oof_values) - np.nanmedian(test_values)) < np.nanstd(oof_values)
        return bool(first and second and (first <= second or second <= first) and is_same_level)

    @staticmethod
    def _build_pair_choice(oof: Candidate, test: Candidate) -> Choice:
        is_partial_file = any(candidate.is_one_of_several or candidate.profile.block_name for candidate in (oof, test))
        if is_partial_file or not oof.profile.file.path:
            entry = f'sub = {{ file = "{test.source.files[0]}", columns = {list(test.source.columns or ())} }}'
            return build_plan_choice(test.label, entry.replace("'", '"'))
        return build_option_choice(test.label, "--pair", oof.profile.file.address, test.profile.file.address)

    def _report_unpaired(self) -> None:
        for split, missing in (("oof", "test predictions"), ("sub", "OOF predictions")):
            candidates = self.unpaired[split]
            remedy = "pass --pair OOF SUB" + (", or --mix for a submission alone" if split == "sub" else "")
            if not candidates:
                continue
            if not self.models:
                labels = format_list(candidate.label for candidate in candidates)
                raise DataError(f"No {missing} were found for {labels}. Check the paths, or {remedy}.", "unpaired")
            groups = [[candidate] for candidate in candidates] if self.request.diagnostics.is_tolerant else [candidates]
            for group in groups:
                labels = format_list(
                    candidate.label if candidate.is_one_of_several else candidate.profile.label for candidate in group
                )
                names = format_list(strip_role_tokens(name) or name for name in map(_get_short_name, group))
                self.request.diagnostics.add_finding(
                    names, "one_sided", f"Omitted, having no {missing}: {labels}. To use one, {remedy}.", "warning"
                )
            for candidate in list(candidates):
                self._drop(split, candidate, f"it has no {missing}")


def _combine_keys(get_file_key: KeyFunction, get_column_key: Callable[[str], str], candidate: Candidate) -> Hashable:
    file_key = get_file_key(candidate)
    return None if file_key is None or not candidate.is_one_of_several else (file_key, get_column_key(candidate.name))


def _get_stated_key(candidate: Candidate) -> Hashable:
    file = candidate.profile.file
    if file.model_name is None:
        return None
    return file.model_name, "" if file.statement else build_pairing_key(candidate.profile.block_name)


def _get_parent(candidate: Candidate) -> Path | None:
    file = candidate.profile.file
    if not file.path:
        return None
    member_directories = file.directories[-1:] if ":" in file.address else ()
    return file.path.absolute().parent.joinpath(*member_directories)


def _get_short_name(candidate: Candidate) -> str:
    if candidate.is_one_of_several:
        return candidate.name
    return candidate.profile.block_name or candidate.profile.file.stem


def get_distinct_directories(candidates: Sequence[Candidate]) -> dict[Candidate, Names]:
    """Return each candidate's directories below those that all of them share."""
    levels = zip(*(candidate.profile.file.directories for candidate in candidates))
    shared_count = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {candidate: candidate.profile.file.directories[shared_count:] for candidate in candidates}


def name_models(models: Sequence[Model], keeps_file_stems: bool) -> dict[str, Model]:
    """Return the models by the shortest names that tell them apart."""
    leaders = [model.get("oof") or model["sub"] for model in models]
    directories = get_distinct_directories(leaders)
    stems = [strip_role_tokens(leader.profile.file.stem) for leader in leaders]
    are_directories_names = (
        len({directories[leader] for leader in leaders}) == len(leaders)
        and all(directories.values())
        and (len(set(stems)) < len(stems) or not all(stems))
    )
    options = [
        _list_name_options(leader, directories[leader], are_directories_names, keeps_file_stems) for leader in leaders
    ]
    names = [option[0] for option in options]
    for level in range(1, NAME_OPTION_COUNT):
        counts = Counter(names)
        names = [option[level] if counts[name] > 1 else name for name, option in zip(names, options)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"Two models are called {duplicates[0]!r}. Give them different names.", "duplicate")
    return dict(zip(names, models))


def _list_name_options(
    candidate: Candidate, directories: Names, is_named_by_directory: bool, keeps_file_stem: bool
) -> list[str]:
    """Return the candidate's possible names, from the shortest to the most specific."""
    file, block_name = candidate.profile.file, candidate.profile.block_name
    column = candidate.name if candidate.is_one_of_several else ""
    short_column = strip_role_tokens(column) or column
    stem = file.stem if keeps_file_stem else strip_role_tokens(file.stem)
    directory = "/".join(filter(None, map(strip_role_tokens, directories)))
    parent = strip_role_tokens(file.path.absolute().parent.name) if file.path else ""
    short_name = directory.rpartition("/")[2] if is_named_by_directory else stem
    file_name = file.model_name or short_name or directory or parent or file.stem or "model"

    def join(*parts: str) -> str:
        return "/".join(filter(None, parts))

    if file.statement or (file.model_name and not (column or block_name)):
        return [file_name] * NAME_OPTION_COUNT
    is_matrix = not candidate.profile.has_header and (file.path or file.model_name)
    return [
        join(block_name, short_column) if (column and not is_matrix) or block_name else join(file_name, short_column),
        join(file.model_name or join(directory, stem), block_name, short_column) or file_name,
        join(directory, file.stem, block_name, short_column),
        join(directory, file.stem, block_name, column),
        join(file.address, block_name, column),
    ]
