"""The experiment log: a directory's outputs and other submissions, and the agreement of CV and leaderboard scores."""

import heapq
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import combinations
from pathlib import Path

import numpy as np

from kblend.analysis.leaderboard_log import read_other_submissions
from kblend.io.discover import is_kblend_output, list_files_recursively
from kblend.io.formats import RECIPE_SUFFIX, get_recipe_path
from kblend.loading import LeaderboardEntry
from kblend.metrics.formulas import compute_pearson, compute_spearman
from kblend.recipes.schema import HistoryEntry, LeaderboardNotes, ModelStatistics, Provenance, Recipe
from kblend.recipes.serialization import read_recipe
from kblend.utils.codec import UNSAVED, json_key
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, KblendError

MAX_UNSCORED_VERSIONS = 50
"""A recipe lists this many of the latest outputs that it replaced, and every older one with a leaderboard score."""
DIGEST_PREFIX_LENGTH = 12


@dataclass(frozen=True)
class HistoryRow(HistoryEntry):
    """An entry, with the changes to the input models since the previous output."""

    digests: dict[str, dict[str, str]] | None = field(default=None, metadata=UNSAVED)
    added_models: list[str] = field(default_factory=list, metadata=json_key("added"))
    removed_models: list[str] = field(default_factory=list, metadata=json_key("removed"))
    retrained_models: list[str] = field(default_factory=list, metadata=json_key("retrained"))


@dataclass(frozen=True)
class LeaderboardAgreement:
    """How `cv_score` relates to the leaderboard score, over the blends that share a metric and folds."""

    metric: str | None = field(metadata=json_key("metric"))
    blend_count: int = field(metadata=json_key("blends"))
    mean_difference: float = field(metadata=json_key("mean_gap"))
    """The leaderboard score minus `cv_score`."""
    pair_count: int = field(metadata=json_key("pairs"))
    """The number of pairs of blends that are tied in neither score."""
    concordant_pair_count: int = field(metadata=json_key("pairs_in_same_order"))
    pearson: float | None = field(metadata=json_key("pearson"))
    spearman: float | None = field(metadata=json_key("spearman"))
    """The correlations are None for fewer than 3 blends."""
    fold_fingerprint: str | None = field(metadata=json_key("folds"))


@dataclass(frozen=True)
class History:
    blends: list[HistoryRow] = field(metadata=json_key("blends"))
    agreement: list[LeaderboardAgreement] = field(metadata=json_key("agreement"))
    other_submissions: list[HistoryRow] = field(metadata=json_key("submissions"))
    """The scored submissions that kblend did not write. Their `command` is "model" or "external"."""

    def list_rows(self) -> list[HistoryRow]:
        """Return the blends and the other submissions, oldest first."""
        return list(heapq.merge(self.blends, self.other_submissions, key=HistoryRow.get_timestamp))


def merge_leaderboard_history(recipe: Recipe, output: Path) -> Recipe:
    """Return `recipe` with the leaderboard notes of the existing file at `output`, which is about to be overwritten."""
    try:
        previous = read_recipe(get_recipe_path(output))
    except KblendError:
        return replace(recipe, leaderboard=LeaderboardNotes())
    if previous.provenance.output == recipe.provenance.output:
        first_timestamp = _build_entry(previous, output).timestamp
        return replace(recipe, leaderboard=replace(previous.leaderboard, first_timestamp=first_timestamp))
    versions = [
        *(previous.leaderboard.replaced_outputs or ()),
        replace(_build_entry(previous, output), state="replaced"),
    ]
    old_versions = [entry for entry in versions[:-MAX_UNSCORED_VERSIONS] if entry.leaderboard_score is not None]
    versions = old_versions + versions[-MAX_UNSCORED_VERSIONS:]
    return replace(recipe, leaderboard=LeaderboardNotes(replaced_outputs=versions, is_rewritten=True))


def load_history(directory: Path) -> History:
    """List the outputs under `directory` that have a recipe, oldest first. An invalid recipe is logged and skipped."""
    entries_by_output, timed_recipes, notes = [], [], Notes()
    for path in list_files_recursively(directory):
        if not path.name.endswith(RECIPE_SUFFIX):
            continue
        try:
            recipe = read_recipe(path)
        except DataError as error:
            notes.log_warning(f"Skipped: {error}")
            continue
        output = path.with_name(path.name.removesuffix(RECIPE_SUFFIX))
        versions = (*(recipe.leaderboard.replaced_outputs or ()), _build_entry(recipe, output))
        entries_by_output.append([replace(entry, output=str(output.relative_to(directory))) for entry in versions])
        timed_recipes.append((versions[-1].get_timestamp(), recipe))
    # Merging keeps the versions of one output in order, even if its modification time was reset.
    entries = list(heapq.merge(*entries_by_output, key=HistoryEntry.get_timestamp))
    rows = [_build_row(entry, previous) for entry, previous in zip(entries, [None, *entries])]
    groups = dict.fromkeys((entry.metric, entry.fold_fingerprint) for entry in entries)
    agreements = [_compute_agreement(entries, metric, fold_fingerprint) for metric, fold_fingerprint in groups]
    timed_recipes.sort(key=lambda item: item[0])
    other_rows = [_build_submission_row(entry, timed_recipes) for entry in read_other_submissions(directory)]
    return History(rows, [agreement for agreement in agreements if agreement], other_rows)


def _build_row(entry: HistoryEntry, previous: HistoryEntry | None) -> HistoryRow:
    row = HistoryRow(**vars(entry))
    if not (previous and previous.digests and entry.digests):
        return row
    old, new = previous.digests, entry.digests
    return replace(
        row,
        added_models=sorted(new.keys() - old.keys()),
        removed_models=sorted(old.keys() - new.keys()),
        retrained_models=sorted(name for name in old.keys() & new.keys() if _has_changed(old[name], new[name])),
    )


def _has_changed(old_digests: dict[str, str], new_digests: dict[str, str]) -> bool:
    return any(old_digests[split] != new_digests[split] for split in old_digests.keys() & new_digests.keys())


def _build_submission_row(entry: LeaderboardEntry, timed_recipes: list[tuple[float, Recipe]]) -> HistoryRow:
    """Describe a submission that is not an output. If it is a model's test file, the recipes have its OOF score."""
    timestamp = entry.timestamp or 0.0
    row = HistoryRow(
        output=entry.name,
        written_at=_format_timestamp(timestamp),
        command="external",
        models=[],
        leaderboard_score=entry.score,
        state="submitted",
        message=entry.description,
        timestamp=timestamp,
    )
    earlier_uses: list[tuple[str, ModelStatistics, Provenance]] = []
    later_uses: list[tuple[str, ModelStatistics, Provenance]] = []
    for recipe_timestamp, recipe in timed_recipes:
        models = [
            (name, statistics, recipe.provenance)
            for name, statistics in recipe.provenance.model_statistics.items()
            if statistics.sub and [Path(file).name for file in statistics.sub.files] == [Path(entry.name).name]
        ]
        if len(models) == 1 and models[0][0] not in recipe.model.external_weights:
            (earlier_uses if recipe_timestamp <= timestamp else later_uses).append(models[0])
    if not (nearest_uses := earlier_uses[-1:] + later_uses[:1]):
        return row
    name, statistics, provenance = nearest_uses[0]
    row = replace(row, command="model", models=[name], metric=provenance.metric)
    # If the model was retrained between the two runs, either version may have been submitted.
    if provenance.fit_score is None or _has_changed(statistics.sha256, nearest_uses[-1][1].sha256):
        return row
    return replace(row, cv_score=statistics.score, fold_fingerprint=provenance.fold_fingerprint)


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M")


def _get_mtime(output: Path) -> float:
    """Return the modification time of `output`, or of its recipe if it was deleted."""
    return (output if output.exists() else get_recipe_path(output)).stat().st_mtime


def _build_entry(recipe: Recipe, output: Path) -> HistoryEntry:
    if is_kblend_output(output):
        state = "as written"
    elif output.exists():
        state = "changed since"
    else:
        state = "deleted"
    options, timestamp = recipe.provenance.options, recipe.leaderboard.first_timestamp or _get_mtime(output)
    # After `apply`, the fit's options are kept, and those of `apply` are nested in them.
    run_options = options.get("applied", options)
    message = run_options.get("message") if isinstance(run_options, dict) else None
    return HistoryEntry(
        output=output.name,
        written_at=_format_timestamp(timestamp),
        command=recipe.provenance.command,
        models=sorted(recipe.model.fitted_blender.get_required_models()),
        metric=recipe.provenance.metric,
        cv_score=recipe.provenance.cv_score,
        leaderboard_score=recipe.leaderboard.score,
        state=state,
        fold_fingerprint=recipe.provenance.fold_fingerprint,
        message=None if message is None else str(message),
        external_weights=recipe.model.external_weights or None,
        timestamp=timestamp,
        digests={
            name: {split: digest[:DIGEST_PREFIX_LENGTH] for split, digest in statistics.sha256.items()}
            for name, statistics in recipe.provenance.model_statistics.items()
        },
    )


def _compute_agreement(
    entries: list[HistoryEntry], metric: str | None, fold_fingerprint: str | None
) -> LeaderboardAgreement | None:
    """Summarize the entries with this metric and these folds. Return None if none has both scores."""
    scores = [
        (entry.cv_score, entry.leaderboard_score)
        for entry in entries
        if (entry.metric, entry.fold_fingerprint) == (metric, fold_fingerprint)
        and entry.cv_score is not None
        and entry.leaderboard_score is not None
        and not entry.external_weights
    ]
    if not scores:
        return None
    cv_scores, leaderboard_scores = np.array(scores).T
    concordances = [np.sign(np.subtract(first, second)).prod() for first, second in combinations(scores, 2)]
    has_correlation = len(scores) > 2
    return LeaderboardAgreement(
        metric=metric,
        blend_count=len(scores),
        mean_difference=float((leaderboard_scores - cv_scores).mean()),
        pair_count=int(np.count_nonzero(concordances)),
        concordant_pair_count=concordances.count(1),
        pearson=compute_pearson(leaderboard_scores, cv_scores, None) if has_correlation else None,
        spearman=compute_spearman(leaderboard_scores, cv_scores, None) if has_correlation else None,
        fold_fingerprint=fold_fingerprint,
    )
