"""User errors, and helpers that format their messages."""

from collections.abc import Collection, Iterable

_MAX_LISTED_CHOICES = 30


class KblendError(Exception):
    """An error that the user can correct. The message names the cause and the remedy.

    `kind` identifies the cause independently of the message's wording.
    """

    exit_status = 1

    def __init__(self, message: str, kind: str = "error") -> None:
        super().__init__(message)
        self.kind = kind


class DataError(KblendError):
    """An input file or array is invalid. `check` reports it as a finding of the same `kind`."""

    def __init__(self, message: str, kind: str = "shape") -> None:
        super().__init__(message, kind)


class UsageError(KblendError):
    """An argument or option is invalid."""

    exit_status = 2

    def __init__(self, message: str, kind: str = "usage") -> None:
        super().__init__(message, kind)


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas, and count the rest."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def build_choice_error(noun: str, name: object, choices: Collection[str]) -> UsageError:
    """Return the error for a `name` that is not in `choices`, with the closest choice as a suggestion."""
    from difflib import get_close_matches

    matches = get_close_matches(str(name), list(choices), n=1)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    return UsageError(
        f"There is no {noun} {name!r}.{suggestion} Choose from: {format_list(choices, _MAX_LISTED_CHOICES)}.", "choice"
    )


def require_choice(noun: str, name: object, choices: Collection[str]) -> None:
    if name not in choices:
        raise build_choice_error(noun, name, choices)
