"""Translation of error messages for Python callers. Messages are written with command-line flags."""

import re
import shlex
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from kblend.api.options import OPTIONS_CLASSES
from kblend.utils.errors import KblendError
from kblend.utils.options import ARGUMENT, Option, format_flag
from kblend.utils.parsers import ChoiceParser

_FLAG_PATTERN = re.compile(
    r"""
    `[^`-][^`]*`                                # A quoted shell command, which is left unchanged.
    | (?P<quote>`)?
      (?<![\w/\\'"-]) (?P<flag>--[a-z]+(?:-[a-z]+)* | -o) (?![\w/-] | \.\w)  # Not part of a path or a quoted value.
      (?P<suffix>[ ](?P<word>\w+(?:[./-]\w+)*))?  # The next word, which may be the flag's value.
      (?(quote)[^`]*`)
    """,
    re.VERBOSE,
)
_CHOICE_PATTERN = re.compile(r"(?m)^(?P<description>  - .*?: )(?P<flags>--[a-z]+ .*?)(?P<mark>(?: \(suggested\))?)$")


def translate_errors[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a public function so that a `KblendError` that it raises names keywords instead of flags."""

    @wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except KblendError as error:
            error.args = (translate_flags(str(error)),)
            raise

    return wrapper


def translate_flags(message: str) -> str:
    """Replace each declared flag with its keyword: `--labels` with `labels=`, and `--force` with `force=True`.

    A number or a declared choice after the flag becomes the keyword's value, as in `folds=0` and `method='rank'`.
    """
    return _FLAG_PATTERN.sub(_translate_match, _CHOICE_PATTERN.sub(_translate_choice, message))


def _translate_choice(match: re.Match[str]) -> str:
    """Return a question's choice with keywords. Its flags are a shell command line, so every value is known."""
    values_by_name: dict[str, list[str]] = {}
    for argument in shlex.split(match["flags"]):
        if argument.startswith("--"):
            values = values_by_name.setdefault(argument[2:].replace("-", "_"), [])
        else:
            values.append(argument)
    keywords = []
    for name, values in values_by_name.items():
        value = values[0] if len(values) == 1 else values
        keywords.append(f"{name}={[tuple(values)] if name == 'pair' else value!r}")
    return f"{match['description']}{', '.join(keywords)}{match['mark']}"


def _translate_match(match: re.Match[str]) -> str:
    declarations = _get_declarations_by_flag().get(match["flag"])
    if not declarations:
        return match[0]
    name, word = declarations[0].name, match["word"] or ""
    original = match["flag"] + (match["suffix"] or "")
    if declarations[0].metavar is None:
        return match[0].replace(match["flag"], f"{name}=True", 1)
    if re.fullmatch(r"\d+(\.\d+)?", word):
        return match[0].replace(original, f"{name}={word}", 1)
    if any(isinstance(option.parse, ChoiceParser) and word in option.parse.choices for option in declarations):
        return match[0].replace(original, f"{name}={word!r}", 1)
    return match[0].replace(match["flag"], f"{name}=", 1)


@cache
def _get_declarations_by_flag() -> dict[str, list[Option[Any, Any]]]:
    """Map each flag, including short aliases, to its declarations in all commands."""
    declarations: dict[str, list[Option[Any, Any]]] = {}
    for options_class in OPTIONS_CLASSES:
        for name, option in options_class.get_declarations().items():
            if option.section == ARGUMENT:
                continue
            short_aliases = [alias for alias in option.aliases if not alias.startswith("--")]
            for flag in (format_flag(name), *short_aliases):
                declarations.setdefault(flag, []).append(option)
    return declarations
