"""The options that control how predictions are loaded and evaluated."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Protocol

from kblend.data.task_traits import TASK_KINDS
from kblend.utils.errors import UsageError
from kblend.utils.options import (
    COMMON,
    INPUT,
    METRIC,
    VALIDATION,
    ColumnInput,
    DataInput,
    Option,
    Options,
    PathName,
    UserInput,
    to_list,
)
from kblend.utils.parsers import (
    ChoiceParser,
    NamedNumbers,
    NamedNumbersInput,
    NamesInput,
    build_integer_parser,
    parse_named_numbers,
    parse_names,
    parse_number,
    parse_path,
    parse_strings,
)

MetricChoice = str | Callable[..., object]


class CrossValidator(Protocol):
    """A scikit-learn splitter."""

    def split(self, *args: Any, **kwargs: Any) -> Any: ...


def _parse_metrics(value: UserInput, flag: str) -> tuple[MetricChoice, ...]:
    """Parse metric names, which may be comma-separated, and callables."""
    return tuple(
        choice for item in to_list(value) for choice in (parse_names(item) if isinstance(item, str) else [item])
    )


def _parse_folds(value: UserInput, flag: str) -> UserInput:
    if isinstance(value, Iterator):  # Such as `cv.split(X)`, which can be consumed only once.
        return list(value)
    is_count = isinstance(value, Integral) or (isinstance(value, str) and value.lstrip("-").isdigit())
    return int(value) if is_count else value


def _parse_holdout(value: UserInput, flag: str) -> float:
    fraction = parse_number(value, flag)
    if not 0 < fraction < 1:
        raise UsageError(
            f"{flag} must be a fraction of the rows strictly between 0 and 1, got {value}.", "invalid_value"
        )
    return fraction


def _parse_metric_arguments(value: UserInput, flag: str) -> Mapping[str, object]:
    """Parse a mapping, or `NAME=VALUE` strings. A VALUE that is not valid JSON stays a string."""
    if hasattr(value, "items"):
        return dict(value)
    arguments = {}
    for item in to_list(value):
        name, separator, text = str(item).partition("=")
        if not separator:
            raise UsageError(f"{flag} must have the form NAME=VALUE, got {name!r}.", "invalid_value")
        arguments[name] = text
        with suppress(ValueError):
            arguments[name] = json.loads(text)
    return arguments


def _parse_file_pairs(value: UserInput, flag: str) -> tuple[tuple[UserInput, UserInput], ...]:
    pairs = list(value)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise UsageError(
            f"{flag} must be a list of (OOF file, test file) pairs, such as [('a.csv', 'b.csv')].", "invalid_value"
        )
    return tuple((oof, sub) for oof, sub in pairs)


class TrainingInputOptions(Options):
    """The input options that a recipe fixes, so `apply` does not accept them."""

    oof: Option[DataInput | None, UserInput] = Option(
        COMMON, "Out-of-fold (OOF) predictions: a directory, file or glob.", "PATH", repeatable=True
    )
    labels: Option[DataInput | None, UserInput] = Option(
        COMMON, "The target values. Default: a column of the OOF files, or a train.csv beside them.", "FILE"
    )
    target: Option[NamesInput, tuple[str, ...]] = Option(
        INPUT, "The name of the target column.", "COL", parse=parse_strings, default=(), repeatable=True
    )
    models: Option[NamesInput, tuple[str, ...]] = Option(
        INPUT,
        "Use only the matching files or columns as models.",
        "PATTERN",
        parse=parse_strings,
        default=(),
        repeatable=True,
    )
    exclude: Option[NamesInput, tuple[str, ...]] = Option(
        INPUT, "Exclude the matching models or files.", "PATTERN", parse=parse_strings, default=(), repeatable=True
    )
    pair: Option[Iterable[Sequence[PathName]] | None, tuple[tuple[UserInput, UserInput], ...]] = Option(
        INPUT,
        "Pair an OOF file with a test file whose name does not match it.",
        "OOF SUB",
        parse=_parse_file_pairs,
        default=(),
        repeatable=True,
        nargs=2,
    )
    inverse: Option[str | None, Literal["expm1", "exp"] | None] = Option(
        INPUT,
        "Convert log-scale predictions with this inverse transform: expm1 or exp.",
        "expm1|exp",
        parse=ChoiceParser("inverse", ("expm1", "exp")),
    )
    positive: Option[object, object] = Option(
        INPUT, "The positive class: the label whose probability binary models predict.", "LABEL", accepts_false=True
    )
    task: Option[str | None, str | None] = Option(
        INPUT,
        f"The task type: {', '.join(TASK_KINDS)}. Default: inferred.",
        "TASK",
        parse=ChoiceParser("task", TASK_KINDS),
    )


class SubmissionInputOptions(Options):
    """The input options of every command that reads predictions."""

    sub: Option[DataInput | None, UserInput] = Option(
        COMMON, "Test predictions: a directory, file or glob.", "PATH", repeatable=True
    )
    sample: Option[DataInput | None, UserInput] = Option(
        COMMON, "The sample submission, which defines the output's columns and row order.", "FILE"
    )
    plan: Option[PathName | None, Path | None] = Option(
        COMMON,
        "Read the inputs as this plan file specifies, instead of --oof and --sub.",
        "FILE.toml",
        parse=parse_path,
    )
    id: Option[NamesInput, tuple[str, ...]] = Option(
        INPUT, "The name of the id column, or 'none'.", "COL", parse=parse_names, default=(), repeatable=True
    )
    yes: Option[bool, bool] = Option(INPUT, "Accept the suggested answers to questions about the inputs.")


class ForceOption(Options):
    force: Option[bool, bool] = Option(
        INPUT, "Continue despite audit errors. This does not change how the inputs are read."
    )


class TestTableOption(Options):
    test: Option[DataInput | None, UserInput] = Option(
        INPUT, "A table of the test rows with the columns for --features, --by and --gate, and for `check`.", "FILE"
    )


class InputOptions(TestTableOption, ForceOption, SubmissionInputOptions, TrainingInputOptions):
    """All options that the loader reads."""

    def get_test_columns(self) -> list[str]:
        """Return the names of the columns that the test rows must have for the requested blend."""
        return []


class EvaluationOptions(Options):
    """The metric and the validation scheme."""

    metric: Option[MetricChoice | Iterable[MetricChoice] | None, tuple[MetricChoice, ...]] = Option(
        COMMON,
        "The metric to optimize: auc, logloss, rmse, mae, f1, qwk, map@3... or file.py:function."
        " Further comma-separated metrics are only reported.",
        "NAME",
        parse=_parse_metrics,
        default=(),
    )
    folds: Option[int | ColumnInput | CrossValidator | None, UserInput] = Option(
        VALIDATION,
        "The number of folds, or each row's fold; in Python also a splitter or (train, validation) index pairs."
        " 0 skips validation. Default: the inputs' fold column, else 5.",
        "N|COL|FILE",
        parse=_parse_folds,
        references_columns=True,
    )
    seed: Option[int | None, int] = Option(
        VALIDATION, "The random seed. Default: 0.", "N", parse=build_integer_parser(0), default=0, number_type=int
    )
    group: Option[ColumnInput | None, UserInput] = Option(
        VALIDATION, "Keep rows with the same value of this column in one fold.", "COL", references_columns=True
    )
    row_weights: Option[ColumnInput | None, UserInput] = Option(
        METRIC, "The column of sample weights.", "COL", aliases=("--sample-weight",), references_columns=True
    )
    per: Option[ColumnInput | None, UserInput] = Option(
        METRIC,
        "Compute the metric within each group of this column, such as a date or a query, and aggregate the scores.",
        "COL",
        references_columns=True,
    )
    combine: Option[str | None, str] = Option(
        METRIC,
        "How to aggregate the scores of --per: mean, mean-sd, mean/sd, or log (the mean of logarithms). Default: mean.",
        "NAME",
        parse=ChoiceParser("--combine", ("mean", "mean-sd", "mean/sd", "log")),
        default="mean",
    )
    event: Option[ColumnInput | None, UserInput] = Option(
        METRIC,
        "The event indicator of a survival target: 1 if observed, 0 if censored.",
        "COL",
        references_columns=True,
    )
    class_weights: Option[NamedNumbersInput, NamedNumbers] = Option(
        METRIC,
        "Weight rows by their true class. Default weight: 1.",
        "CLASS=W,...",
        parse=parse_named_numbers,
        default=(),
    )
    target_weights: Option[NamedNumbersInput, NamedNumbers] = Option(
        METRIC,
        "Weight the score of each target. Default weight: 1.",
        "TARGET=W,...",
        parse=parse_named_numbers,
        default=(),
    )
    metric_arg: Option[Mapping[str, object] | NamesInput, Mapping[str, object] | None] = Option(
        METRIC, "A keyword argument for a custom metric.", "NAME=VALUE", parse=_parse_metric_arguments, repeatable=True
    )
    direction: Option[str | None, str | None] = Option(
        METRIC,
        "Whether a custom metric is maximized (max) or minimized (min). Default: inferred.",
        "max|min",
        parse=ChoiceParser("direction", ("max", "min")),
    )
    time: Option[ColumnInput | None, UserInput] = Option(
        VALIDATION,
        "The time column. Each validation split is fitted on earlier rows only.",
        "COL",
        references_columns=True,
    )
    holdout: Option[float | None, float | None] = Option(
        VALIDATION,
        "Validate on a single split with this fraction of the rows, instead of on folds.",
        "FRACTION",
        parse=_parse_holdout,
        number_type=float,
    )

    @property
    def has_custom_metric(self) -> bool:
        """Whether any metric is a callable or names one, as `file.py:function` does."""
        return any(not isinstance(choice, str) or ":" in choice or choice.endswith(".py") for choice in self.metric)

    def validate(self) -> None:
        if self.group is not None and self.time is not None:
            raise UsageError(
                "You cannot combine --group and --time: a group may contain both earlier and later rows.",
                "option_conflict",
            )
        if "combine" in self.explicit and self.per is None:
            raise UsageError("--combine needs --per, the column that defines the groups.", "missing_option")
        if self.holdout is not None and self.folds is not None:
            raise UsageError(
                "You cannot combine --holdout and --folds: a single holdout split replaces the folds.",
                "option_conflict",
            )


METRIC_OPTIONS = (
    "metric",
    *(name for name, option in EvaluationOptions.get_declarations().items() if option.section == METRIC),
)
"""The names of all options that define the score."""
