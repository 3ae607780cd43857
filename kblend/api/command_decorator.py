"""The decorator that turns a function of an `Options` object into a public function with typed keywords."""

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from types import NoneType
from typing import Any, TypeAliasType, cast, get_args, get_origin, get_type_hints

from kblend.api.errors import translate_errors
from kblend.data.options import CrossValidator
from kblend.pipeline.options import Estimator, HasRecipe, PoolInput
from kblend.utils.options import SECTIONS, ArrayLike, HasColumns, Option, Options

DOCSTRING_WIDTH = 100
_RAISES_SECTION = """

Raises
------
kblend.UsageError
    If an option is unknown, has an invalid value, or conflicts with another.
kblend.DataError
    If the input files or arrays are invalid or ambiguous."""
_TYPE_NAMES: dict[object, str] = {
    ArrayLike: "array-like",
    Callable: "callable",
    CrossValidator: "cross-validation splitter",
    Estimator: "estimator",
    HasColumns: "DataFrame",
    HasRecipe: "Blend",
    Iterable: "list",
    Mapping: "dict",
    PoolInput: "Pool",
    Sequence: "list",
    os.PathLike: "path-like",
}
"""How numpydoc docstrings name the types in the options' annotations."""


def command[**Parameters, Parsed: Options, Result](
    constructor: Callable[Parameters, Parsed],
) -> Callable[[Callable[[Parsed], Result]], Callable[Parameters, Result]]:
    """Give the decorated function the parameters of `constructor`, an `Options` subclass.

    The function's docstring must have a Returns section. Parameters and Raises sections are generated.
    """
    options_class = cast(type[Options], constructor)

    def decorator(function: Callable[[Parsed], Result]) -> Callable[Parameters, Result]:
        @translate_errors
        @wraps(function)
        def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            return function(constructor(*args, **kwargs))

        parameters = _build_parameters(options_class)
        return_annotation = inspect.signature(function).return_annotation
        wrapper.__signature__ = inspect.Signature(parameters, return_annotation=return_annotation)  # type: ignore[attr-defined]
        description, heading, remainder = (inspect.getdoc(function) or "").partition("\n\nReturns\n")
        parameters_section = _format_parameters_section(options_class, parameters)
        wrapper.__doc__ = f"{description}\n\n{parameters_section}{heading}{remainder}{_RAISES_SECTION}"
        return wrapper

    return decorator


def _build_parameters(options_class: type[Options]) -> list[inspect.Parameter]:
    """Return the positional parameters, then the keyword-only ones in the order of `--help`."""
    declarations, annotations = options_class.get_declarations(), get_type_hints(options_class)
    keywords = [name for section in SECTIONS for name, option in declarations.items() if option.section == section]
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if name in options_class.positional
            else inspect.Parameter.KEYWORD_ONLY,
            default=_get_signature_default(declarations[name]),
            annotation=get_args(annotations[name])[0],
        )
        for name in dict.fromkeys([*options_class.positional, *keywords])
    ]


def _get_signature_default(option: Option[Any, Any]) -> object:
    """Return a scalar default as it is. Other defaults are parsed values, for which callers pass None."""
    if option.required:
        return inspect.Parameter.empty
    return option.default if isinstance(option.default, int | float | str) else None


def _format_parameters_section(options_class: type[Options], parameters: Iterable[inspect.Parameter]) -> str:
    declarations = options_class.get_declarations()
    lines = ["Parameters", "----------"]
    for parameter in parameters:
        option = declarations[parameter.name]
        type_text = " or ".join(dict.fromkeys(_get_type_names(parameter.annotation)))
        lines.append(f"{parameter.name} : {type_text}{'' if option.required else ', optional'}")
        description = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", option.help)
        lines += textwrap.wrap(description, DOCSTRING_WIDTH, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)


def _get_type_names(annotation: Any) -> list[str]:
    """Return the names of the alternatives in `annotation`, except None."""
    if type_name := _TYPE_NAMES.get(get_origin(annotation) or annotation):
        return [type_name]
    if isinstance(annotation, TypeAliasType):
        return _get_type_names(annotation.__value__)
    if members := get_args(annotation):
        return [name for member in members if member is not NoneType for name in _get_type_names(member)]
    return [annotation.__name__]
