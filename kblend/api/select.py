"""`select`: choose the final submissions."""

from pathlib import Path
from typing import TYPE_CHECKING, override

from kblend.analysis.selection import SelectionResult, Submission, rank_by_public_score, select_submissions
from kblend.api.candidates import pair_candidates
from kblend.api.command_decorator import command
from kblend.api.errors import translate_errors
from kblend.api.options import EvaluatedPoolOptions, SelectOptions
from kblend.api.pool_plots import save_plot
from kblend.api.pools import resolve_dataset
from kblend.api.selection_inputs import Candidate, list_candidates
from kblend.data.dataset import Dataset
from kblend.data.options import EvaluationOptions
from kblend.display import Renderable
from kblend.display.elements import Element
from kblend.display.selection import describe_selection
from kblend.metrics import get_base_name
from kblend.metrics.registry import is_greater_better
from kblend.pipeline.pairing import PairedPredictions
from kblend.utils.codec import JsonObject, to_json_object
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError, format_list
from kblend.utils.options import PathName
from kblend.utils.threads import limit_blas_threads

if TYPE_CHECKING:
    import pandas as pd

    from kblend.display.plots import Plot

MIN_TEST_ROWS = 20
"""A smaller test file is taken for the placeholder of a code competition."""


class Selection(Renderable, SelectionResult):
    """The result of `kblend.select`.

    Attributes
    ----------
    selected : list of str
        The names of the candidates to submit, best first.
    table : pandas.DataFrame
        Each candidate's scores and probability of being best.
    win_probability : float or None
        The probability that the best candidate is among `selected`.
    """

    @property
    def table(self) -> "pd.DataFrame":
        from kblend.display.frames import build_frame

        return build_frame(self.candidates)

    def data(self) -> JsonObject:
        """Return the object that `kblend select --json` prints."""
        return to_json_object(self)

    @translate_errors
    def plot(self, file: PathName | None = None) -> "Plot":
        """Plot the distribution of each candidate's lead over the others, and write it to `file` if that is set."""
        from kblend.display.plots import plot_selection

        if self.win_probability is None:
            raise UsageError("The plot needs a candidate with OOF predictions. Omit --plot.", "validation_required")
        return save_plot(plot_selection(self), file)

    @override
    def _build_elements(self) -> list[Element]:
        return describe_selection(self)


def run_select(options: SelectOptions) -> Selection:
    has_pool = any(value is not None for value in (options.pool, options.oof, options.plan))
    pool = resolve_dataset(options.convert_to(EvaluatedPoolOptions), "oof") if has_pool else None
    candidates = list_candidates(options, pool)
    metric_names = sorted({candidate.metric for candidate in candidates if candidate.metric})
    if len(metric_names) > 1 and not options.metric:
        raise UsageError(
            f"The candidates were fitted for {format_list(metric_names)}. Pass the competition's --metric.", "metric"
        )
    if any(candidate.source is not None for candidate in candidates):
        with limit_blas_threads():
            result = _select_by_held_out_predictions(candidates, pool, options)
    else:
        metric = options.metric[0] if options.metric else next(iter(metric_names), None)
        if not ((base_name := get_base_name(metric)) or options.direction):
            raise UsageError("No candidate has OOF predictions. Pass a built-in --metric, or --direction.", "metric")
        greater_is_better = is_greater_better(base_name) if base_name else options.direction == "max"
        submissions = [Submission(row.name, None, row.public_score, row.has_unvalidated_mix) for row in candidates]
        result = rank_by_public_score(submissions, options.count, base_name or "score", -1 if greater_is_better else 1)
    selection = Selection(**vars(result))
    if options.plot:
        selection.plot(options.plot)
    return selection


def _select_by_held_out_predictions(
    candidates: list[Candidate], pool: Dataset | None, options: SelectOptions
) -> SelectionResult:
    paired = _pair_validated_candidates(candidates, pool, options)
    metric_inputs = iter(paired.metric_inputs.values())
    submissions = [
        Submission(
            candidate.name,
            None if candidate.source is None else next(metric_inputs),
            candidate.public_score,
            candidate.has_unvalidated_mix,
        )
        for candidate in candidates
    ]
    test_row_count = options.test_rows or max(candidate.test_row_count for candidate in candidates)
    if not options.test_rows and test_row_count < MIN_TEST_ROWS:
        test_row_count = paired.view.row_count
        Notes().log_info(f"Assuming {test_row_count:,} test rows, as many as OOF rows. Pass --test-rows to change it.")
    return select_submissions(
        paired.view, submissions, options.count, test_row_count, options.public_fraction, options.seed
    )


def _pair_validated_candidates(
    candidates: list[Candidate], pool: Dataset | None, options: SelectOptions
) -> PairedPredictions:
    sources = {candidate.name: candidate.source for candidate in candidates if candidate.source is not None}
    if pool:  # It is loaded already, so its input options are omitted.
        pool_options = options.convert_to(EvaluationOptions).convert_to(EvaluatedPoolOptions)
        return pair_candidates(sources, pool_options.replace_parsed(pool=pool))
    try:
        return pair_candidates(sources, options)
    except DataError as error:
        if not any(row.metric is None and row.public_score is None and Path(row.name).is_file() for row in candidates):
            raise
        remedy = "For a submission without OOF predictions, record its score with `kblend history --note` first."
        raise DataError(f"{error}\n{remedy}", error.kind) from error


@command(SelectOptions)
def select(options: SelectOptions) -> Selection:
    """Choose the submissions whose best member has the best expected score on the private leaderboard.

    Returns
    -------
    Selection
        The selected names, and each candidate's probability of being best.
    """
    return run_select(options)
