"""The output elements that the terminal, notebooks and the HTML report all render, and number formatting."""

import math
from dataclasses import dataclass, field
from typing import Literal

type Style = Literal["", "success", "error", "warning", "dim", "bold"]

MAX_VALUE_COLUMNS = 6
"""A table with more model or segment columns is split or truncated, so that it fits a terminal."""
MIN_FIXED_POINT_MAGNITUDE = 1e-7
MAX_FIXED_POINT_MAGNITUDE = 1e12


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Style = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)
    """The indices of the columns that are left-aligned and may wrap. The others contain numbers."""
    row_styles: dict[int, Style] = field(default_factory=dict)
    """By row index."""


@dataclass(frozen=True)
class Preformatted:
    title: str
    lines: list[str]


@dataclass(frozen=True)
class Image:
    """An SVG image. The terminal omits it."""

    title: str
    svg: str


@dataclass(frozen=True)
class Collapsed:
    """Elements that a page shows when `title` is clicked. The terminal omits them."""

    title: str
    elements: "list[Element]"


type Element = Paragraph | Table | Preformatted | Image | Collapsed


def format_number(value: float | None, reference: float | None = None, signed: bool = False) -> str:
    """Format `value` with the number of decimals that suits `reference` (by default, `value`); "-" if it is missing.

    There are 5 decimals for magnitudes from 0.01 to 10, fewer for larger ones and more for smaller ones.
    """
    if value is None or math.isnan(value):
        return "-"
    magnitude = abs(value if reference is None or math.isnan(reference) else reference)
    sign = "+" if signed else ""
    if max(magnitude, abs(value)) >= MAX_FIXED_POINT_MAGNITUDE or 0 < magnitude < MIN_FIXED_POINT_MAGNITUDE:
        return f"{value:{sign}.5g}"
    exponent = math.floor(math.log10(magnitude)) if magnitude else 0
    decimals = max(5 - exponent, 1) if exponent > 0 else max(5, 3 - exponent)
    return f"{round(value, decimals) + 0.0:{sign},.{decimals}f}"  # Adding 0.0 turns -0.0 into 0.0.


def format_weight(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
