"""Cells with several items: ranked lists and sets, as opposed to masks, boxes and free text."""

import re

import numpy as np
import pyarrow.compute as pc

from kblend.data.items import infer_cell_format, split_cells
from kblend.data.table import Column
from kblend.io.vocabulary import GEOMETRY_TOKENS, has_token
from kblend.loading.inference.statistics import compute_match_rate, sample_column

MAX_WORD_ITEMS = 50
"""Cells of plain words and of varying length are sets of labels only if the words are this few."""


def has_list_cells(column: Column) -> bool:
    """Return whether the cells have several items: ids of one pattern, or fewer distinct words than cells."""
    if column.numbers is not None or compute_match_rate(column, r"\S(\s+|[,;|])\S") < 0.1:
        return False
    text = sample_column(column).text
    cell_format, cells = infer_cell_format(text), set(text.to_pylist())
    items = {item for cell in cells for item in cell_format.parse_cell(cell)}
    patterns = {re.sub(r"\d+", "0", item.lstrip("-")) for item in items}
    is_uniform = len(patterns) == 1 or len(set(map(len, items))) == 1
    are_ids = is_uniform and np.mean(["0" in pattern for pattern in patterns]) > 0.5
    return bool(len(items) < len(cells) or patterns <= {"0", "0.0"} or (are_ids and len(items) > len(cells) + 1))


def list_distinct_items(column: Column, max_count: int) -> list[str]:
    """Return the distinct items of a column of sets; none if there are over `max_count`, or no cell has several."""
    for text in (sample_column(column).text, column.text):
        items, counts = split_cells(infer_cell_format(text), text)
        if len(distinct := pc.unique(items)) > max_count:
            return []
    return distinct.to_pylist() if counts.max() > 1 else []


def describe_unsupported_cells(column: Column) -> str | None:
    """Return what cells of several words contain, if those words are not ids or labels."""
    if has_token(column.name, GEOMETRY_TOKENS) or column.key == "predictionstring":
        return "masks, boxes or spans of text"
    text = sample_column(column).text
    cell_format = infer_cell_format(text)
    cells = [items for cell in text.to_pylist()[:300] if len(items := cell_format.parse_cell(cell)) > 1]
    words = [word for cell in cells for word in cell]
    if not cells:
        return None
    if np.mean([bool(re.fullmatch(r"-?\d*\.\d+([eE]-?\d+)?", word)) for word in words]) > 0.1:
        return "boxes, or several numbers in a cell"
    lengths = set(map(len, cells))
    if all(word.isdigit() for word in words):
        numbers = [np.array(cell, float) for cell in cells]
        are_runs = all(len(cell) % 2 == 0 and (np.diff(cell[::2]) >= cell[1:-1:2]).all() for cell in numbers)
        if are_runs and len(set(words)) > MAX_WORD_ITEMS:
            return "run-length masks"
        if np.mean([(np.diff(cell) == 1).all() for cell in numbers]) > 0.9:
            return "spans of text"
        are_boxes = len(lengths) > 1 and any(all(length % size == 0 for length in lengths) for size in (4, 5, 6))
        return "boxes" if are_boxes else None
    are_ids = np.mean([any(map(str.isdigit, word)) for word in words]) > 0.9
    are_distinct = np.mean([len(set(cell)) == len(cell) for cell in cells]) > 0.9
    is_regular = len(lengths) == 1 or len(set(words)) <= MAX_WORD_ITEMS
    return None if are_ids or (are_distinct and is_regular) else "free text"
