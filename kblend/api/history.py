"""`history`: the experiment log, and the recording of leaderboard scores."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kblend.analysis.history import History, HistoryRow, load_history
from kblend.analysis.leaderboard_log import find_submitted_version, record_other_submissions, record_output_score
from kblend.api.command_decorator import command
from kblend.api.options import HistoryOptions
from kblend.api.pool_plots import save_plot
from kblend.data.options import EvaluationOptions
from kblend.io.discover import list_files_recursively
from kblend.io.formats import RECIPE_SUFFIX, get_recipe_path
from kblend.loading import LeaderboardEntry, match_submission_name, read_leaderboard_entries
from kblend.recipes.serialization import read_recipe
from kblend.utils.codec import get_fields_by_key, to_json_object
from kblend.utils.console import Notes
from kblend.utils.errors import KblendError, UsageError, format_count, format_list

if TYPE_CHECKING:
    import pandas as pd

    from kblend.display.plots import Plot


def _record_leaderboard_entries(entries: list[LeaderboardEntry], directory: Path) -> None:
    """Match each entry with an output by its name, and with a version of that output by its time."""
    versions_by_output: dict[str, list[HistoryRow]] = defaultdict(list)
    for row in load_history(directory).blends:
        versions_by_output[row.output].append(row)
    paths = {output: output for output in versions_by_output}
    scores: dict[tuple[str, int], float] = {}
    other_entries, earlier_names, repeated_names = [], set(), set()
    for entry in entries:
        if (output := match_submission_name(entry.name, paths)) is None:
            other_entries.append(entry)
        elif (version_index := find_submitted_version(entry, versions_by_output[output])) is None:
            earlier_names.add(entry.name)
        else:
            if scores.get((output, version_index), entry.score) != entry.score:
                repeated_names.add(output)
            scores[output, version_index] = entry.score
    for (output, version_index), score in scores.items():
        record_output_score(directory / output, score, version_index)
    record_other_submissions(directory, other_entries)
    notes = Notes()
    notes.log_info(
        f"Recorded the scores of {format_count(len(scores), 'output')} and"
        f" {format_count(len(other_entries), 'other submission')}."
    )
    if repeated_names:
        notes.log_warning(
            f"Submitted several times with different scores: {format_list(sorted(repeated_names))}. The latest is"
            " recorded; if it belongs to another file of that name, correct it with --note."
        )
    if earlier_names:
        notes.log_warning(
            f"Skipped submissions that are older than the output of their name: {format_list(sorted(earlier_names))}."
            " If the file was copied after its submission, record its score with --note."
        )


def _record_note(name: str, score: float, directory: Path) -> None:
    """Record the score of the file `name`, which is relative to `directory` or else to the working directory."""
    paths = [base / name.removesuffix(RECIPE_SUFFIX) for base in (directory, Path())]
    if output := next((path for path in paths if get_recipe_path(path).is_file()), None):
        record_output_score(output, score)
    elif any(path.is_file() for path in paths):
        record_other_submissions(directory, [LeaderboardEntry(name, score)])
    else:
        similar_paths = [str(path) for path in list_files_recursively(directory) if path.name == Path(name).name]
        remedy = f"Pass its path: {format_list(similar_paths)}." if similar_paths else "Check the name, or use --lb."
        raise UsageError(f"--note names {name}, which is neither an output nor a file. {remedy}", "recipe_not_found")


def run_history(options: HistoryOptions) -> History:
    """Record the leaderboard scores from `lb` and `note`, and return the history."""
    if not options.folder.is_dir():
        raise UsageError(f"{options.folder} is not a directory.", "invalid_value")
    if options.lb is not None:
        _record_leaderboard_entries(read_leaderboard_entries(options.lb), options.folder)
    for name, score in options.note:
        _record_note(name, score, options.folder)
    log = load_history(options.folder)
    if options.plot:
        save_plot(_plot_history(log, options), options.plot)
    return log


def _plot_history(log: History, options: HistoryOptions) -> "Plot":
    """Plot the largest set of scored outputs that share a metric and folds, with the other scored submissions."""
    from kblend.display.plots import plot_history

    if not log.agreement:
        raise UsageError(
            "The plot needs an output with a cv_score and a leaderboard score. Record one with --note or --lb.",
            "missing_option",
        )
    agreement = max(reversed(log.agreement), key=lambda agreement: agreement.blend_count)
    rows = [
        row
        for row in log.list_rows()
        if row.leaderboard_score is not None
        and (
            row.cv_score is None or (row.metric, row.fold_fingerprint) == (agreement.metric, agreement.fold_fingerprint)
        )
    ]
    return plot_history(rows, agreement, _estimate_noise_margin(rows, options))


def _estimate_noise_margin(rows: list[HistoryRow], options: HistoryOptions) -> float | None:
    """Return the half-width of the noise band, from the stored held-out predictions of the outputs among `rows`."""
    # Imported here, because they load the blenders, which listing the log does not need.
    from kblend.analysis.selection import compute_agreement_margin
    from kblend.api.candidates import pair_candidates
    from kblend.pipeline.held_out import get_held_out_path

    outputs = [options.folder / row.output for row in rows if row.state == "as written" and row.cv_score is not None]
    sources = {str(path): path for path in outputs if get_held_out_path(path).is_file()}
    if len(sources) < 2:
        Notes().log_info("The plot has no noise band, which needs two scored outputs with held-out predictions.")
        return None
    try:
        paired = pair_candidates(sources, EvaluationOptions())
    except KblendError as error:
        Notes().log_info(f"The plot has no noise band: {error}")
        return None
    row_counts = read_recipe(next(iter(sources.values()))).provenance.row_counts
    public_row_count = options.public_fraction * (options.test_rows or row_counts.get("sub", paired.view.row_count))
    return compute_agreement_margin(paired.view, list(paired.metric_inputs.values()), public_row_count)


@command(HistoryOptions)
def history(options: HistoryOptions) -> "pd.DataFrame":
    """List the blends written under `folder` and the other scored submissions, and optionally record scores.

    `note` maps files to leaderboard scores, as in `{"blend_stack.csv": 0.912}`.

    Returns
    -------
    pandas.DataFrame
        One row per submission, oldest first. `.attrs["agreement"]` compares `cv_score` with the leaderboard scores,
        and `.plot()` draws one against the other.
    """
    import pandas as pd

    from kblend.display.frames import attach_plot

    log = run_history(options)
    frame = pd.DataFrame(map(to_json_object, log.list_rows()), columns=list(get_fields_by_key(HistoryRow)))
    return attach_plot(frame, partial(_plot_history, log, options), agreement=to_json_object(log)["agreement"])
