"""`corr`: the pairwise similarity of the models."""

from functools import partial
from typing import TYPE_CHECKING

from kblend.analysis.correlation import CorrelationResult, compute_correlation
from kblend.api.command_decorator import command
from kblend.api.options import CorrOptions
from kblend.api.pool_plots import plot_correlation, save_plot
from kblend.api.pools import resolve_dataset
from kblend.utils.codec import to_json_object

if TYPE_CHECKING:
    import pandas as pd


def run_corr(options: CorrOptions) -> CorrelationResult:
    positional_split = "oof" if options.labels is not None and options.oof is None else "sub"
    pool = resolve_dataset(options, positional_split, requires_target=options.errors)
    result = compute_correlation(pool, options.method, options.errors, options.threshold)
    if options.plot:
        save_plot(plot_correlation(result), options.plot, pool)
    return result


@command(CorrOptions)
def corr(options: CorrOptions) -> "pd.DataFrame":
    """Compute the pairwise similarity of the models.

    Returns
    -------
    pandas.DataFrame
        The similarity matrix, ordered so that similar models are adjacent. `.attrs["pairs"]` lists the pairs above
        `threshold`, and `.plot()` draws a heatmap.
    """
    import pandas as pd

    from kblend.display.frames import attach_plot

    result = run_corr(options)
    frame = pd.DataFrame(result.matrix, result.models, result.models)
    pairs = list(map(to_json_object, result.find_similar_pairs()))
    return attach_plot(frame, partial(plot_correlation, result), method=result.method, pairs=pairs)
