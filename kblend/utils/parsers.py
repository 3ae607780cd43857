"""Parsers that validate an option's value and convert it to its parsed type. `flag` names the option in errors."""

import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, cast

from kblend.utils.errors import UsageError, require_choice
from kblend.utils.options import Parser, UserInput, is_path, to_list

NamedNumbers = tuple[tuple[str, float], ...]
type NamesInput = str | Iterable[str] | None
type NamedNumbersInput = Mapping[Any, float] | NamesInput


def parse_path(value: UserInput, flag: str) -> Path:
    if not is_path(value):
        raise UsageError(f"{flag} must be a path, got {type(value).__name__}.", "invalid_value")
    return Path(value).expanduser()


def parse_strings(value: UserInput, flag: str = "") -> tuple[str, ...]:
    return tuple(map(str, to_list(value)))


def parse_names(value: UserInput, flag: str = "") -> tuple[str, ...]:
    """Parse a list of names, a comma-separated string, or a list of such strings."""
    return tuple(name.strip() for text in parse_strings(value) for name in text.split(",") if name.strip())


def parse_number(value: UserInput, flag: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{flag} requires a finite number, got {value!r}.", "invalid_value")
    return number


def parse_named_numbers(value: UserInput, flag: str) -> NamedNumbers:
    """Parse a mapping, or text such as `a=0.2,b=0.3`."""
    if hasattr(value, "items"):
        return tuple((str(name), parse_number(number, flag)) for name, number in value.items())
    entries = [item.rpartition("=") for item in parse_names(value)]
    if not all(name for name, _, _ in entries):
        raise UsageError(f"{flag} must have the form NAME=NUMBER, such as lgb=0.3, got {value!r}.", "invalid_value")
    return tuple((name, parse_number(number, flag)) for name, _, number in entries)


class ChoiceParser[Choice: str]:
    """A parser that accepts only `choices`. `description` names the value in the error message."""

    def __init__(self, description: str, choices: Collection[Choice]) -> None:
        self.description = description
        self.choices = choices

    def __call__(self, value: UserInput, flag: str) -> Choice:
        require_choice(self.description, value, self.choices)
        return cast(Choice, str(value))


def build_integer_parser(minimum: int) -> Parser[int]:
    def parse_integer(value: UserInput, flag: str) -> int:
        if not isinstance(value, int | float | Real) or value % 1 or value < minimum:
            raise UsageError(f"{flag} must be an integer of at least {minimum}, got {value!r}.", "invalid_value")
        return int(cast(int, value))

    return parse_integer


def build_positive_number_parser(unit: str | None = None) -> Parser[float]:
    def parse_positive_number(value: UserInput, flag: str) -> float:
        number = parse_number(value, flag)
        if number <= 0:
            unit_text = f" (in {unit})" if unit else ""
            raise UsageError(f"{flag} must be greater than 0{unit_text}, got {value!r}.", "invalid_value")
        return number

    return parse_positive_number
