"""The contents of a recipe: the fitted model, its provenance and its leaderboard notes."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np

from kblend.blenders.averaging import FittedVote
from kblend.blenders.linear import build_single_model_blender
from kblend.data.labels import resolve_name
from kblend.data.layout import LabelCodes, Layout
from kblend.data.options import EvaluationOptions
from kblend.data.origin import Origin
from kblend.data.plan import ORDERS, TABLE_ROLES, ModelSources, PartialPlan, Source
from kblend.data.task import Task
from kblend.data.transforms import InputTransform
from kblend.metrics.names import match_name
from kblend.model_selection.decisions import Decision
from kblend.model_selection.protocol import FittedBlender
from kblend.utils.arrays import Array, has_fractions
from kblend.utils.codec import JsonObject, json_key
from kblend.utils.errors import UsageError, format_list
from kblend.utils.parsers import parse_names

_METRIC_SPECIFIC_OPTIONS = {"metric_arg", "direction", "event", "combine"}
_MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class ModelStatistics:
    """One input model's files and statistics at the time of the fit."""

    oof: Origin | None = field(default=None, metadata=json_key("oof"))
    sub: Origin | None = field(default=None, metadata=json_key("sub"))
    sha256: dict[str, str] = field(default_factory=dict, metadata=json_key("sha256"))
    """The digest of the float64 predictions, by split."""
    conversion: InputTransform | None = field(default=None, metadata=json_key("conversion"))
    score: float | None = field(default=None, metadata=json_key("score"))
    quantiles: list[list[float]] | None = field(default=None, metadata=json_key("quantiles"))
    """The OOF quantiles, shape `(outputs, levels)`. `monitor` measures drift against them."""
    rank_correlation: float | None = field(default=None, metadata=json_key("agreement"))
    """Its rank correlation with the blend's other models."""
    min_median_max: list[list[float]] | None = field(default=None, metadata=json_key("usual"))
    """Shape `(3, outputs)`. `Predictor` derives its outlier bounds from them."""


@dataclass(frozen=True)
class HistoryEntry:
    """One submission, as `kblend history` lists it."""

    output: str = field(metadata=json_key("output"))
    written_at: str = field(metadata=json_key("written"))
    command: str = field(metadata=json_key("command"))
    models: list[str] = field(metadata=json_key("models"))
    metric: str | None = field(default=None, metadata=json_key("metric"))
    cv_score: float | None = field(default=None, metadata=json_key("cv_score"))
    leaderboard_score: float | None = field(default=None, metadata=json_key("leaderboard"))
    state: str = field(default="replaced", metadata=json_key("state"))
    fold_fingerprint: str | None = field(default=None, metadata=json_key("folds"))
    message: str | None = field(default=None, metadata=json_key("message"))
    external_weights: dict[str, float] | None = field(default=None, metadata=json_key("unvalidated"))
    timestamp: float | None = field(default=None, metadata=json_key("timestamp"))
    """`written_at` in seconds since 1970."""
    digests: dict[str, dict[str, str]] | None = field(default=None, metadata=json_key("digests"))
    """A prefix of each input model's SHA-256, by model and then by split."""

    def get_timestamp(self) -> float:
        """Return `timestamp`, or else parse `written_at`. A time that cannot be parsed precedes all others."""
        try:
            return self.timestamp or datetime.fromisoformat(self.written_at).timestamp()
        except ValueError:
            return 0.0


@dataclass(frozen=True)
class Fallback:
    """The best single model with its own decision, which `monitor` can recommend instead of the blend."""

    model: str = field(metadata=json_key("model"))
    decision: Decision | None = field(default=None, metadata=json_key("decision"))


@dataclass(frozen=True)
class CompressedColumn:
    """An id column of the submission that cannot be rebuilt from the test files."""

    name: str = field(metadata=json_key("name"))
    is_integer: bool = field(metadata=json_key("whole_numbers"))
    data: str = field(metadata=json_key("data"))
    """A JSON list, gzipped and base64-encoded: the cells' text, or consecutive differences if `is_integer`."""


@dataclass(frozen=True, kw_only=True)
class BlendModel:
    """The fitted steps from the models' predictions to a submission."""

    external_weights: dict[str, float] = field(default_factory=dict, metadata=json_key("unvalidated"))
    """The weight of each submission that `--mix` added without OOF predictions."""
    fitted_blender: FittedBlender = field(metadata=json_key("rule"))
    clip_bounds: list[list[float]] | None = field(default=None, metadata=json_key("clip"))
    """The minimum and the maximum that the models' predictions are clipped to; shape `(2, outputs)`."""
    decision: Decision | None = field(default=None, metadata=json_key("decision"))
    top_k: int = field(default=0, metadata=json_key("depth"))
    """The number of ranked classes or items to write in each cell; 0 if the metric sets none."""
    inverse: Literal["expm1", "exp"] | None = field(default=None, metadata=json_key("inverse"))
    task: Task = field(metadata=json_key("task"))
    layout: Layout | None = field(default=None, metadata=json_key("layout"))
    fallback: Fallback | None = field(default=None, metadata=json_key("fallback"))


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """How a blend was made: the command, its scores, its inputs and its output file."""

    command: str = field(metadata=json_key("command"))
    options: JsonObject = field(default_factory=dict, metadata=json_key("options"))
    seed: int = field(default=0, metadata=json_key("seed"))
    metric: str | None = field(default=None, metadata=json_key("metric"))
    cv_score: float | None = field(default=None, metadata=json_key("cv_score"))
    fit_score: float | None = field(default=None, metadata=json_key("fit_score"))
    single_cv_score: float | None = field(default=None, metadata=json_key("single_cv_score"))
    fold_fingerprint: str | None = field(default=None, metadata=json_key("folds"))
    """A hash of the folds that the scores were computed on."""
    expected_score: float | None = field(default=None, metadata=json_key("expected_score"))
    """The score that `--lb` estimates from leaderboard scores alone."""
    row_counts: dict[str, int] = field(default_factory=dict, metadata=json_key("sizes"))
    """By split: "oof" and "sub"."""
    model_fingerprint: str | None = field(default=None, metadata=json_key("scored"))
    """The SHA-256 of the fitted blender and the decision that the scores belong to."""
    model_statistics: dict[str, ModelStatistics] = field(default_factory=dict, metadata=json_key("models"))
    directory: str | None = field(default=None, metadata=json_key("directory"))
    """The base of the inputs' relative paths: absolute once read, and relative to the recipe in its file.

    None is the working directory.
    """
    plan: PartialPlan | None = field(default=None, metadata=json_key("plan"))
    """How the input files were read."""
    output: dict[str, str] | None = field(default=None, metadata=json_key("output"))
    """The submission's "file" name and "sha256"."""
    id_columns: list[CompressedColumn] | None = field(default=None, metadata=json_key("rows"))
    """The submission's ids, if the test files do not contain them in that order."""

    @property
    def fitted_by(self) -> str:
        """The command that fitted the blend. It differs from `command` after `apply`."""
        return str(self.options.get("fitted_by", self.command))

    @cached_property
    def primary_metric_option(self) -> str | None:
        """The first value of `--metric`, as it was typed."""
        return next(iter(parse_names(self.options.get("metric"))), None)

    def get_plan(self) -> PartialPlan:
        """Return the stored plan. For a recipe without one, derive it from each model's files and conversion."""
        if self.plan:
            return self.plan
        return PartialPlan(
            models={
                name: ModelSources(
                    _build_source(statistics.oof, None), _build_source(statistics.sub, statistics.conversion)
                )
                for name, statistics in self.model_statistics.items()
            }
        )

    def resolve_path(self, address: str) -> str:
        """Return a path that was relative to the working directory of the fit, as one relative to the current."""
        if self.directory in (None, os.getcwd()):
            return address
        return os.path.normpath(os.path.join(self.directory, address))

    def resolve_plan(self) -> PartialPlan:
        """Return `get_plan()` with `resolve_path` applied to every path."""

        def resolve_source(source: Source | None) -> Source | None:
            if source is None:
                return None
            order = self.resolve_path(source.order) if source.order and source.order not in ORDERS else source.order
            return replace(source, files=tuple(map(self.resolve_path, source.files)), order=order)

        plan = self.get_plan()
        models = {
            name: ModelSources(resolve_source(model.oof), resolve_source(model.sub))
            for name, model in plan.models.items()
        }
        tables: dict[str, Any] = {role: resolve_source(getattr(plan, role)) for role in TABLE_ROLES}
        return replace(plan, models=models, **tables)

    def restore_scoring_options[ScoringOptions: EvaluationOptions](
        self, options: ScoringOptions, names: Collection[str]
    ) -> ScoringOptions:
        """Return `options` with each option in `names` that it leaves unset restored to its value at the fit.

        A user's function is never restored, because that would import what a recipe names.
        """
        saved_metric = self.primary_metric_option
        saved_metrics = parse_names(self.options.get("metric") or self.metric)
        if saved_metrics and _is_user_metric(saved_metrics[0]) and not options.metric:
            raise UsageError(
                f"The blend was fitted with your own metric, {self.metric}. Pass it again with --metric.", "metric"
            )
        restorable = set(names) - set(options.explicit)
        if options.metric and next(iter(parse_names(options.explicit["metric"])), None) != saved_metric:
            restorable -= _METRIC_SPECIFIC_OPTIONS
        saved = self.options | {"metric": ",".join(name for name in saved_metrics if not _is_user_metric(name))}
        restored = {
            name: value for name, value in saved.items() if name in restorable and value and not _is_placeholder(value)
        }
        declarations = options.get_declarations()
        for name, value in restored.items():
            if declarations[name].references_columns and os.path.isfile(path := self.resolve_path(str(value))):
                restored[name] = path
        return options.replace_explicit(**restored)


def _is_placeholder(value: object) -> bool:
    """Return whether `value` stands for an array or function, which a recipe records in angle brackets."""
    return str(value).startswith("<")


def _is_user_metric(name: str) -> bool:
    return not match_name(name) and (_is_placeholder(name) or ":" in name or name.endswith(".py"))


def _build_source(origin: Origin | None, conversion: InputTransform | None) -> Source | None:
    if origin is None:
        return None
    return Source(tuple(origin.files), scale=conversion.kind if conversion else None)


@dataclass(frozen=True, kw_only=True)
class LeaderboardNotes:
    """What `kblend history` records about a recipe's submission."""

    score: float | None = field(default=None, metadata=json_key("leaderboard"))
    replaced_outputs: list[HistoryEntry] | None = field(default=None, metadata=json_key("replaced"))
    """Earlier outputs with this file name, oldest first."""
    is_rewritten: bool | None = field(default=None, metadata=json_key("rewritten"))
    """Whether the submission replaced another with the same file name."""
    first_timestamp: float | None = field(default=None, metadata=json_key("first_written"))
    """When the submission was first written, in seconds since 1970, if it was later rewritten with the same bytes."""


@dataclass(frozen=True)
class Recipe:
    """A saved blend. The file is one flat JSON object with the keys of all three parts."""

    model: BlendModel
    provenance: Provenance
    leaderboard: LeaderboardNotes = LeaderboardNotes()

    def drop_models(self, names: Iterable[str]) -> "Recipe":
        """Return the recipe without these models and without its scores, or `self` if it uses none of them."""
        required_models = self.model.fitted_blender.get_required_models()
        known_models = sorted({*self.provenance.model_statistics, *required_models})
        dropped = [resolve_name(name, known_models, "model in the recipe called") for name in names]
        blender = drop_from_blender(self.model.fitted_blender, dropped)
        if blender is None:
            raise UsageError(
                f"--drop {format_list(dropped)} leaves the blend without a model. Keep at least one.", "drop"
            )
        if blender.get_required_models() == required_models:
            return self
        external_weights = {name: weight for name, weight in self.model.external_weights.items() if name not in dropped}
        return replace(
            self,
            model=replace(self.model, fitted_blender=blender, external_weights=external_weights),
            provenance=replace(self.provenance, cv_score=None, fit_score=None, expected_score=None),
        )

    def select_model(self, name: str) -> "Recipe":
        """Return a recipe that predicts with model `name` alone. Only the fallback has its own decision and score."""
        decision, cv_score = self.model.decision, None
        if self.model.fallback and self.model.fallback.model == name:
            decision, cv_score = self.model.fallback.decision, self.provenance.single_cv_score
        blender = build_single_model_blender(name, self.model.task)
        return Recipe(
            replace(self.model, fitted_blender=blender, decision=decision, external_weights={}),
            replace(self.provenance, command="monitor", cv_score=cv_score, fit_score=None, output=None),
            replace(self.leaderboard, score=None),
        )

    def build_output_columns(self, predictions: Array, layout: Layout) -> dict[str, Array | LabelCodes]:
        """Apply the decision and the inverse transform to `(outputs, rows)` predictions; return columns by name."""
        model = self.model
        task, decision = model.task, model.decision
        predictions = task.sort_monotonic_outputs(predictions)
        codes = decision.predict_codes(predictions) if decision else None
        if model.inverse:
            with np.errstate(over="ignore"):
                predictions = getattr(np, model.inverse)(predictions)
            if self._is_fitted_for_rmsle:
                predictions = np.maximum(predictions, 0)
        if task.has_label_predictions:
            return layout.build_columns(task, predictions, predictions.astype(np.intp), [], 0)
        if isinstance(model.fitted_blender, FittedVote) and codes is None and _is_exactly_integer(predictions):
            predictions = predictions.astype(np.int64)
        return layout.build_columns(task, predictions, codes, decision.levels if decision else [], model.top_k)

    @cached_property
    def _is_fitted_for_rmsle(self) -> bool:
        return match_name(self.provenance.primary_metric_option or "") == ("rmsle", ())


def drop_from_blender(blender: FittedBlender, names: Iterable[str]) -> FittedBlender | None:
    """Return `blender` without the models in `names`, or None if no model remains."""
    for name in names:
        if (remaining := blender.drop_model(name)) is None:
            return None
        blender = remaining
    return blender


def _is_exactly_integer(values: Array) -> bool:
    return not has_fractions(values) and bool(np.abs(values).max() < _MAX_EXACT_INTEGER)
