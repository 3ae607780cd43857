"""`score`: rank the models by their OOF scores."""

from functools import partial
from typing import TYPE_CHECKING

from kblend.analysis.score_table import ScoreTable, build_score_table
from kblend.api.command_decorator import command
from kblend.api.options import ScoreOptions
from kblend.api.pool_plots import plot_diversity, save_plot
from kblend.api.pools import resolve_dataset
from kblend.data.dataset import Dataset
from kblend.loading import get_oof_column, merge_plan_options
from kblend.model_selection.context_factory import build_context
from kblend.utils.console import Notes

if TYPE_CHECKING:
    import pandas as pd


def run_score(options: ScoreOptions) -> tuple[ScoreTable, Dataset]:
    options = merge_plan_options(options)
    pool = resolve_dataset(options, "oof")
    context = build_context(pool, options, Notes(pool.notes))
    segment_column = None if options.by is None else get_oof_column(pool, options.by, "--by")
    score_table = build_score_table(context, segment_column)
    if options.plot:
        save_plot(plot_diversity(pool, score_table.models, score_table.metric), options.plot, pool)
    return score_table, pool


@command(ScoreOptions)
def score(options: ScoreOptions) -> "pd.DataFrame":
    """Rank the models by their OOF scores.

    Returns
    -------
    pandas.DataFrame
        One row per model, best first: its score, the standard deviation across folds, and the difference from the
        best score. `.plot()` draws score against diversity.
    """
    from kblend.display.frames import attach_plot, build_frame

    score_table, pool = run_score(options)
    segment_scores = {
        f"{score_table.by}={segment.segment}": list(segment.models.values()) for segment in score_table.segments or ()
    }
    frame = build_frame(score_table.table).assign(**segment_scores)
    draw_plot = partial(plot_diversity, pool, score_table.models, score_table.metric)
    return attach_plot(frame, draw_plot, metric=score_table.metric, rows=score_table.row_count)
