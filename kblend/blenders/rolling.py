"""Weights that follow drift: a fit on a window of recent rows, or with exponentially decaying sample weights."""

from dataclasses import dataclass

import numpy as np

from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.view import View

MIN_DECAY_FACTOR = 1e-3
"""Rows whose weight has decayed to this fraction are excluded."""


@dataclass(frozen=True)
class RollingBlender:
    """`window` and `half_life` are in the units of the splitter's times, and count back from the view's latest row."""

    base_blender: Blender
    window: float | None = None
    half_life: float | None = None

    def fit(self, view: View) -> FittedBlender:
        assert view.context.splitter.times is not None
        times = view.context.splitter.times[view.row_indices]
        ages = times.max() - times
        is_in_window = ages < (self.window or np.inf)
        if self.half_life is None:
            return self.base_blender.fit(view.select_rows(np.flatnonzero(is_in_window)))
        decay_factors = 0.5 ** (ages / self.half_life)
        row_indices = np.flatnonzero(is_in_window & (decay_factors > MIN_DECAY_FACTOR))
        return self.base_blender.fit(view.select_rows(row_indices, decay_factors[row_indices]))
