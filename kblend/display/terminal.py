"""Terminal rendering of elements. Every string reaches rich as `Text`, so it is never parsed as markup."""

from collections.abc import Iterable
from typing import IO

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from kblend.display.elements import Element, Paragraph, Preformatted, Style, Table
from kblend.utils.console import escape_control_characters

RICH_STYLES: dict[Style, str] = {
    "": "",
    "success": "bold green",
    "error": "bold red",
    "warning": "yellow",
    "dim": "dim",
    "bold": "bold",
}
REDIRECTED_WIDTH = 1000
"""Wide enough that output to a file or pipe does not wrap."""


def print_elements(elements: Iterable[Element], stream: IO[str]) -> None:
    """Print `elements` separated by blank lines, except between consecutive paragraphs."""
    is_redirected = not stream.isatty()
    console = Console(
        file=stream, width=REDIRECTED_WIDTH if is_redirected else None, force_jupyter=False, highlight=False
    )
    previous: Element | None = None
    for element in elements:
        if previous is not None and not (isinstance(element, Paragraph) and isinstance(previous, Paragraph)):
            console.print()
        previous = element
        if isinstance(element, Table | Preformatted) and element.title:
            console.print(_build_text(element.title, "bold"), soft_wrap=is_redirected)
        match element:
            case Paragraph():
                console.print(_build_text(element.text, element.style), soft_wrap=is_redirected)
            case Table():
                console.print(_build_table(element))
            case Preformatted():
                console.print(Text("\n".join(map(escape_control_characters, element.lines))), soft_wrap=True)


def _build_text(text: str, style: Style = "") -> Text:
    return Text(escape_control_characters(text), RICH_STYLES[style])


def _build_table(table: Table) -> rich.table.Table:
    rich_table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(table.header):
        is_text = index in table.text_columns
        rich_table.add_column(
            _build_text(name), justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold"
        )
    for index, row in enumerate(table.rows):
        rich_table.add_row(*(_build_text(cell, table.row_styles.get(index, "")) for cell in row))
    return rich_table
