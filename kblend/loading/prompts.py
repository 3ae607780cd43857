"""Asking questions on a terminal."""

import sys
from pathlib import Path

from kblend.data.explanation import Choice, Question
from kblend.io.write import write_files
from kblend.loading.plan_reader import DEFAULT_PLAN_NAME
from kblend.utils.console import escape_control_characters


def is_interactive() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _read_reply(*lines: str) -> str | None:
    """Return None at the end of the input. Prompts go to stderr, so that stdout contains only results."""
    print(*map(escape_control_characters, lines), sep="\n", end=" ", file=sys.stderr, flush=True)
    reply = sys.stdin.readline()
    return reply.strip().casefold() if reply else None


def ask_question(question: Question) -> Choice | None:
    """Return the user's choice, or None if they quit."""
    choices = {str(number): choice for number, choice in enumerate(question.choices, 1)}
    lines = [question.text, *(f"  {number}. {choice.description}" for number, choice in choices.items())]
    prompt = "Enter a number, or q to quit" + (" [1]:" if question.suggestion else ":")
    choices |= {"": question.choices[0]} if question.suggestion else {}
    while (reply := _read_reply(*lines, prompt)) not in (None, "q"):
        if reply in choices:
            return choices[reply]
        lines = []
    return None


def offer_to_save(plan_text: str) -> None:
    path = Path(DEFAULT_PLAN_NAME)
    prompt = f"Save these answers as {path}? Commands without --oof and --sub will then read it. [Y/n]:"
    if not path.exists() and _read_reply(prompt) in ("", "y", "yes"):
        write_files({path: plan_text.encode()})
