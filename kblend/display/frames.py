"""DataFrames of results. Calling `.plot()` on one without arguments draws the kblend plot of that result."""

from collections.abc import Callable, Sequence

import pandas as pd

from kblend.utils.codec import to_json_object
from kblend.utils.options import UserInput


class _PlotAccessor:
    """Calls `draw_default` for a call without arguments, and delegates everything else to the pandas accessor."""

    def __init__(self, draw_default: Callable[[], object], pandas_accessor: Callable[..., object]) -> None:
        self._draw_default = draw_default
        self._pandas_accessor = pandas_accessor

    def __call__(self, *args: UserInput, **kwargs: UserInput) -> object:
        return self._pandas_accessor(*args, **kwargs) if args or kwargs else self._draw_default()

    def __getattr__(self, name: str) -> object:
        return getattr(self._pandas_accessor, name)


class PlottableFrame(pd.DataFrame):
    """A DataFrame with a default plot. Frames derived from it are ordinary DataFrames."""

    @property
    def plot(self) -> object:
        pandas_accessor = pd.DataFrame(self).plot
        draw_default = vars(self).get("_draw_default")
        return _PlotAccessor(draw_default, pandas_accessor) if draw_default else pandas_accessor


def attach_plot(table: pd.DataFrame, draw_default: Callable[[], object], **attrs: object) -> pd.DataFrame:
    """Return `table` with `draw_default` as its default plot, and with `attrs` added to its `.attrs`."""
    frame = PlottableFrame(table)
    frame.attrs.update(attrs)
    object.__setattr__(frame, "_draw_default", draw_default)
    return frame


def build_frame(rows: Sequence[object]) -> pd.DataFrame:
    """Return result dataclasses as a DataFrame with their JSON keys as columns. The first key becomes the index."""
    frame = pd.DataFrame(list(map(to_json_object, rows)))
    return frame.set_index(frame.columns[0]) if len(frame) else frame
