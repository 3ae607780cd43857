"""Which candidates of an OOF table are models: the table of name and value signals in docs/files.md."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kblend.data.explanation import Choice
from kblend.data.plan import LABELS
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.data.transforms import MAX_LOG_VALUE
from kblend.io.vocabulary import (
    DIAGNOSTIC_TOKENS,
    build_pairing_key,
    has_token,
    is_bound_name,
    is_label_name,
    list_model_tokens,
)
from kblend.loading.inference import statistics
from kblend.loading.inference.candidates import Candidate
from kblend.loading.inference.outputs import get_output_key
from kblend.loading.inference.profiles import AlignedSample, TableProfile, is_diagnostic_name
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import Skill, are_equal, compute_rank_correlation
from kblend.loading.questions import build_option_choice
from kblend.utils.arrays import Array

FEATURE_REASON = "another table has the same column, so it is a feature"
MAX_ASSESSED_OUTPUT_COUNT = 10
MAX_LISTED_CHOICES = 8
MIN_MONOTONE_CORRELATION = 1 - 1e-7
MAX_COARSE_VALUE_COUNT = 10
MAX_SPREAD_RATIO = 4
"""Between two models on the same scale."""
MIN_BASELINE_SCORE = -0.25
"""A baseline or a useless model loses to the constant by less than this."""
MIN_MODEL_CORRELATION = 0.5
"""Two models of one target correlate at least this much."""


@dataclass(frozen=True)
class ModelEvidence:
    """The value signals for the OOF split."""

    task: Task
    sample: AlignedSample
    y_true: Array
    """The `(outputs, rows)` sample of the encoded target."""
    target_copies: Mapping[TableProfile, Sequence[Column]]
    is_scale_free: bool = False

    def assess(self, candidate: Candidate) -> Skill:
        task, values = self.task, candidate.get_values(self.sample, self.task)
        if task.has_list_predictions or task.is_distributional:
            return Skill(1.0, is_on_scale=True)
        if candidate.source.scale == LABELS and task.is_multiclass:
            return statistics.assess_labels(
                *(np.where(np.isnan(table[0]), np.nan, table.argmax(axis=0)) for table in (self.y_true, values))
            )
        if task.is_multiclass:
            order = statistics.find_best_assignment(self.y_true, values) if candidate.is_positional else slice(None)
            return statistics.assess_multiclass(self.y_true, values[order])
        assess = statistics.assess_binary if task.is_classification else statistics.assess_regression
        skills = [assess(*pair) for pair in zip(self.y_true[:MAX_ASSESSED_OUTPUT_COUNT], values)]
        score, z_score = np.median([skill[:2] for skill in skills], axis=0)
        skill = Skill(score, z_score, all(skill.is_on_scale for skill in skills))
        if task.is_classification or skill.score > 0 or not skill.is_associated:
            return skill
        if self.is_scale_free:
            return Skill(skill.z_score**2 / values.shape[1], skill.z_score, True)
        # In log space, or in the units of the table's own copy of the target.
        copies = self.sample.get_values(candidate.profile, self.target_copies.get(candidate.profile, ()))
        converted = [assess(copy, values[0]) for copy in copies]
        converted += [assess(self.y_true[0], np.expm1(np.minimum(values[0], MAX_LOG_VALUE)))]
        converted += [assess(self.y_true[0], np.log1p(np.maximum(values[0], 0)))]
        return max(converted) if max(converted).score > 0 else skill


class ModelSelection:
    """Decides on the candidates of one OOF table."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        evidence: ModelEvidence,
        test_keys: Collection[str],
        feature_tables: Sequence[TableProfile],
        request: InferenceRequest,
    ) -> None:
        """`test_keys` are the pairing keys of the test tables' names. Columns of `feature_tables` may be features."""
        self.candidates, self.evidence, self.test_keys, self.request = candidates, evidence, test_keys, request
        self.profile, self.feature_tables = candidates[0].profile, feature_tables

    @cached_property
    def skills(self) -> dict[Candidate, Skill]:
        return {candidate: self.evidence.assess(candidate) for candidate in self.candidates}

    def select_models(self) -> list[Candidate]:
        profile, included = self.profile, self.request.included
        if included.patterns:
            named = [candidate for candidate in self.candidates if included.match(*candidate.spellings)]
            if named or not included.match(*profile.file.spellings):
                for candidate in set(self.candidates) - set(named):
                    self._ignore(candidate, "--models does not match it")
                return [replace(candidate, reason="--models matches it") for candidate in named]
        first = self.candidates[0]
        is_plain = first.reason or first.has_prediction_name or not profile.has_metadata_name
        is_expected = profile.has_role_name or first.has_prediction_name or profile.file.is_explicit
        if len(self.candidates) == 1 and is_plain and is_expected and not self._is_other_split():
            return [replace(first, reason=first.reason or "it is the file's only prediction")]
        remaining = [candidate for candidate in self._underived if not self._is_unnamed_feature(candidate)]
        if len(remaining) == 1 and self._is_sole_prediction(remaining[0]):
            for candidate in set(self._underived) - set(remaining):
                self._ignore(candidate, FEATURE_REASON)
            return [replace(remaining[0], reason="it is the file's only prediction")]
        models = [model for candidate in self._underived if (model := self._decide(candidate))]
        return models or self._ask_for_any_model()

    def _is_sole_prediction(self, candidate: Candidate) -> bool:
        """Return whether the only candidate that is left in its file is a model, whatever its scale."""
        skill = self.skills[candidate]
        is_paired = build_pairing_key(self.profile.file.stem, is_loose=True) in self.test_keys
        is_score = (skill.z_score > 0 or is_paired) and not (
            self._has_class_labels(candidate) or is_diagnostic_name(candidate.name)
        )
        is_expected = self.evidence.task.is_classification and is_score and not self.profile.has_metadata_name
        return (candidate.has_prediction_name or is_expected) and not self._is_other_split()

    def _has_class_labels(self, candidate: Candidate) -> bool:
        """Whole percentages are integers too, but have more values than there are classes."""
        return candidate.has_hard_labels and candidate.columns[0].distinct_count <= len(self.evidence.task.classes)

    def _is_named_as_diagnostic(self, candidate: Candidate) -> bool:
        """`lgb_std` describes `lgb`. Without such a column, `exp12_loss` in both splits is a model's own name."""
        subject = set(list_model_tokens(candidate.name)) - DIAGNOSTIC_TOKENS
        has_subject = any(subject == set(list_model_tokens(other.name)) for other in self.candidates)
        is_own_name = bool(subject) and not has_subject and self._has_counterpart(candidate)
        return is_diagnostic_name(candidate.name) and not (is_own_name and candidate.has_prediction_name)

    def _is_other_split(self) -> bool:
        file = self.profile.file
        return file.named_split == "sub" and file.model_name is None and self.skills[self.candidates[0]].score <= 0

    def _ignore(self, candidate: Candidate, reason: str) -> None:
        for column in candidate.columns:
            self.request.ignore(self.profile.label, column.name, reason)

    def _has_counterpart(self, candidate: Candidate) -> bool:
        name = candidate.name or self.profile.file.stem
        return build_pairing_key(name, is_loose=True) in self.test_keys

    def _get_values(self, candidate: Candidate) -> Array:
        return candidate.get_values(self.evidence.sample, self.evidence.task)

    @cached_property
    def _underived(self) -> list[Candidate]:
        """The candidates that are not a monotone copy, a decision, an error, a bound or a refit of another."""
        kept: list[Candidate] = []
        for candidate in sorted(self.candidates, key=self._compute_priority, reverse=True):
            is_own_model = self._has_counterpart(candidate) and candidate.has_model_name
            reasons = (self._describe_derivation(candidate, other) for other in kept if not is_own_model)
            if reason := next(filter(None, reasons), None):
                self._ignore(candidate, reason)
            else:
                kept.append(candidate)
        return [candidate for candidate in self.candidates if candidate in kept]

    def _compute_priority(self, candidate: Candidate) -> tuple[float, ...]:
        name = candidate.name
        return (
            not candidate.has_hard_labels,
            self.evidence.sample.get_column(self.profile, candidate.columns[-1]).distinct_count
            > MAX_COARSE_VALUE_COUNT,
            not (is_bound_name(name) or _is_named_in_sample(candidate) or is_diagnostic_name(name)),
            self._has_counterpart(candidate),
            statistics.compute_r2(self.evidence.y_true[-1], self._get_values(candidate)[-1]),
        )

    @cached_property
    def _rank_signatures(self) -> dict[Candidate, Array]:
        return {other: statistics.compute_rank_signature(self._get_values(other).ravel()) for other in self.candidates}

    def _describe_derivation(self, candidate: Candidate, other: Candidate) -> str | None:
        """Return how `candidate` derives from `other`, if it does."""
        column = self.evidence.sample.get_column(self.profile, candidate.columns[-1])
        other_columns = [self.evidence.sample.get_column(self.profile, part) for part in other.columns]
        if abs(self._rank_signatures[candidate] @ self._rank_signatures[other]) > MIN_MONOTONE_CORRELATION:
            is_duplicate_model = candidate.has_model_name and are_equal(column, other_columns[-1])
            return None if is_duplicate_model else f"it is a monotone copy of {other.name!r}"
        is_classification = self.evidence.task.is_classification
        # Decisions stay coarse when they are averaged over repeats.
        is_coarse = (
            candidate.has_hard_labels
            or column.distinct_count <= MAX_COARSE_VALUE_COUNT < other_columns[-1].distinct_count
        )
        if is_coarse and len(candidate.columns) == 1 and not other.has_hard_labels:
            names_no_model = not get_output_key(candidate.name) and (other.has_prediction_name or not other.name)
            is_decision = self.skills[other].z_score > 0 and statistics.is_decision(column, other_columns)
            if (is_classification and names_no_model) or (
                is_decision and (is_classification or not candidate.has_model_name)
            ):
                return f"it is a decision on {other.name!r}"
        errors = np.abs(self.evidence.y_true[-1] - self._get_values(other)[-1])
        if is_diagnostic_name(candidate.name) and statistics.are_close(errors, np.abs(self._get_values(candidate)[-1])):
            return f"it is the error of {other.name!r}"
        if is_bound_name(candidate.name):
            signs = np.sign(np.nan_to_num(self._get_values(candidate) - self._get_values(other)))
            return f"it is named as a bound, and is on one side of {other.name!r}" if np.ptp(signs) < 2 else None
        is_better = self.skills[candidate].score > self.skills[other].score > 0
        if is_better and _is_named_in_sample(candidate) and has_token(other.name, {"oof", "val"}):
            return f"it is named as an in-sample prediction, and scores better than {other.name!r}"
        return None

    @cached_property
    def _marked_skills(self) -> list[Skill]:
        """The skills of the columns with a prediction token, if this table marks all its models with one."""
        unmarked = (
            candidate for candidate in self._underived if candidate.has_model_name and not candidate.has_prediction_name
        )
        if any(
            self.skills[candidate].score > 0 and not is_diagnostic_name(candidate.name) and candidate.name != "baseline"
            for candidate in unmarked
        ):
            return []
        marked = (candidate for candidate in self._underived if candidate.has_prediction_name)
        return [
            self.skills[candidate]
            for candidate in marked
            if not is_diagnostic_name(candidate.name) or self.skills[candidate].score > 0
        ]

    def _decide(self, candidate: Candidate) -> Candidate | None:
        skill, is_classification = self.skills[candidate], self.evidence.task.is_classification
        has_counterpart = self._has_counterpart(candidate)
        is_named = candidate.has_prediction_name or (candidate.has_model_name and not self._marked_skills)
        is_named_otherwise = self._is_named_as_diagnostic(candidate) or (
            is_label_name(candidate.name) and len(candidate.columns) == 1 and not is_named
        )
        if self._is_unnamed_feature(candidate):
            return self._reject(candidate, FEATURE_REASON)
        if skill.score > 0:
            if is_named or (has_counterpart and not self._marked_skills):
                return replace(candidate, reason="it is named as a model or a prediction, and has skill")
            if not (self._marked_skills or is_named_otherwise):
                return replace(candidate, reason="it has skill, and no column of its file is marked as a prediction")
            is_inferior = skill.score < np.median([other.score for other in self._marked_skills] or [0])
            is_unlike_models = is_inferior or (candidate.has_hard_labels and not is_classification)
            evidence = f"has skill ({skill.score:.0%} of the loss), but is not named as a prediction"
            return self._ask(candidate, evidence, bool(is_unlike_models))
        is_one_model = self.profile.file.model_name is not None and not skill.is_on_scale
        if is_one_model and any(other.score > 0 for other in self.skills.values()):
            return self._reject(candidate, "it has no skill, and another column of this model's file has")
        if is_named_otherwise or self.profile.file.named_split == "sub":
            return self._reject(candidate, "it has no skill, and is named as something else")
        is_rescaled = is_classification and skill.is_associated and skill.z_score > 0 and not candidate.has_hard_labels
        if candidate.has_prediction_name or (is_named and not self._marked_skills):
            is_anticorrelated = skill.z_score < -statistics.SIGNIFICANT_Z_SCORE
            has_inverted_labels = is_classification and candidate.has_hard_labels and is_anticorrelated
            if has_counterpart or is_rescaled or (skill.is_on_scale and not has_inverted_labels):
                reason = "it is named as a model or a prediction, and its values are possible ones"
                return replace(candidate, reason=reason)
            evidence = "is named as a prediction, but has no skill and is not in the target's units"
            return self._ask(candidate, evidence, not skill.is_associated)
        if not self._marked_skills and self._resembles_models(candidate, has_counterpart):
            return replace(candidate, reason="it is in the target's units, and no better candidate differs from it")
        is_scale_open = any(other.has_model_name and not self.skills[other].is_on_scale for other in self._underived)
        if is_rescaled and has_counterpart and is_scale_open and not self._marked_skills:
            return self._ask(
                candidate, "is correlated with the target, but has another scale than the named models", False
            )
        return self._reject(candidate, "it has no skill, and is not named as a prediction")

    def _resembles_models(self, candidate: Candidate, has_counterpart: bool) -> bool:
        """Return whether an unnamed column without skill is a weak or class-weighted model, or a baseline."""
        skill = self.skills[candidate]
        is_alone = len(self.candidates) == 1 and not self.profile.has_metadata_name
        if is_alone or (has_counterpart and skill.score > MIN_BASELINE_SCORE and not candidate.has_hard_labels):
            return True
        if has_counterpart and skill.z_score > 0 and self._has_scale_of_named_model(candidate):
            return True
        if not skill.is_on_scale or skill.z_score <= 0 or candidate.has_hard_labels or self.profile.has_metadata_name:
            return False
        skilled = [other for other in self.candidates if self.skills[other].score > 0]
        correlations = (
            compute_rank_correlation(self._get_values(candidate)[-1], self._get_values(other)[-1]) for other in skilled
        )
        return max(correlations, default=1) > MIN_MODEL_CORRELATION

    def _has_scale_of_named_model(self, candidate: Candidate) -> bool:
        """Return whether a classifier's logits or percentages are distributed like those of a named model."""
        if not self.evidence.task.is_classification or self._has_class_labels(candidate):
            return False
        values = self._get_values(candidate)[-1]
        for other in self._underived:
            other_values = self._get_values(other)[-1]
            spreads = np.nanstd(values), np.nanstd(other_values)
            is_level = abs(np.nanmean(values) - np.nanmean(other_values)) < 2 * max(spreads)
            if other.has_model_name and is_level and max(spreads) < MAX_SPREAD_RATIO * min(spreads):
                return True
        return False

    def _is_unnamed_feature(self, candidate: Candidate) -> bool:
        if candidate.has_prediction_name or candidate.has_model_name:
            return False
        sample, column = self.evidence.sample, candidate.columns[0]
        return self.profile.has_header and any(
            other is not self.profile
            and (copy := other.get_column(column.name))
            and are_equal(sample.get_column(other, copy), sample.get_column(self.profile, column))
            for other in self.feature_tables
        )

    def _reject(self, candidate: Candidate, reason: str) -> Candidate | None:
        self._ignore(candidate, reason)
        return None

    def _ask(self, candidate: Candidate, evidence: str, is_exclusion_suggested: bool) -> Candidate | None:
        choices = [
            (build_option_choice("no", "--exclude", candidate.selector), False),
            (build_option_choice("yes; repeat the option for the other models", "--models", candidate.selector), True),
        ]
        text = f"The column {candidate.label} {evidence}. Is it a model?"
        if self.request.questionnaire.ask("models", text, choices, is_exclusion_suggested):
            return replace(candidate, reason="answered")
        return self._reject(candidate, evidence.replace("has", "it has", 1))

    def _ask_for_any_model(self) -> list[Candidate]:
        """A file that is named as predictions is never dropped in silence."""
        profile = self.profile
        continuous = [candidate for candidate in self.candidates if not candidate.has_hard_labels]
        is_in_oof_directory = bool(profile.file.path and has_token(profile.file.path.parent.name, {"oof", "oofs"}))
        is_expected = (
            profile.has_role_name or profile.file.is_explicit or is_in_oof_directory
        ) and not profile.has_metadata_name
        has_skill = any(skill.score > 0 for skill in self.skills.values())
        if has_skill or not (continuous and is_expected) or profile.file.named_split == "sub":
            return []
        choices: list[tuple[Choice, list[Candidate]]] = [
            (build_option_choice("none", "--exclude", profile.file.address), [])
        ]
        choices += [
            (build_option_choice(candidate.name, "--models", candidate.selector), [candidate])
            for candidate in continuous[-MAX_LISTED_CHOICES:]
        ]
        text = f"No column of {profile.label} has skill against the target. Which of them is a model?"
        return self.request.questionnaire.ask("models", text, choices)


def _is_named_in_sample(candidate: Candidate) -> bool:
    return has_token(candidate.name, {"train", "insample", "fitted"}) and not has_token(candidate.name, {"oof"})
