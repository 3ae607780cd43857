"""Which column is the target. It needs a name signal, and predictions that have skill against it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import chain

import numpy as np

from kblend.data.plan import BY_ID, FIRST_ROWS, Names
from kblend.data.table import Column
from kblend.data.transforms import MAX_LOG_VALUE
from kblend.io import vocabulary
from kblend.io.vocabulary import has_token, is_label_name, is_model_name, is_prediction_name
from kblend.loading.alignment import RowAlignment, select_majority_table
from kblend.loading.inference import statistics
from kblend.loading.inference.lists import list_distinct_items
from kblend.loading.inference.nearby import NearbyTables, is_test_name, is_train_name
from kblend.loading.inference.outputs import find_probability_run, get_output_key, match_outputs
from kblend.loading.inference.profiles import (
    AlignedSample,
    TableProfile,
    get_names,
    is_diagnostic_name,
    list_eligible_columns,
    select_predictors,
)
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.splits import MAX_LENGTH_RATIO
from kblend.loading.inference.statistics import Skill, are_equal, are_equivalent, is_categorical, to_floats
from kblend.loading.questions import build_option_choice
from kblend.loading.targets import encode_classes
from kblend.utils.arrays import Array, to_one_hot
from kblend.utils.errors import DataError, UsageError, format_list

MAX_COMPARED_TABLE_COUNT = 7
"""OOF tables that are compared. They give a majority that one odd file cannot sway."""
MAX_PREDICTOR_COUNT = 12
MAX_HEADER_COUNT = 30
"""One table for each distinct header is compared, up to this many."""
MAX_TARGET_COUNT = 300
MIN_COVERAGE = 0.9
MIN_LABEL_AGREEMENT = 0.95
SUFFICIENT_SKILL = 0.05
"""Once a table's predictions remove this fraction of a candidate's loss, no other table is assessed."""
MIN_CLEAR_LOSS_RATIO = 1.25
"""A candidate is suggested if the loss that remains on each other one is this many times its own."""
NO_SKILL = Skill()


class NameSignal(IntEnum):
    NONE = 0
    CIRCUMSTANTIAL = 1
    """It is equal across files, the only column that is no prediction, or in a table of labels."""
    NAMED = 2
    GROUND_TRUTH = 3


@dataclass(frozen=True, eq=False)
class Target:
    profile: TableProfile
    columns: list[Column]
    reason: str
    signal: NameSignal = NameSignal.GROUND_TRUTH
    skill: Skill = NO_SKILL

    @property
    def names(self) -> Names:
        return get_names(self.columns)


class TargetSearch:
    """Ranks the candidate columns of the OOF tables, the labels table and the training tables nearby."""

    def __init__(
        self,
        oof: Sequence[TableProfile],
        output_names: Collection[str],
        nearby: NearbyTables,
        request: InferenceRequest,
    ) -> None:
        """`output_names` are the value columns of the sample, or of the test files."""
        self.oof, self.output_names, self.nearby, self.request = oof, output_names, nearby, request
        reference = select_majority_table([profile.table for profile in oof], prefers_longest=True)
        self.sample = AlignedSample(RowAlignment(reference, request.matches))
        self.sample.alignment.precompute_matches(profile.table for profile in oof if profile.table.ids)
        forms = {(profile.table.spec.id, tuple(profile.table.table.header)): profile for profile in reversed(oof)}
        table_count = max(MAX_COMPARED_TABLE_COUNT, min(len(forms), MAX_HEADER_COUNT))
        self.compared_tables = list(dict.fromkeys([*reversed(forms.values()), *oof]))[:table_count]
        for profile in self.compared_tables:
            self.align(profile)

    def align(self, profile: TableProfile) -> float:
        """Align a table by id, else by position, and return the fraction of the OOF rows that it has."""
        alignment, table = self.sample.alignment, profile.table
        rows = alignment.match_ids(table) if table is not alignment.reference else None
        if rows is not None and rows.max() < 0:
            if table.row_count < alignment.row_count and not alignment.reference.ids:
                rows = np.where((indices := np.arange(alignment.row_count)) < table.row_count, indices, -1)
            elif table.row_count == alignment.row_count or not table.ids:
                if table.ids and alignment.reference.ids:
                    rows = None
                else:
                    order = FIRST_ROWS if table.row_count > alignment.row_count else BY_ID
                    with suppress(DataError):
                        rows = alignment.locate_rows(table, order)
        alignment.rows[table] = rows
        return 1.0 if rows is None else float(np.mean(rows >= 0))

    def get_sample(self, target: Target) -> Column:
        return self.sample.get_column(target.profile, target.columns[0])

    def find_target(self, labels: TableProfile | None, others: Sequence[TableProfile]) -> Target | None:
        """Search `labels` if there is such a table; else the OOF tables, then `others` and the tables nearby."""
        if labels:
            self.align(labels)
        if names := self.request.stated.target:
            return self._locate_stated_target(names, labels, others)
        if labels:
            return self._choose(self._list_candidates(labels, is_external=True), labels)
        candidates = [
            target for profile in self.compared_tables for target in self._list_candidates(profile, is_external=False)
        ]
        if not any(target.signal >= NameSignal.NAMED and target.skill.score > 0 for target in candidates):
            for profile in self.iter_external_tables(others):
                candidates += self._list_candidates(profile, is_external=True)
        return self._choose(candidates, None)

    def iter_external_tables(self, others: Sequence[TableProfile]) -> Iterator[TableProfile]:
        """Yield the training tables that have some of the OOF rows."""
        found = [profile for profile in others if is_train_name(profile.file.stem)]
        found += self.nearby.iter_profiles(is_train_name, [*self.oof, *found])
        row_counts = {other.row_count for other in self.oof}
        for profile in found:
            have_ids = self.sample.alignment.reference.ids and profile.table.ids
            is_alignable = have_ids or profile.row_count in row_counts or _is_prefix(profile, row_counts)
            if is_alignable and self.align(profile):
                yield profile

    def _locate_stated_target(
        self, names: Names, labels: TableProfile | None, others: Sequence[TableProfile]
    ) -> Target:
        searched = []
        for profile in [labels] if labels else chain(self.compared_tables, self.iter_external_tables(others)):
            searched.append(profile)
            columns = _select_target_columns(profile, names)
            is_own = profile in self.compared_tables and not labels
            if columns and (not is_own or self._can_be_own_target(profile, columns)):
                return Target(profile, columns, "stated")
        if any(_select_target_columns(profile, names) for profile in searched):
            raise DataError(
                f"The column {format_list(names)} of {searched[0].label} is a prediction, or differs between the OOF"
                " files, so it is not the target. Pass the true values with --labels.",
                "target",
            )
        raise UsageError(
            f"{searched[0].label} has no target column {format_list(names)}; its columns are"
            f" {format_list(searched[0].table.table.header, 30)}. Correct --target, or pass --labels.",
            "target",
        )

    def _can_be_own_target(self, profile: TableProfile, columns: Sequence[Column]) -> bool:
        """A column of an OOF file is no target if it is the file's only prediction, or if its copies disagree."""
        is_only_column = len(profile.value_columns) <= len(columns) and not is_label_name(profile.file.stem)
        if is_only_column:
            return False
        agreeing, disagreeing = self._count_copies(profile, columns[0])
        return agreeing >= disagreeing

    def _count_copies(self, profile: TableProfile, column: Column) -> tuple[int, int]:
        """Return how many other OOF tables have this column with equivalent values, and how many with others."""
        votes = []
        for other in self.compared_tables:
            if other is not profile and profile.has_header and (copy := other.get_column(column.name)):
                samples = self.sample.get_column(profile, column), self.sample.get_column(other, copy)
                votes.append(
                    are_equivalent(*samples) or statistics.are_permutations(column, copy) or agree_mostly(*samples)
                )
        return sum(votes), len(votes) - sum(votes)

    def _list_candidates(self, profile: TableProfile, is_external: bool) -> list[Target]:
        if multiple := self._find_multiple_targets(profile, is_external):
            return [multiple]
        test_headers = self.nearby.list_headers(is_test_name) if len(profile.value_columns) > 1 else []
        # A file of test predictions may be named like the test table.
        id_names = {name for oof_table in (profile, *self.compared_tables) for name in oof_table.table.spec.id}
        test_headers = [names for names in test_headers if set(names) - {*self.output_names, *id_names, ""}]
        columns = [
            column for column in profile.value_columns if column.head.distinct_count > 1 or column.distinct_count > 1
        ]
        unnamed = [
            column
            for column in columns
            if column.name in self.output_names or _may_name_target(profile, column, is_external)
        ]
        comparable = [column for column in unnamed if column.numbers is not None or is_categorical(column)]
        numeric = [column for column in comparable if column.numbers is not None]
        discrete = [column for column in numeric if not column.is_fractional]
        is_feature_table = not is_external and len(comparable) >= 2 * MAX_PREDICTOR_COUNT
        candidates = []
        for column in comparable if is_feature_table else unnamed:
            if not is_external and not self._can_be_own_target(profile, [column]) and not _is_label_file(profile):
                continue
            signal, reason = self._get_name_signal(profile, column, is_external, test_headers)
            if not signal and [column] in (comparable, discrete, numeric):
                signal, reason = NameSignal.CIRCUMSTANTIAL, "it is the only column of its kind that is no prediction"
            if not is_external and self._may_be_only_prediction(profile, column):
                signal, reason = NameSignal.NONE, "no other column of its file is named as a prediction"
            if signal >= NameSignal.NAMED or column in comparable:
                target = Target(profile, [column], reason, signal)
                candidates.append(replace(target, skill=self.assess_target(target)))
        return candidates

    def _may_be_only_prediction(self, profile: TableProfile, column: Column) -> bool:
        """Return whether a column with the target's name may be its file's prediction, saved beside features."""
        names = [
            profile.get_name(other) for other in profile.value_columns if other is not column and other.is_fractional
        ]
        has_prediction = any(is_prediction_name(name) or is_model_name(name) for name in names)
        is_ground_truth = has_token(column.name, vocabulary.GROUND_TRUTH_TOKENS) or _is_label_file(profile)
        if has_prediction or is_ground_truth or not column.is_fractional or len(self.compared_tables) < 2:
            return False
        return len(names) < len(profile.value_columns) - 1 and not self._count_copies(profile, column)[0]

    def _get_name_signal(
        self, profile: TableProfile, column: Column, is_external: bool, test_headers: Sequence[Names]
    ) -> tuple[NameSignal, str]:
        name, header = profile.get_name(column), set(profile.table.table.header)
        is_label = is_label_name(name) and not (column.is_fractional and has_token(name, {"class"}))
        if is_external and len(profile.value_columns) == 1:
            return NameSignal.NAMED + _is_label_file(profile), "it is the only column of the labels"  # type: ignore[return-value]
        # `true_income` is a feature if the submission predicts `price`, and the table has that too.
        output_keys = set(map(get_output_key, self.output_names)) - {""}
        has_other_output = any(get_output_key(other) in output_keys for other in header - {name})
        if is_label and is_external and has_other_output and get_output_key(name) not in {*output_keys, ""}:
            return NameSignal.CIRCUMSTANTIAL, "it is in the table of labels"
        if is_label and has_token(name, vocabulary.GROUND_TRUTH_TOKENS):
            return NameSignal.GROUND_TRUTH, "it is named as the true value"
        if is_label or (len(profile.value_columns) == 1 and _is_label_file(profile)):
            return NameSignal.NAMED, "it is named as the target"
        if len(self.output_names) == 1 and get_output_key(name) in output_keys:
            return NameSignal.NAMED, "it has the name of the submission's column"
        if is_external and tuple(self.output_names) == (name,):
            return NameSignal.NAMED, "it has the name of the submission's column"
        if self._has_named_predictions(profile, [column]):
            return NameSignal.NAMED, "the predictions are named after it"
        for test_header in (set(names) for names in test_headers if len(header & set(names)) > len(names) / 2):
            if name in test_header and header - test_header:
                return NameSignal.NONE, "the test table has it too"
            if is_external and len(header - test_header) <= 3 and name not in test_header:
                return NameSignal.NAMED, "the training table has it, and the test table does not"
        if is_external:
            return NameSignal.CIRCUMSTANTIAL, "it is in the table of labels"
        if self._count_copies(profile, column)[0]:
            return NameSignal.CIRCUMSTANTIAL, "it is equal in the OOF files"
        return NameSignal.NONE, ""

    def _list_predictors(
        self, oof_table: TableProfile, profile: TableProfile, targets: Sequence[Column]
    ) -> list[Column]:
        """Return the likely predictions of an OOF table, without its copies of `targets`."""
        columns = list_eligible_columns(oof_table, self.request)
        copies = {column for target in targets if (column := oof_table.get_column(target.name))}
        suspects = [column for column in columns if column in copies or is_label_name(oof_table.get_name(column))]
        samples = {target.key: self.sample.get_column(profile, target) for target in targets}
        for column in suspects:
            sample = samples.get(column.key, samples[targets[0].key])
            if column in targets or are_equivalent(self.sample.get_column(oof_table, column), sample):
                columns.remove(column)
        return select_predictors(oof_table, [column for column in columns if column not in targets])

    def _has_named_predictions(self, profile: TableProfile, targets: Sequence[Column]) -> bool:
        """Return whether an OOF table has other values under the names of all `targets`, apart from role tokens."""
        keys = {get_output_key(target.name) for target in targets}
        tables = [
            oof_table for oof_table in self.compared_tables if profile.has_header and oof_table.has_header and all(keys)
        ]
        for oof_table in tables:
            if keys <= {get_output_key(column.name) for column in oof_table.value_columns}:
                predictors = self._list_predictors(oof_table, profile, targets)
                if keys <= {get_output_key(column.name) for column in predictors}:
                    return True
        return len(targets) == 1 and targets[0].numbers is None and self._names_output_columns(targets[0])

    def _names_output_columns(self, column: Column) -> bool:
        """Return whether the labels in a text column are the names of an OOF table's columns."""
        columns = max((oof_table.value_columns for oof_table in self.compared_tables[:2]), key=len)
        is_few = column.distinct_count <= len(columns)
        labels = column.encode_categories()[1] if is_few else list_distinct_items(column, len(columns))
        return len(labels) > 1 and bool(match_outputs([other for other in columns if other.is_fractional], labels))

    def _find_multiple_targets(self, profile: TableProfile, is_external: bool) -> Target | None:
        """Return several columns that each have their own predictions."""
        columns = [column for column in profile.value_columns if not is_prediction_name(profile.get_name(column))]
        if len(columns) < 2:
            return None
        if profile.table.pivot:
            names = set(map(profile.get_name, columns))
            for name in sorted(names):
                is_named = (is_external and len(names) == 1) or is_label_name(name)
                if is_named and len(group := _select_target_columns(profile, (name,))) > 1:
                    return Target(profile, group, "it is named as the target", skill=Skill(1.0))
        compared_keys = [
            get_output_key(column.name)
            for oof_table in self.compared_tables[:3]
            for column in oof_table.value_columns
            if column not in columns or oof_table is not profile
        ]
        output_keys = set(map(get_output_key, self.output_names))
        are_numeric = all(column.numbers is not None for column in columns)
        is_wide_array = is_external and are_numeric and len(self.compared_tables[0].value_columns) == len(columns)
        label_columns = [column for column in columns if is_label_name(column.name) and not column.is_fractional]
        shared = [column for column in columns if get_output_key(column.name) in compared_keys]
        predicted = []
        if len(columns) < MAX_TARGET_COUNT:
            predicted = [column for column in shared if self._has_named_predictions(profile, [column])]
        groups = (
            [column for column in columns if get_output_key(column.name) in output_keys - {""}],
            [column for column in shared if is_label_name(column.name)],
            predicted,
            label_columns if statistics.is_sum_one(label_columns) else [],
            columns if is_wide_array else [],
        )
        for group in groups:
            if len(group) < 2 or not (is_external or self._can_be_own_target(profile, group)):
                continue
            # One file's predictions would otherwise count as the targets of another's.
            is_labels = is_external or _is_label_file(profile) or all(is_label_name(column.name) for column in group)
            for oof_table in self.compared_tables if is_labels else [profile]:
                predictors = self._list_predictors(oof_table, profile, group)
                is_named = oof_table.has_header and bool(match_outputs(predictors, get_names(group)))
                is_positional = not oof_table.has_header and is_external and len(predictors) % len(group) == 0
                is_same_shape = group is columns and len(predictors) == len(group) and not profile.has_header
                if is_named or (is_positional and predictors) or is_same_shape:
                    return Target(profile, group, "each of these columns has its own predictions", skill=Skill(1.0))
        return None

    def assess_target(self, target: Target, allows_logs: bool = True) -> Skill:
        """Return the best skill that the predictions of any OOF table have against a candidate."""
        skills = [Skill()]
        for oof_table in self.compared_tables:
            predictors = self._list_predictors(oof_table, target.profile, target.columns)
            predictors = find_probability_run(predictors) or predictors[:MAX_PREDICTOR_COUNT]
            samples = [self.sample.get_column(oof_table, column) for column in predictors]
            if samples:
                skills.append(assess_predictors(self.get_sample(target), samples, allows_logs))
            if skills[-1].score > SUFFICIENT_SKILL:
                break
        return _select_best_skill(skills)

    def _choose(self, candidates: Sequence[Target], labels: TableProfile | None) -> Target | None:
        # A table that lacks rows must not take precedence over the OOF files' own target.
        complete = [target for target in candidates if _has_skill(target) and self.align(target.profile) > MIN_COVERAGE]
        skilled = complete or list(filter(_has_skill, candidates))
        skilled = [
            target for target in skilled if target.skill.score > 0 or target.signal >= NameSignal.NAMED
        ] or skilled
        if any(target.skill.score > 0 and target.signal >= NameSignal.NAMED for target in skilled):
            # A feature with a label's word in its name may be associated with the predictions too.
            skilled = [target for target in skilled if target.skill.score > 0]
        skilled = sorted(
            skilled, key=lambda target: (target.signal, target.skill.score > 0, target.skill), reverse=True
        )
        groups = self._group_equivalent(skilled)
        named = self._group_equivalent([target for target in candidates if target.signal >= NameSignal.NAMED])
        if not groups:
            if len(named) == 1 and self._is_beside_predictions(named[0][0]):
                return named[0][0]
            return self._ask([group[0] for group in self._group_equivalent(candidates)], False) if labels else None
        finalists = [group for group in groups if group[0].signal == groups[0][0].signal]
        finalists = [group for group in finalists if max(target.skill.score for target in group) > 0] or finalists
        best = max(finalists, key=lambda group: max(target.skill for target in group))
        is_outranked = any(
            group[0].signal > best[0].signal and group[0].profile is best[0].profile and group[0] not in best
            for group in named
        )
        if len(finalists) == 1 and best[0].signal and not is_outranked:
            return self._select_units(best)
        others = [group[0] for group in (*groups, *named) if group[0] not in best]
        score = max(target.skill.score for target in best)
        is_clear = score > 0 and all(1 - target.skill.score > MIN_CLEAR_LOSS_RATIO * (1 - score) for target in others)
        return self._ask([self._select_units(best), *dict.fromkeys(others)], is_clear)

    def _is_beside_predictions(self, target: Target) -> bool:
        """Return whether the names show that `target` is not itself the prediction of its table."""
        profile = target.profile
        return (
            profile not in self.oof
            or _is_label_file(profile)
            or (profile.has_role_name and is_categorical(target.columns[0]))
            or any(is_prediction_name(column.name) for column in profile.value_columns)
        )

    def _are_copies(self, first: Target, second: Target) -> bool:
        if len(first.columns) != len(second.columns):
            return False
        return set(first.names) == set(second.names) or are_equivalent(self.get_sample(first), self.get_sample(second))

    def _group_equivalent(self, targets: Sequence[Target]) -> list[list[Target]]:
        groups: list[list[Target]] = []
        for target in targets:
            group = next((group for group in groups if self._are_copies(group[0], target)), None)
            if group is None:
                groups.append([target])
            else:
                group.append(target)
        return groups

    def _select_units(self, copies: Sequence[Target]) -> Target:
        """Choose among copies of the target in different units or spellings."""
        distinct = [
            target
            for target in copies
            if target is copies[0] or not are_equal(*map(self.get_sample, (copies[0], target)))
        ]
        output_keys = set(map(get_output_key, self.output_names)) - {""}
        if as_submitted := [target for target in copies if get_output_key(target.names[0]) in output_keys]:
            return as_submitted[0]
        if len(distinct) == 1:
            return copies[0]
        if self.request.metric == "rmsle" or self.request.stated.inverse:
            return max(distinct, key=lambda target: np.nanstd(to_floats(self.get_sample(target))))
        return max(
            distinct,
            key=lambda target: (self.assess_target(target, False).score, self.get_sample(target).numbers is None),
        )

    def _ask(self, targets: Sequence[Target], is_first_suggested: bool) -> Target | None:
        if not targets or not self.request.requires_target:
            return None
        choices = []
        for target in targets[:MAX_PREDICTOR_COUNT]:
            arguments = [word for name in target.names for word in ("--target", name)]
            if target.profile not in self.oof and "labels" not in self.request.tables:
                arguments += ["--labels", target.profile.file.address]
            score = target.skill.score
            evidence = (
                f"the predictions remove {score:.0%} of its loss" if score > 0 else "the predictions have no skill"
            )
            description = f"{format_list(target.names)} of {target.profile.label}, where {evidence}"
            choices.append((build_option_choice(description, *arguments), target))
        text = "The names and the values do not agree on one target column. Which is it?"
        return self.request.questionnaire.ask("target", text, choices, is_first_suggested)


def assess_predictors(y_true: Column, predictors: Sequence[Column], allows_logs: bool = True) -> Skill:
    """Return the best skill of aligned `predictors`, under any task that the target's values allow."""
    skills, values = [Skill()], np.array([to_floats(column) for column in predictors])
    is_distribution = len(predictors) > 2 and statistics.is_sum_one(predictors)
    if is_categorical(y_true):
        skills += _assess_classifiers(y_true, predictors, values, is_distribution)
    if y_true.numbers is None or is_distribution:
        return _select_best_skill(skills)
    for column, column_values in zip(predictors, values):
        if column.numbers is not None:
            skills.append(statistics.assess_regression(to_floats(y_true), column_values))
            may_be_logs = y_true.distinct_count > 2 and not (np.abs(column_values) > MAX_LOG_VALUE).any()
            if allows_logs and may_be_logs and skills[-1].score <= 0 and skills[-1].is_associated:
                skills.append(statistics.assess_regression(to_floats(y_true), np.expm1(column_values)))
    return _select_best_skill(skills)


def _assess_classifiers(
    y_true: Column, predictors: Sequence[Column], values: Array, is_distribution: bool
) -> list[Skill]:
    """Return the skills of `predictors` together as class scores, and of each as labels or a binary score."""
    skills = []
    codes, classes = y_true.encode_categories()
    codes = np.where(codes < 0, np.nan, codes)
    if 2 < len(classes) <= len(predictors) and all(column.numbers is not None for column in predictors):
        indicators = np.where(np.isnan(codes), np.nan, to_one_hot(codes, len(classes)))
        absent_class_count = len(predictors) - len(classes) if is_distribution else 0
        indicators = np.pad(indicators, ((0, absent_class_count), (0, 0)))
        order = statistics.find_best_assignment(indicators, values[: len(indicators)])
        skills.append(statistics.assess_multiclass(indicators, values[order]))
    if is_distribution:
        return skills
    for column, column_values in zip(predictors, values):
        if not column.is_fractional and (predicted := encode_classes(column, classes)) is not None:
            skills.append(statistics.assess_labels(codes, predicted))
        elif len(classes) == 2 and column.numbers is not None:
            skills.append(statistics.assess_binary(codes, column_values))
            skills.append(statistics.assess_binary(codes, column_values / 100))
            if y_true.numbers is None:
                skills.append(statistics.assess_binary(1 - codes, column_values))
    return skills


def _select_best_skill(skills: Sequence[Skill]) -> Skill:
    """Return the highest score if it is positive, and else the strongest association."""
    best = max(skills)
    return best if best.score > 0 else max(skills, key=lambda skill: abs(skill.z_score))


def _may_name_target(profile: TableProfile, column: Column, is_external: bool) -> bool:
    """Return whether the column's name does not mark it as a prediction, a model or a diagnostic."""
    name = profile.get_name(column)
    is_prediction = is_prediction_name(name) and not (is_label_name(name) or _is_label_file(profile))
    return not (is_prediction or (is_model_name(name) and not is_external) or is_diagnostic_name(name))


def _has_skill(target: Target) -> bool:
    """Logits and class-weighted probabilities are associated with the target, though they lose to a constant."""
    skill = target.skill
    if target.signal >= NameSignal.NAMED:
        return skill.score > 0 or skill.is_associated
    return skill.score > 0 or (skill.is_associated and skill.is_on_scale and target.columns[0].distinct_count == 2)


def agree_mostly(first: Column, second: Column) -> bool:
    """A few corrected labels do not make another column."""
    values = statistics.select_complete(to_floats(first), to_floats(second))
    return len(values[0]) > 0 and bool(np.mean(np.isclose(*values)) > MIN_LABEL_AGREEMENT)


def _is_label_file(profile: TableProfile) -> bool:
    stem, names = profile.file.stem, get_names(profile.value_columns)
    if profile.file.has_counterpart or (profile.has_header and all(map(is_prediction_name, names))):
        return False
    return has_token(stem, vocabulary.LABEL_TOKENS) and not has_token(stem, vocabulary.PREDICTION_TOKENS - {"oof"})


def _is_prefix(profile: TableProfile, row_counts: Collection[int]) -> bool:
    """Return whether the OOF arrays could be this table's rows followed by some extra ones."""
    return any(profile.row_count < count < MAX_LENGTH_RATIO * profile.row_count for count in row_counts)


def _select_target_columns(profile: TableProfile, names: Names) -> list[Column]:
    """Return the named columns. The name of a long table's column stands for all its outputs."""
    table, origins = profile.table.table, profile.table.pivot.origins if profile.table.pivot else {}
    if len(names) == 1 and not table.get_column(names[0]):
        pivoted_names = tuple(name for name, origin in origins.items() if origin[0] == names[0])
        names = pivoted_names or tuple(filter(None, map(str.strip, names[0].split(","))))
    if origins and not table.select_columns(names):
        labeled = {origin[1]: name for name, origin in origins.items() if not is_prediction_name(origin[0])}
        names = tuple(labeled.get(name, name) for name in names)
    return table.select_columns(names) or []
