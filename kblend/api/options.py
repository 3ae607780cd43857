"""The options of the commands that do not produce a blend."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, override

from kblend.data.options import (
    METRIC_OPTIONS,
    EvaluationOptions,
    ForceOption,
    InputOptions,
    SubmissionInputOptions,
    TestTableOption,
    TrainingInputOptions,
)
from kblend.pipeline.options import (
    BLEND_OPTIONS_BY_COMMAND,
    ApplyOptions,
    HasRecipe,
    PlotOption,
    PoolArgument,
    PoolOptions,
    RecipeArgument,
)
from kblend.utils.errors import UsageError
from kblend.utils.options import (
    ARGUMENT,
    COMMON,
    METHOD,
    ColumnInput,
    DataInput,
    Option,
    Options,
    PathName,
    RequiredOption,
    UserInput,
)
from kblend.utils.parsers import (
    ChoiceParser,
    NamedNumbers,
    build_integer_parser,
    parse_named_numbers,
    parse_number,
    parse_path,
)

CORRELATION_METHODS = ("pearson", "spearman", "kendall", "ks", "agreement", "overlap")
SIGNIFICANCE_TESTS = ("bootstrap", "delong", "mcnemar", "ttest")


def _parse_leaderboard_notes(value: UserInput, flag: str) -> NamedNumbers:
    return parse_named_numbers(dict(value), flag)


class LoadOptions(InputOptions, kw_only=False):
    command = "load"

    # Repeated only to make them positional.
    oof: Option[DataInput | None, UserInput] = InputOptions.oof
    sub: Option[DataInput | None, UserInput] = InputOptions.sub


class PlanOptions(PoolArgument, TestTableOption, SubmissionInputOptions, TrainingInputOptions):
    command = "plan"

    output: Option[PathName | None, Path | None] = Option(
        COMMON,
        "Write the plan, which can be edited and passed as --plan.",
        "FILE.toml",
        parse=parse_path,
        aliases=("-o",),
    )


class CorrOptions(PlotOption, PoolOptions):
    command = "corr"
    hidden = ("sample", "test")

    method: Option[str | None, str | None] = Option(
        COMMON,
        "The similarity measure: pearson, spearman, kendall, ks, agreement or overlap."
        " Default: pearson for numbers, agreement for labels, overlap for lists.",
        "NAME",
        parse=ChoiceParser("method", CORRELATION_METHODS),
    )
    threshold: Option[float | None, float] = Option(
        COMMON,
        "List the pairs of models whose similarity exceeds this value. Default: 0.95.",
        "R",
        parse=parse_number,
        default=0.95,
        number_type=float,
    )
    errors: Option[bool, bool] = Option(COMMON, "Show only the correlation of the residuals. Requires labels.")


class EvaluatedPoolOptions(EvaluationOptions, PoolOptions):
    """A pool with its metric and validation scheme."""


class ScoreOptions(PlotOption, EvaluatedPoolOptions):
    command = "score"
    hidden = ("pool", "test", "holdout")

    by: Option[ColumnInput | None, UserInput] = Option(
        COMMON, "Also score the models for each value of this column.", "COL", references_columns=True
    )


class CheckOptions(PlotOption, EvaluatedPoolOptions):
    command = "check"
    hidden = ("group", *METRIC_OPTIONS[1:], "time", "holdout")

    @override
    def get_test_columns(self) -> list[str]:
        return ["all"]  # As `--features all` does, to compare the training and test tables.


class ComparedModelArguments(Options, kw_only=False):
    a: Option[DataInput | HasRecipe, UserInput] = RequiredOption(
        ARGUMENT, "The first model: a model name, an OOF file, a recipe file, an array or a blend.", "A"
    )
    b: Option[DataInput | HasRecipe, UserInput] = RequiredOption(ARGUMENT, "The second model, in any form of `a`.", "B")


class CompareOptions(
    EvaluationOptions, PoolArgument, ForceOption, SubmissionInputOptions, TrainingInputOptions, ComparedModelArguments
):
    command = "compare"
    hidden = ("pool", "time", "holdout")

    method: Option[str | None, str | None] = Option(
        METHOD,
        "The significance test: bootstrap, delong, mcnemar or ttest."
        " Default: delong for AUC, mcnemar for accuracy, else bootstrap.",
        "NAME",
        parse=ChoiceParser("method", SIGNIFICANCE_TESTS),
        aliases=("--test",),
    )
    resamples: Option[int | None, int] = Option(
        METHOD,
        "The number of bootstrap resamples. Default: 1000.",
        "N",
        parse=build_integer_parser(100),
        default=1000,
        number_type=int,
    )


def _parse_public_fraction(value: UserInput, flag: str) -> float:
    fraction = parse_number(value, flag)
    if not 0 < fraction < 1:
        raise UsageError(f"{flag} must be strictly between 0 and 1, got {value}.", "invalid_value")
    return fraction


class LeaderboardSizeOptions(Options):
    public_fraction: Option[float | None, float] = Option(
        COMMON,
        "The fraction of the test rows on the public leaderboard. Default: 0.2.",
        "FRACTION",
        parse=_parse_public_fraction,
        default=0.2,
        number_type=float,
    )
    test_rows: Option[int | None, int | None] = Option(
        COMMON,
        "The number of test rows, if the test files do not have them all, as in a code competition.",
        "N",
        parse=build_integer_parser(2),
        number_type=int,
    )


class CandidateArguments(Options, kw_only=False):
    candidates: Option[Iterable[DataInput | HasRecipe] | Mapping[Any, DataInput | HasRecipe] | None, UserInput] = (
        Option(
            ARGUMENT,
            "Outputs, recipes, blends, model names or files, as a list or by name. Default: all the outputs under the"
            " working directory, and the models of --oof.",
            "CANDIDATES",
            repeatable=True,
        )
    )


class SelectOptions(
    PlotOption,
    LeaderboardSizeOptions,
    EvaluationOptions,
    PoolArgument,
    ForceOption,
    SubmissionInputOptions,
    TrainingInputOptions,
    CandidateArguments,
):
    command = "select"
    hidden = ("pool", "time", "holdout")

    count: Option[int | None, int] = Option(
        COMMON,
        "The number of submissions to select. Default: 2.",
        "N",
        parse=build_integer_parser(1),
        default=2,
        number_type=int,
    )
    lb: Option[DataInput | None, UserInput] = Option(
        COMMON, "Public scores by candidate name, which override those that `kblend history` recorded.", "FILE"
    )


class DirectoryArgument(Options, kw_only=False):
    folder: Option[PathName | None, Path] = Option(
        ARGUMENT,
        "The directory to search recursively. Default: the working directory.",
        "DIRECTORY",
        parse=parse_path,
        default=Path(),
    )


class HistoryOptions(PlotOption, LeaderboardSizeOptions, DirectoryArgument):
    command = "history"

    note: Option[Mapping[Any, float] | Iterable[tuple[PathName, float]] | None, NamedNumbers] = Option(
        COMMON,
        "Record the leaderboard score of an output, a model's test file or another submission.",
        "FILE SCORE",
        parse=_parse_leaderboard_notes,
        default=(),
        repeatable=True,
        nargs=2,
    )
    lb: Option[DataInput | None, UserInput] = Option(
        COMMON, "Record all leaderboard scores in this table, or in Kaggle's list of submissions.", "FILE"
    )


class MonitorOptions(EvaluatedPoolOptions, RecipeArgument):
    command = "monitor"
    hidden = (
        "pool",
        "sample",
        "models",
        "exclude",
        "pair",
        "inverse",
        "positive",
        "task",
        "force",
        "test",
        "folds",
        "seed",
        "group",
        "time",
        "holdout",
    )

    period: Option[ColumnInput, UserInput] = RequiredOption(
        COMMON, "The column that assigns each row to a period.", "COL", references_columns=True
    )
    patience: Option[int | None, int] = Option(
        COMMON,
        "The number of consecutive periods that a problem must persist before an action is recommended. Default: 3.",
        "N",
        parse=build_integer_parser(1),
        default=3,
        number_type=int,
    )
    fallback: Option[PathName | None, Path | None] = Option(
        COMMON, "Write a recipe that uses only the best model that has not degraded.", "FILE.json", parse=parse_path
    )


OPTIONS_CLASSES: tuple[type[Options], ...] = (
    *BLEND_OPTIONS_BY_COMMAND.values(),
    ApplyOptions,
    CheckOptions,
    CompareOptions,
    CorrOptions,
    HistoryOptions,
    LoadOptions,
    MonitorOptions,
    PlanOptions,
    ScoreOptions,
    SelectOptions,
)
"""The options of every command."""
