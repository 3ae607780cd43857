"""Option declarations, shared by the Python functions, the command line and recipes.

A command's options are an immutable `Options` subclass whose attributes are `Option` descriptors. Type checkers treat
it as a dataclass. At run time no dataclass is built and numpy is not imported, which keeps `--help` fast.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, ClassVar, Protocol, Self, TypeGuard, cast, dataclass_transform, overload

from kblend.utils.codec import Json, to_json_value
from kblend.utils.errors import UsageError, build_choice_error, format_list

UserInput = Any
"""A value passed by the user and not yet validated."""
PathName = str | os.PathLike[str]


class SupportsArray(Protocol):
    """A numpy array, a pandas or polars Series or DataFrame, or a tensor."""

    def __array__(self) -> Any: ...


class HasColumns(Protocol):
    """A DataFrame or another table."""

    @property
    def columns(self) -> Any: ...


type ArrayLike = SupportsArray | Iterable[Any]
type DataInput = PathName | ArrayLike | HasColumns | Mapping[Any, Any]
type ColumnInput = PathName | ArrayLike
type Parser[Parsed] = Callable[[UserInput, str], Parsed]
"""Converts a user's value to its parsed type. The second argument is the option's flag, for error messages."""

ARGUMENT = ""
"""The section of a positional command-line argument, which has no flag and is not recorded in recipes."""
COMMON = "Common options"
METHOD = "Method"
INPUT = "Input"
METRIC = "Metric"
VALIDATION = "Validation"
CONSTRAINTS = "Constraints and weighting"
OUTPUT = "Additional outputs"
ANALYSIS = "Analysis"
SECTIONS = (COMMON, METHOD, INPUT, METRIC, VALIDATION, CONSTRAINTS, OUTPUT, ANALYSIS)
"""The headings of `--help`, in order."""

MAX_RECORDED_LENGTH = 1000
"""A longer list or dict is considered data, and a recipe stores only its type name."""


class Option[Input, Parsed]:
    """The declaration of one option. Callers pass an `Input`; reading the attribute returns a `Parsed`.

    Parameters
    ----------
    section
        One of `SECTIONS`, or `ARGUMENT`.
    help
        The description in `--help` and in the function's docstring.
    metavar
        The value's placeholder in `--help`. None declares a boolean flag, whose default is False.
    parse
        Validates and converts the value. By default the value is stored unchanged.
    default
        The parsed value of an option that is not passed.
    number_type
        The type to which the command line converts the text before `parse`.
    repeatable, nargs, aliases
        Whether the flag may be repeated, how many values it takes, and its alternative flags.
    accepts_false
        Whether False is a value. Otherwise passing False is the same as omitting the option.
    references_columns
        Whether the value may name input columns, which are then not read as predictions.
    """

    required = False

    def __init__(
        self,
        section: str,
        help: str,
        metavar: str | None = None,
        *,
        parse: Parser[Parsed] | None = None,
        default: Parsed | None = None,
        number_type: type[int] | type[float] | None = None,
        repeatable: bool = False,
        nargs: int = 1,
        aliases: tuple[str, ...] = (),
        accepts_false: bool = False,
        references_columns: bool = False,
    ) -> None:
        self.section = section
        self.help = help
        self.metavar = metavar
        self.parse = parse
        self.default = False if metavar is None else default
        self.number_type = number_type
        self.repeatable = repeatable
        self.nargs = nargs
        self.aliases = aliases
        self.accepts_false = accepts_false
        self.references_columns = references_columns

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> Parsed: ...

    def __get__(self, instance: object, owner: type) -> Self | Parsed:
        if instance is None:
            return self
        return cast(Parsed, vars(instance).get(self.name, self.default))

    def __set__(self, instance: object, value: Input) -> None:
        # Type checkers take the constructor's parameter type from `value`.
        raise AttributeError(f"Cannot set {self.name}: options are frozen.")

    def is_set(self, value: UserInput) -> bool:
        """Return whether passing `value` differs from omitting the option."""
        if value is False:
            return self.accepts_false
        return not (value is None or (isinstance(value, tuple) and not value))

    def parse_value(self, value: UserInput) -> Parsed:
        return self.parse(value, format_flag(self.name)) if self.parse else value


class RequiredOption[Input, Parsed](Option[Input, Parsed]):
    """An option without a default."""

    required = True


def format_flag(name: str) -> str:
    """Return the command-line flag of a keyword: `--max-models` for `max_models`."""
    return "--" + name.replace("_", "-")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(RequiredOption,))
class Options:
    """A group of options. The constructor parses and validates the user's values.

    Groups are combined by inheritance. The options of a class defined with `kw_only=False` may be passed by position,
    in dataclass order: those of the last base class come first.
    """

    command: ClassVar[str] = ""
    hidden: ClassVar[tuple[str, ...]] = ()
    """Options that this command accepts but omits from `--help`."""
    positional: ClassVar[tuple[str, ...]] = ()
    """The options that may be passed by position, in order. Computed from `kw_only`."""

    _declarations: ClassVar[Mapping[str, Option[Any, Any]]] = {}

    explicit: Mapping[str, Json]
    """The options that the user passed, in the form that a recipe stores."""
    start_time: float
    """`time.monotonic()` at construction. `time_limit` is measured from it."""

    def __init_subclass__(cls, kw_only: bool = True) -> None:
        cls._declarations = {
            name: value
            for base in reversed(cls.__mro__)
            for name, value in vars(base).items()
            if isinstance(value, Option)
        }
        positional = {name for base in cls.__bases__ if issubclass(base, Options) for name in base.positional}
        if not kw_only:
            positional.update(vars(cls))
        cls.positional = tuple(name for name in cls._declarations if name in positional)

    def __init__(self, *args: UserInput, **kwargs: UserInput) -> None:
        if len(args) > len(self.positional):
            raise TypeError(
                f"{self.command}() got {len(args)} positional arguments, but accepts only"
                f" {format_list(self.positional)} by position. Pass the others by keyword."
            )
        values = dict(**dict(zip(self.positional, args)), **kwargs)
        declarations = self.get_declarations()
        if unknown_names := set(values) - set(declarations):
            raise build_choice_error("option", min(unknown_names), declarations)
        values = {name: value for name, value in values.items() if declarations[name].is_set(value)}
        for name, option in declarations.items():
            if option.required and name not in values:
                raise UsageError(f"{self.command} requires the argument {name!r}. {option.help}", "missing_option")
        vars(self).update(
            self._parse_values(values), explicit=self._serialize_values(values), start_time=time.monotonic()
        )
        self.validate()

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Cannot set {name}: options are frozen.")

    def validate(self) -> None:
        """Raise `UsageError` if options conflict or a prerequisite option is missing."""

    @classmethod
    def get_declarations(cls) -> dict[str, Option[Any, Any]]:
        """Return the declarations by option name, including inherited ones."""
        return dict(cls._declarations)

    @classmethod
    def _parse_values(cls, values: Mapping[str, UserInput]) -> dict[str, object]:
        return {name: cls._declarations[name].parse_value(value) for name, value in values.items()}

    @classmethod
    def _serialize_values(cls, values: Mapping[str, UserInput]) -> dict[str, Json]:
        return {
            name: serialize_option_value(values[name])
            for name in sorted(values)
            if cls._declarations[name].section != ARGUMENT
        }

    @classmethod
    def _from_attributes(cls, attributes: Mapping[str, object]) -> Self:
        options = cls.__new__(cls)
        vars(options).update(attributes, start_time=time.monotonic())
        options.validate()
        return options

    def replace_parsed(self, **values: object) -> Self:
        """Return a copy with already parsed `values`, which are not recorded as passed by the user."""
        return self._from_attributes(vars(self) | values)

    def replace_explicit(self, **values: UserInput) -> Self:
        """Return a copy with `values` parsed and recorded as if the user had passed them."""
        explicit = {**self.explicit, **self._serialize_values(values)}
        return self.replace_parsed(**self._parse_values(values), explicit=dict(sorted(explicit.items())))

    def copy_options_from(self, other: "Options", names: Iterable[str]) -> Self:
        """Return a copy in which the options `names` are as in `other`."""
        values = {name: getattr(other, name) for name in names}
        explicit = {name: value for name, value in self.explicit.items() if name not in values}
        explicit |= {name: value for name, value in other.explicit.items() if name in values}
        return self.replace_parsed(**values, explicit=explicit)

    def convert_to[Group: Options](self, group: type[Group]) -> Group:
        """Return an instance of `group` with the values of the shared options, and defaults for its others."""
        values = {name: value for name, value in vars(self).items() if name in group._declarations}
        explicit = {name: value for name, value in self.explicit.items() if name in group._declarations}
        return group._from_attributes(values | {"explicit": explicit})

    def get_explicit_names(self, group: "type[Options]") -> set[str]:
        """Return the names of the options in `group` that the user passed."""
        return set(self.explicit) & set(group.get_declarations())

    def get_referenced_columns(self) -> list[str]:
        """Return the column names, or paths of single-column files, passed to options such as `folds` and `by`."""
        values = [getattr(self, name) for name, option in self.get_declarations().items() if option.references_columns]
        items = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
        return [os.fspath(item) for item in items if is_path(item)]


def serialize_option_value(value: UserInput) -> Json:
    """Return `value` as a recipe stores it. Arrays and functions become a placeholder such as "<ndarray>"."""
    if _is_scalar(value):
        return to_json_value(value)
    if isinstance(value, Mapping) and len(value) <= MAX_RECORDED_LENGTH and all(map(_is_scalar, value.values())):
        return to_json_value(dict(value))
    if isinstance(value, list | tuple) and len(value) <= MAX_RECORDED_LENGTH:
        items = [serialize_option_value(item) for item in value]
        # Pairs of arrays, such as index pairs for `folds`, are data as a whole.
        if not any(isinstance(item, list) and any(str(part).startswith("<") for part in item) for item in items):
            return items
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _is_scalar(value: UserInput) -> bool:
    return isinstance(value, Real) or is_path(value) or getattr(value, "ndim", None) == 0


def is_path(value: UserInput) -> TypeGuard[PathName]:
    return isinstance(value, str | os.PathLike)


def to_list(value: UserInput) -> list[UserInput]:
    """Return an iterable's items, `[value]` for a string, path or scalar, and `[]` for None."""
    if value is None:
        return []
    return [value] if is_path(value) or not isinstance(value, Iterable) else list(value)
