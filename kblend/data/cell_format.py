"""The text format of a cell that contains several items."""

import re
from dataclasses import dataclass, field
from typing import Self

from kblend.utils.codec import json_key


@dataclass(frozen=True)
class CellFormat:
    """The delimiters of `a b`, `a;b` or `['a', 'b']`. Any quotes around the items are part of them."""

    separator: str = field(default=" ", metadata=json_key("separator"))
    opening: str = field(default="", metadata=json_key("opening"))
    closing: str = field(default="", metadata=json_key("closing"))

    @classmethod
    def from_cells(cls, cells: list[str]) -> Self:
        """Infer the format from the longest of `cells`."""
        cell = max(cells, key=len, default="")
        if opening := re.match(r"""\[(['"]?)""", cell):
            quote = opening[1]
            separator = re.search(rf"{quote}(,\s*|\s+){quote}", cell)
            return cls(separator[0] if separator else f"{quote}, {quote}", f"[{quote}", f"{quote}]")
        separator = re.search(r"[,;|] ?", cell)
        return cls(separator[0] if separator else " ")

    def format_cell(self, items: list[str]) -> str:
        if not items:
            return "[]" if self.opening else ""
        return self.opening + self.separator.join(items) + self.closing

    def parse_cell(self, cell: str) -> list[str]:
        content = cell.strip("[]'\" ") if self.opening else cell
        return [item.strip() for item in content.split(self.separator.strip() or None) if item.strip()]
