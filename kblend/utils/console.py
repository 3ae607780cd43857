"""Log messages and the progress bar, both written to stderr."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack

logger = logging.getLogger("kblend")
PROGRESS_DELAY_SECONDS = 0.7
"""Shorter loops get no progress bar, which would only flicker."""
BAR_WIDTH = 20
_bar_lock = threading.Lock()


def escape_control_characters(text: object) -> str:
    """Escape non-printable characters, so that a terminal does not interpret text from a file."""
    string = str(text)
    if string.isprintable():
        return string
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in string)


class Notes(list[str]):
    """Distinct messages about what was inferred or excluded. Each is logged, and kept for the result."""

    def __init__(self, initial_notes: Iterable[str] = (), quiet: bool = False) -> None:
        """With `quiet`, every message is logged at level DEBUG."""
        super().__init__(initial_notes)
        self.quiet = quiet

    def log_info(self, text: str, level: int = logging.INFO) -> None:
        if text not in self:
            self.append(text)
            logger.log(logging.DEBUG if self.quiet else level, "%s", escape_control_characters(text))

    def log_warning(self, text: str) -> None:
        self.log_info(text, logging.WARNING)


def track_progress[Item](items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield `items`, with a progress bar after `PROGRESS_DELAY_SECONDS`.

    Only the outermost loop gets a bar, and only in a terminal or a notebook.
    """
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not is_interactive or not _bar_lock.acquire(blocking=False):
        yield from items
        return
    with ExitStack() as stack:
        stack.callback(_bar_lock.release)
        start_time, draw_line = time.monotonic(), None
        for index, item in enumerate(items):
            if draw_line is None and time.monotonic() - start_time > PROGRESS_DELAY_SECONDS:
                draw_line = _open_status_line(stack)
            if draw_line:
                filled = "━" * (BAR_WIDTH * index // len(items))
                draw_line(f"{escape_control_characters(label)} {filled:·<{BAR_WIDTH}} {index}/{len(items)}")
            yield item


def _open_status_line(stack: ExitStack) -> Callable[[str], None]:
    """Return a function that overwrites the current line. The line is cleared when `stack` closes."""
    width = 0

    def draw_line(line: str) -> None:
        nonlocal width
        width = max(width, len(line))
        # A carriage return redraws in terminals and in every notebook, with no widget extension.
        print(f"\r{line:<{width}}\r", end="", file=sys.stderr, flush=True)

    stack.callback(draw_line, "")
    return draw_line
