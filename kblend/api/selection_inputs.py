"""The candidates of `select`: where each one's held-out predictions are, and its public score."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kblend.analysis.history import History, HistoryRow, load_history
from kblend.analysis.leaderboard_log import TIMESTAMP_RESOLUTION_SECONDS
from kblend.api.blend import Blend
from kblend.api.candidates import build_repeated_candidate_error
from kblend.api.options import SelectOptions
from kblend.data.dataset import Dataset
from kblend.io.discover import is_kblend_output
from kblend.io.formats import split_file_name
from kblend.loading import read_leaderboard_scores
from kblend.pipeline.baseline import is_saved_blend
from kblend.pipeline.held_out import get_held_out_path
from kblend.recipes.serialization import read_recipe
from kblend.utils.console import Notes
from kblend.utils.errors import UsageError, format_list
from kblend.utils.options import UserInput, is_path, to_list


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    source: UserInput
    """Whatever `pair_candidates` accepts; None without held-out predictions."""
    public_score: float | None = None
    metric: str | None = None
    """The metric of a blend's fit."""
    test_row_count: int = 0
    """0 if it is unknown."""
    has_unvalidated_mix: bool = False
    input_models: frozenset[str] = frozenset()
    """The models in the pool of a blend."""


def list_candidates(options: SelectOptions, pool: Dataset | None) -> list[Candidate]:
    """Return at least two comparable candidates: those named, or else the directory's outputs and the pool's models."""
    sources = _name_sources(options.candidates)
    is_default = not sources
    needs_history = is_default or any(is_path(source) and not is_saved_blend(source) for source in sources.values())
    history = load_history(Path()) if needs_history else History([], [], [])
    if is_default:
        # The latest output is first, so it supplies the folds and the metric's options.
        outputs = [row.output for row in reversed(history.blends) if row.state == "as written"]
        sources = {name: name for name in (*outputs, *(pool.models if pool else ()))}
    candidates = [_build_candidate(name, source, pool, history, is_default) for name, source in sources.items()]
    if options.lb is not None:
        entries = read_leaderboard_scores(options.lb, {name: name for name in sources}, Notes())
        candidates = [
            replace(row, public_score=entries[row.name].score) if row.name in entries else row for row in candidates
        ]
    candidates = _drop_incomparable(candidates, is_default)
    if len(candidates) < 2:
        raise UsageError(
            f"select needs at least two candidates, but has {len(candidates)}. Name outputs or models, or run it in the"
            " directory of the outputs.",
            "model_count",
        )
    # Without a pool, model names are resolved in that of the first blend.
    source_names = {candidate.source for candidate in candidates if isinstance(candidate.source, str)}
    return sorted(candidates, key=lambda candidate: -len(candidate.input_models & source_names))


def _name_sources(value: UserInput) -> dict[str, UserInput]:
    """Name a path or model as it was typed, a blend by its output or command, and any other by its position."""
    if isinstance(value, Mapping):
        return {str(name): source for name, source in value.items()}
    sources = to_list(value)

    def get_name(source: UserInput) -> str:
        if isinstance(source, Blend):
            return str(source.output_paths.get("output", source.result.provenance.command))
        return str(source) if is_path(source) else "model"

    names = list(map(get_name, sources))
    counts = Counter(names)
    sources_by_name = {}
    for number, (name, source) in enumerate(zip(names, sources), 1):
        if counts[name] > 1 and is_path(source):
            raise build_repeated_candidate_error(name)
        sources_by_name[name if counts[name] == 1 else f"{name}_{number}"] = source
    return sources_by_name


def _build_candidate(
    name: str, source: UserInput, pool: Dataset | None, history: History, is_default: bool
) -> Candidate:
    if isinstance(source, Blend):
        return _build_blend_candidate(name, source)
    if is_saved_blend(source):
        recipe = read_recipe(Path(source))
        # Only an output that the user named is refitted.
        is_validated = recipe.provenance.cv_score is not None
        if is_default:
            is_validated &= get_held_out_path(Path(source)).is_file()
        return Candidate(
            name,
            source if is_validated else None,
            recipe.leaderboard.score,
            recipe.provenance.metric,
            recipe.provenance.row_counts.get("sub", 0),
            bool(recipe.model.external_weights),
            frozenset(recipe.provenance.model_statistics),
        )
    candidate = Candidate(name, source, test_row_count=pool.test.row_count if pool and pool.test else 0)
    if not is_path(source):
        return candidate
    submission = _find_submission(str(source), history)
    model = _find_pool_model(str(source), pool)
    if not model and submission and submission.models and not pool:
        model = submission.models[0]
    origin = pool.origins["sub"].get(model) if pool and model else None
    if submission and model and _is_modified_after(origin.files if origin else [str(source)], submission):
        Notes().log_warning(f"The public score of {name} is not used, because its file was modified after submission.")
        submission = None
    if model or submission:
        return replace(candidate, source=model, public_score=submission.leaderboard_score if submission else None)
    return candidate


def _build_blend_candidate(name: str, blend: Blend) -> Candidate:
    result, output, public_score = blend.result, blend.output_paths.get("output"), None
    if output and is_kblend_output(output):
        recipe = read_recipe(output)
        # A later blend may have overwritten the output.
        weights = recipe.model.fitted_blender.get_model_weights()
        if (weights, recipe.provenance.cv_score) == (result.model.fitted_blender.get_model_weights(), blend.cv_score):
            public_score = recipe.leaderboard.score
    return Candidate(
        name,
        blend if result.out_of_fold else None,
        public_score,
        blend.metric,
        result.pool.test.row_count if result.pool.test else 0,
        bool(result.model.external_weights),
        frozenset(result.pool.models),
    )


def _find_pool_model(text: str, pool: Dataset | None) -> str | None:
    """Return the model that `text` names, or whose only file it is."""
    if not pool:
        return None
    models = {
        name
        for origins in pool.origins.values()
        for name, origin in origins.items()
        if name in pool.models and list(map(Path, origin.files)) == [Path(text)]
    }
    if text in pool.models:
        return text
    return models.pop() if len(models) == 1 else None


def _find_submission(text: str, history: History) -> HistoryRow | None:
    """Return the latest recorded submission of the file or model `text`."""
    file_name = Path(text).name
    for row in reversed(history.other_submissions):
        submitted_name = Path(row.output).name
        if file_name in (submitted_name, split_file_name(submitted_name)[0], *row.models):
            return row
    return None


def _is_modified_after(files: Iterable[str], submission: HistoryRow) -> bool:
    deadline = submission.get_timestamp() + TIMESTAMP_RESOLUTION_SECONDS
    return any(path.is_file() and path.stat().st_mtime > deadline for path in map(Path, files))


def _drop_incomparable(candidates: list[Candidate], is_default: bool) -> list[Candidate]:
    """Omit the candidates without OOF predictions that no public score relates to the others. Named ones raise."""
    validated = [candidate for candidate in candidates if candidate.source is not None]
    has_reference = not validated or any(candidate.public_score is not None for candidate in validated)
    incomparable = [row for row in candidates if row.source is None and (row.public_score is None or not has_reference)]
    if not incomparable:
        return candidates
    message = (
        f"Without held-out predictions, {format_list(row.name for row in incomparable)} can be compared only by public"
        " score. With `kblend history --note`, record theirs and that of a candidate with held-out predictions."
    )
    if not is_default:
        raise UsageError(message, "validation_required")
    Notes().log_warning(f"{message} They are omitted.")
    return [candidate for candidate in candidates if candidate not in incomparable]
