"""A correlation result as elements: the full matrix for a few models, and an overview for many."""

import math
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from kblend.display.elements import MAX_VALUE_COLUMNS, Element, Paragraph, Preformatted, Table
from kblend.utils.errors import format_count

if TYPE_CHECKING:
    from kblend.analysis.correlation import CorrelationResult
    from kblend.utils.arrays import Array

MEASURE_NAMES = {
    "pearson": "Pearson correlation",
    "spearman": "Spearman correlation",
    "kendall": "Kendall's tau",
    "ks": "KS distance",
    "agreement": "Agreement rate",
    "overlap": "Overlap",
}
EXTRA_MATRIX_TITLES = {"errors": "Pearson correlation of errors", "agreement": "Agreement rate"}
MAX_MATRIX_MODELS = 12
MAX_LISTED_PAIRS = 15
HEATMAP_CHARACTERS = " .:+#@"
HEATMAP_QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.93)
"""The quantiles of the pairwise similarities at which the next character starts."""
HEATMAP_WIDTH = 68
UNDEFINED_SIMILARITY = -9
"""Below every real similarity."""


def format_measure_title(result: "CorrelationResult") -> str:
    return f"{MEASURE_NAMES[result.method]} of {'errors' if result.is_of_errors else 'predictions'}"


def describe_correlation(result: "CorrelationResult") -> list[Element]:
    if len(result.models) > MAX_MATRIX_MODELS:
        elements: list[Element] = [_build_nearest_model_table(result), _build_text_heatmap(result)]
    else:
        elements = _describe_lower_triangle(format_measure_title(result), result.models, result.matrix)
        for name, matrix in result.extra_matrices.items():
            elements += _describe_lower_triangle(EXTRA_MATRIX_TITLES[name], result.models, matrix)
    return [*elements, _describe_similar_pairs(result)]


def _choose_decimals(matrix: "Array") -> int:
    """Return 5 to 7 decimals: enough to show two digits of the smallest nonzero distance from 1."""
    distances = 1 - matrix[matrix < 1 - 1e-12]
    return int(np.clip(np.ceil(-np.log10(distances.min())) + 1, 5, 7)) if distances.size else 5


def _format_cell(value: float, decimals: int) -> str:
    return "-" if np.isnan(value) else f"{value:.{decimals}f}"


def _describe_lower_triangle(title: str, names: list[str], matrix: "Array") -> list[Element]:
    decimals = _choose_decimals(matrix)
    tables: list[Element] = []
    for columns in batched(range(len(names) - 1), MAX_VALUE_COLUMNS, strict=False):
        rows = [
            [
                f"{row + 1:>2} {names[row]}",
                *(_format_cell(matrix[row, column], decimals) if column < row else "" for column in columns),
            ]
            for row in range(columns[0], len(names))
        ]
        tables.append(Table("" if tables else title, ["", *(str(column + 1) for column in columns)], rows))
    return tables


def _build_nearest_model_table(result: "CorrelationResult") -> Table:
    names, decimals = result.models, _choose_decimals(result.matrix)
    is_diagonal = np.eye(len(names), dtype=bool)
    off_diagonal = np.where(is_diagonal, np.nan, result.matrix)
    similarities = np.where(is_diagonal | np.isnan(result.matrix), UNDEFINED_SIMILARITY, result.similarities)
    error_matrix = result.extra_matrices.get("errors")
    header = ["model", "mean", "nearest", "value"]
    if error_matrix is not None:
        header.append("error correlation")
    rows = []
    for index, nearest in enumerate(similarities.argmax(axis=1)):
        values = off_diagonal[index][~np.isnan(off_diagonal[index])]
        row = [
            f"{index + 1:>3} {names[index]}",
            _format_cell(values.mean() if values.size else np.nan, decimals),
            names[nearest],
            _format_cell(off_diagonal[index, nearest], decimals),
        ]
        if error_matrix is not None:
            row.append(_format_cell(error_matrix[index, nearest], decimals))
        rows.append(row)
    return Table(f"{format_measure_title(result)}, clustered by similarity", header, rows, text_columns=(0, 2))


def _build_text_heatmap(result: "CorrelationResult") -> Preformatted:
    model_count = len(result.models)
    similarities = np.nan_to_num(result.similarities, nan=UNDEFINED_SIMILARITY)
    edges = np.quantile(np.maximum(similarities[np.triu_indices(model_count, 1)], -1), HEATMAP_QUANTILES)
    stride = math.ceil(model_count / HEATMAP_WIDTH)
    cell_width = 2 if model_count <= HEATMAP_WIDTH // 2 else 1
    lines = [
        f"{row * stride + 1:>3} " + "".join(HEATMAP_CHARACTERS[level] * cell_width for level in levels)
        for row, levels in enumerate(np.searchsorted(edges, similarities[::stride, ::stride]))
    ]
    operator, bounds = ("<", 1 - edges) if result.method == "ks" else (">", edges)
    legend = "  ".join(
        f"{character} {operator} {bound:.4f}" for character, bound in zip(HEATMAP_CHARACTERS[1:], bounds)
    )
    scope = f"one model in {stride}" if stride > 1 else "all pairs"
    return Preformatted(f"Heatmap of {scope} (--plot draws it in full)", [*lines, f"    {legend}"])


def _describe_similar_pairs(result: "CorrelationResult") -> Element:
    pairs, decimals = result.find_similar_pairs(), _choose_decimals(result.matrix)
    condition = f"below {1 - result.threshold:g}" if result.method == "ks" else f"above {result.threshold:g}"
    if not pairs:
        return Paragraph(f"No pair is {condition}.")
    title = f"{format_count(len(pairs), 'pair')} {condition}"
    if len(pairs) > MAX_LISTED_PAIRS:
        title += f"; the {MAX_LISTED_PAIRS} most similar (--json lists all)"
    rows = [[pair.first, pair.second, _format_cell(pair.value, decimals)] for pair in pairs[:MAX_LISTED_PAIRS]]
    return Table(title, ["model", "model", "value"], rows, text_columns=(0, 1))
