"""Cells that contain several items: ranked lists and label sets."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kblend.data.arrow import Arrow, from_numpy, from_strings, to_numpy
from kblend.data.cell_format import CellFormat
from kblend.data.ragged import RaggedLists
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError

MAX_DISTINCT_ITEMS = 1 << 24
MAX_ITEMS_PER_CELL = 1000
CHUNK_ROWS = 200_000
_FORMAT_SAMPLE_ROWS = 200
_UNIT_SEPARATOR = "\x1f"


def split_cells(cell_format: CellFormat, text: Arrow) -> tuple[Arrow, Array]:
    """Return the non-empty items of all cells, concatenated, and the number of items in each cell."""
    content = pc.utf8_trim(text, "[]'\" ") if cell_format.opening else text
    if cell_format.separator == " ":
        lists = pc.ascii_split_whitespace(content)
        items = lists.flatten()
    else:
        lists = pc.split_pattern(content, cell_format.separator.rstrip())
        items = pc.utf8_trim_whitespace(lists.flatten())
    counts = to_numpy(pc.list_value_length(lists))
    is_empty = to_numpy(pc.binary_length(items)) == 0
    if not is_empty.any():
        return items, counts
    row_indices = np.repeat(np.arange(len(counts)), counts)
    return items.filter(from_numpy(~is_empty)), np.bincount(row_indices[~is_empty], minlength=len(counts))


def join_items(cell_format: CellFormat, item_texts: Arrow, codes: Array | RaggedLists) -> Arrow:
    """Return one cell per row. `codes` are `(positions, rows)` indices into `item_texts`, with -1 for no item."""
    lists = codes if isinstance(codes, RaggedLists) else RaggedLists.from_padded(codes)
    offsets = np.append(0, np.cumsum(lists.counts.clip(0))).astype(np.int32)
    items = item_texts.take(from_numpy(lists.flatten_codes()))
    separator, opening, closing, no_separator, empty_cell = from_strings(
        [cell_format.separator, cell_format.opening, cell_format.closing, "", "[]"]
    )
    cells = pc.binary_join(pa.ListArray.from_arrays(from_numpy(offsets), items), separator)
    if not cell_format.opening:
        return cells
    bracketed_cells = pc.binary_join_element_wise(opening, cells, closing, no_separator)
    return pc.if_else(from_numpy(np.diff(offsets) > 0), bracketed_cells, empty_cell)


def infer_cell_format(text: Arrow) -> CellFormat:
    return CellFormat.from_cells(text[:: max(len(text) // _FORMAT_SAMPLE_ROWS, 1)].to_pylist())


class ItemEncoder:
    """A growing, thread-safe vocabulary. An item's code is its index in `item_texts`, and never changes."""

    def __init__(self) -> None:
        self.item_texts: Arrow = from_strings([])
        self._lock = threading.Lock()

    def encode_cells(self, text: Arrow, source: str) -> Array:
        """Return the cells as `(positions, rows)` codes, padded with -1. `source` names the input in errors."""
        return self.encode_lists(text, source).to_padded()

    def encode_lists(self, text: Arrow, source: str) -> RaggedLists:
        """Return the cells as codes without padding. `source` names the input in errors."""
        cell_format, chunks = infer_cell_format(text), []
        for start in range(0, len(text), CHUNK_ROWS):
            items, counts = split_cells(cell_format, text[start : start + CHUNK_ROWS])
            if counts.max() > MAX_ITEMS_PER_CELL:
                raise DataError(
                    f"{source} has {counts.max():,} items in row {start + counts.argmax() + 1:,}; the limit is"
                    f" {MAX_ITEMS_PER_CELL:,}. Truncate the lists.",
                    "too_large",
                )
            chunks.append((pc.dictionary_encode(items), counts))
        remaining_codes = self._register_items(pa.concat_arrays([encoded.dictionary for encoded, _ in chunks]), source)
        chunk_codes = []
        for encoded, _ in chunks:
            dictionary_codes, remaining_codes = np.split(remaining_codes, [len(encoded.dictionary)])
            chunk_codes.append(dictionary_codes[to_numpy(encoded.indices).astype(np.intp, copy=False)])
        counts = np.concatenate([counts for _, counts in chunks])
        codes = np.concatenate(chunk_codes).astype(np.int32, copy=False)
        return RaggedLists.from_counts(codes, counts, max(1, int(counts.max())))

    def _register_items(self, items: Arrow, source: str) -> Array:
        """Add the new ones of `items` to the vocabulary, and return the codes of all."""
        with self._lock:
            # Codes are assigned by first appearance, so known items keep theirs.
            known_count = len(self.item_texts)
            encoded = pc.dictionary_encode(pa.concat_arrays([self.item_texts, items]))
            self.item_texts = encoded.dictionary
        if len(encoded.dictionary) > MAX_DISTINCT_ITEMS:
            raise DataError(
                f"With {source}, the lists contain {len(encoded.dictionary):,} distinct items; the limit is"
                f" {MAX_DISTINCT_ITEMS:,}. Split the rows into several blends.",
                "too_large",
            )
        return to_numpy(encoded.indices)[known_count:]

    def decode_lists(self, codes: Array) -> list[list[str]]:
        """Return the items of each row of `(positions, rows)` codes."""
        cells = join_items(CellFormat(_UNIT_SEPARATOR), self.item_texts, codes).to_pylist()
        return [cell.split(_UNIT_SEPARATOR) if cell else [] for cell in cells]
