"""The options of the commands that produce a blend."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast, override

from kblend.data.options import EvaluationOptions, ForceOption, InputOptions, SubmissionInputOptions, TestTableOption
from kblend.utils.errors import UsageError
from kblend.utils.options import (
    ANALYSIS,
    ARGUMENT,
    COMMON,
    CONSTRAINTS,
    METHOD,
    OUTPUT,
    ColumnInput,
    DataInput,
    Option,
    Options,
    PathName,
    RequiredOption,
    UserInput,
    format_flag,
    to_list,
)
from kblend.utils.parsers import (
    ChoiceParser,
    NamedNumbers,
    NamedNumbersInput,
    NamesInput,
    build_integer_parser,
    build_positive_number_parser,
    parse_named_numbers,
    parse_names,
    parse_number,
    parse_path,
)

if TYPE_CHECKING:
    from kblend.data.dataset import Dataset

AVERAGING_METHODS = ("mean", "rank", "logit", "geometric", "power", "median", "minmax", "vote")
META_MODELS = ("logistic", "ridge", "lasso", "nonneg", "gbm", "forest", "mlp")
WEIGHT_GRANULARITIES = {"model": "model", "class": "output", "output": "output", "mix": "mix"}
_MUTUALLY_EXCLUSIVE_OPTIONS = (
    ("by", "gate"),
    ("window", "half_life"),
    *((name, "max_models") for name in ("bags", "pin", "cap", "by", "gate")),
)
_PREREQUISITE_OPTIONS = {"window": "time", "half_life": "time", "save_test": "save_oof", "plot_kind": "plot"}

type FamilyInput = Mapping[str, NamesInput] | NamesInput
type FamilyPatterns = tuple[tuple[str, tuple[str, ...]], ...]
type PoolInput = Dataset
"""A lazy alias, because importing the class imports numpy."""


class HasRecipe(Protocol):
    """A `kblend.Blend`, which is defined in a higher layer."""

    @property
    def recipe(self) -> Any: ...

    @property
    def result(self) -> Any: ...


def parse_baseline(value: UserInput, flag: str) -> Path | HasRecipe:
    return cast(HasRecipe, value) if hasattr(value, "result") else parse_path(value, flag)


class Estimator(Protocol):
    """A scikit-learn estimator."""

    def fit(self, *args: Any, **kwargs: Any) -> Any: ...


class ExternalSubmission(NamedTuple):
    """Test predictions without OOF predictions, mixed into the blend with a fixed weight."""

    name: str | None
    """None if the name is derived from the file name."""
    source: UserInput
    weight: float


class AveragingWeights(NamedTuple):
    """The parsed `weights` option of `avg`. At most one field is set."""

    by_position: tuple[float, ...] | None = None
    by_name: NamedNumbers | None = None
    by_score: bool = False


def _parse_external_submissions(value: UserInput, flag: str) -> tuple[ExternalSubmission, ...]:
    """Parse `FILE=WEIGHT` strings, or a mapping from a file to its weight or from a name to (predictions, weight)."""
    entries = value if hasattr(value, "items") else dict(parse_named_numbers(value, flag))
    return tuple(
        ExternalSubmission(str(key), item[0], parse_number(item[1], flag))
        if isinstance(item, tuple)
        else ExternalSubmission(None, key, parse_number(item, flag))
        for key, item in entries.items()
    )


def parse_families(value: UserInput, flag: str) -> FamilyPatterns:
    """Parse `NAME=PATTERN` strings, or a mapping from a name to patterns. Patterns may be comma-separated."""
    entries = value.items() if hasattr(value, "items") else (str(item).partition("=")[::2] for item in to_list(value))
    families: dict[str, tuple[str, ...]] = {}
    for name, text in entries:
        if not (name and (patterns := parse_names(text))):
            raise UsageError(
                f"{flag} must have the form NAME=PATTERN, as in 'lgb=lgb_*', got {value!r}.", "invalid_value"
            )
        families[str(name)] = (*families.get(str(name), ()), *patterns)
    return tuple(families.items())


def _parse_weights(value: UserInput, flag: str) -> AveragingWeights:
    if isinstance(value, str) and value == "score":
        return AveragingWeights(by_score=True)
    if hasattr(value, "items") or any("=" in item for item in to_list(value) if isinstance(item, str)):
        return AveragingWeights(by_name=parse_named_numbers(value, flag))
    return AveragingWeights(by_position=tuple(parse_number(item, flag) for item in parse_names(value)))


class _MetaModelParser(ChoiceParser[Any]):
    """Accepts the name of a built-in meta-model, or an estimator."""

    @override
    def __call__(self, value: UserInput, flag: str) -> object:
        return super().__call__(value, flag) if isinstance(value, str) else value


def _parse_segment_column(value: UserInput, flag: str) -> str:
    if not isinstance(value, str):
        raise UsageError(
            f"{flag} must be a column name, got {type(value).__name__}. The test rows need the column too, so include"
            " it in the tables passed as --labels and --test.",
            "invalid_value",
        )
    return value


_parse_time_span = build_positive_number_parser("the units of the time column, or days for dates")


class PoolArgument(Options, kw_only=False):
    pool: Option[PoolInput | DataInput | None, UserInput] = Option(
        ARGUMENT,
        "A pool from `kblend.load`, or predictions: paths, or a dict of arrays, Series or DataFrames by model name.",
        "FILES",
        repeatable=True,
    )


class RecipeArgument(Options, kw_only=False):
    recipe: Option[PathName | HasRecipe, UserInput] = RequiredOption(ARGUMENT, "A recipe file, or a blend.", "RECIPE")


class PoolOptions(PoolArgument, InputOptions):
    """A loaded pool, or the options to load one."""


class ConstraintOptions(Options):
    """The options that wrap or constrain a blender."""

    calibrate: Option[str | None, str | None] = Option(
        CONSTRAINTS,
        "Calibrate each model before blending: platt, isotonic or temperature.",
        "NAME",
        parse=ChoiceParser("calibration", ("platt", "isotonic", "temperature")),
    )
    prune: Option[bool, bool] = Option(
        CONSTRAINTS, "Keep the fewest models that score within one standard error of the full blend."
    )
    pin: Option[NamedNumbersInput, NamedNumbers] = Option(
        CONSTRAINTS, "Fix a model's weight.", "MODEL=WEIGHT", parse=parse_named_numbers, default=(), repeatable=True
    )
    cap: Option[NamedNumbersInput, NamedNumbers] = Option(
        CONSTRAINTS,
        "Set a model's maximum weight.",
        "MODEL=WEIGHT",
        parse=parse_named_numbers,
        default=(),
        repeatable=True,
    )
    mix: Option[Mapping[Any, float | tuple[DataInput, float]] | NamesInput, tuple[ExternalSubmission, ...]] = Option(
        CONSTRAINTS,
        "Mix in a submission that has no OOF predictions, with a fixed weight.",
        "FILE=WEIGHT",
        parse=_parse_external_submissions,
        default=(),
        repeatable=True,
    )
    by: Option[str | None, str | None] = Option(
        CONSTRAINTS,
        "Fit separate weights for each value of this column.",
        "COL",
        parse=_parse_segment_column,
        references_columns=True,
    )
    gate: Option[NamesInput, tuple[str, ...]] = Option(
        CONSTRAINTS,
        "Fit weights that are a function of these numeric columns.",
        "COL,...",
        parse=parse_names,
        default=(),
        references_columns=True,
    )
    window: Option[float | None, float | None] = Option(
        CONSTRAINTS,
        "With --time: fit on a rolling window of this length (in days, for dates).",
        "LENGTH",
        parse=_parse_time_span,
        number_type=float,
    )
    half_life: Option[float | None, float | None] = Option(
        CONSTRAINTS,
        "With --time: decay the sample weights exponentially with this half-life (in days, for dates).",
        "LENGTH",
        parse=_parse_time_span,
        number_type=float,
    )

    @property
    def gating_columns(self) -> dict[str, bool]:
        """The columns on which the weights depend, each mapped to whether it is numeric."""
        return dict.fromkeys(self.gate, True) | ({self.by: False} if self.by else {})

    @property
    def has_recency_weighting(self) -> bool:
        return bool(self.window or self.half_life)


class SubmissionOutputOptions(Options):
    """The outputs that do not require OOF predictions."""

    output: Option[PathName | None, Path | None] = Option(
        COMMON,
        "Write the submission: .csv, .csv.gz or .parquet. The command line defaults to a new blend_<command>.csv.",
        "FILE",
        parse=parse_path,
        aliases=("-o",),
    )
    save: Option[PathName | None, Path | None] = Option(
        OUTPUT, "Write the recipe, for `kblend apply`.", "FILE.json", parse=parse_path
    )
    report: Option[PathName | None, Path | None] = Option(
        OUTPUT, "Write a self-contained HTML report.", "FILE.html", parse=parse_path
    )
    message: Option[str | None, str | None] = Option(
        OUTPUT, "A description of this run, which `kblend history` shows.", "TEXT", aliases=("-m",)
    )

    # Not annotated, so that type checkers do not take it for a keyword.
    writes_default_output = False
    """Whether the submission is written under a default name when `output` is not set, as on the command line."""


class PlotOption(Options):
    plot: Option[PathName | None, Path | None] = Option(
        OUTPUT, "Write a plot: .png, .svg or .pdf.", "FILE", parse=parse_path
    )


class OutputOptions(PlotOption, SubmissionOutputOptions):
    plot_kind: Option[str | None, str | None] = Option(
        OUTPUT,
        "The kind of --plot: weights, path, time, pruning, roc, threshold, confusion, diversity, correlation,"
        " reliability or distributions.",
        "KIND",
    )
    save_oof: Option[PathName | None, Path | None] = Option(
        OUTPUT,
        "Write the blend's OOF and test predictions, as a model for the next stacking level.",
        "FILE",
        parse=parse_path,
    )
    save_test: Option[PathName | None, Path | None] = Option(
        OUTPUT,
        "The file for the test predictions of --save-oof. Default: its path with 'oof' replaced by 'sub'.",
        "FILE",
        parse=parse_path,
    )


class AnalysisOptions(Options):
    """Optional analyses of a fitted blend."""

    contributions: Option[bool, bool] = Option(ANALYSIS, "Report the change in CV score when each model is removed.")
    family: Option[FamilyInput, FamilyPatterns] = Option(
        ANALYSIS,
        "Group the matching models into a family, which is removed as a whole. Implies --contributions.",
        "NAME=PATTERN",
        parse=parse_families,
        default=(),
        repeatable=True,
    )
    residuals: Option[bool, bool] = Option(
        ANALYSIS, "Report the feature columns and pairs of columns that still predict the blend's error."
    )
    against: Option[PathName | HasRecipe | None, Path | HasRecipe | None] = Option(
        ANALYSIS,
        "Compare the blend with this earlier output or recipe, on the same rows.",
        "RECIPE",
        parse=parse_baseline,
    )
    breakdown: Option[ColumnInput | None, UserInput] = Option(
        ANALYSIS,
        "Score the blend and the best single model for each value of this column.",
        "COL",
        references_columns=True,
    )
    stability: Option[bool, bool] = Option(
        ANALYSIS, "Report the variation of the score and the weights across folds and seeds."
    )


class BlendOptions(AnalysisOptions, OutputOptions, ConstraintOptions, EvaluationOptions, PoolOptions):
    """The options shared by `avg`, `climb`, `stack` and `auto`."""

    clip: Option[bool, bool] = Option(
        CONSTRAINTS, "Clip outlying predictions to the range of the target and of the models without outliers."
    )

    @override
    def get_test_columns(self) -> list[str]:
        return list(self.gating_columns)

    @override
    def validate(self) -> None:
        super().validate()
        for first, second in _MUTUALLY_EXCLUSIVE_OPTIONS:
            if first in self.explicit and second in self.explicit:
                raise UsageError(
                    f"You cannot combine {format_flag(first)} and {format_flag(second)}. Pass only one of them.",
                    "option_conflict",
                )
        for name, prerequisite in _PREREQUISITE_OPTIONS.items():
            if name in self.explicit and prerequisite not in self.explicit:
                raise UsageError(
                    f"{format_flag(name)} needs {format_flag(prerequisite)}. Pass both or neither.", "missing_option"
                )


class AvgOptions(BlendOptions):
    command = "avg"

    method: Option[str | None, str | None] = Option(
        COMMON,
        "The averaging method: mean, rank, logit, geometric, power, median, minmax or vote."
        " Default: mean for numbers, vote for labels.",
        "NAME",
        parse=ChoiceParser("method", AVERAGING_METHODS),
    )
    weights: Option[Iterable[float] | NamedNumbersInput, AveragingWeights] = Option(
        COMMON,
        "The model weights: 3,2,2 in input order, lgb=3,cat=2 by name, or 'score'."
        " Default: 3 for a file with _w3_ in its name, else 1.",
        "LIST",
        parse=_parse_weights,
        default=AveragingWeights(),
    )
    lb: Option[DataInput | None, UserInput] = Option(
        COMMON, "Derive the weights from these leaderboard scores. Requires --metric.", "FILE"
    )
    power: Option[float | None, float] = Option(
        METHOD,
        "The exponent of the power mean. Default: 2.",
        "P",
        parse=build_positive_number_parser(),
        default=2.0,
        number_type=float,
    )
    stretch: Option[bool, bool] = Option(METHOD, "Min-max scale the result to the range 0 to 1.")

    @override
    def validate(self) -> None:
        super().validate()
        if self.lb is not None and (not self.metric or self.oof is not None or "weights" in self.explicit):
            raise UsageError(
                "--lb needs the competition's --metric, and you cannot combine it with --oof or --weights.",
                "option_conflict",
            )
        if "power" in self.explicit and self.method != "power":
            raise UsageError("--power needs --method power.", "missing_option")


class ClimbOptions(BlendOptions):
    command = "climb"
    hidden = ("pool",)

    space: Option[str | None, Literal["raw", "rank", "logit"]] = Option(
        METHOD,
        "The space in which predictions are averaged: raw, rank or logit. Default: raw.",
        "NAME",
        parse=ChoiceParser("space", ("raw", "rank", "logit")),
        default="raw",
    )
    negative: Option[bool, bool] = Option(METHOD, "Allow negative weights.")
    max_models: Option[int | None, int | None] = Option(
        METHOD, "The maximum number of models in the blend.", "N", parse=build_integer_parser(1), number_type=int
    )
    bags: Option[int | None, int | None] = Option(
        METHOD,
        "Average this many runs, each on a random subset of the models and rows.",
        "N",
        parse=build_integer_parser(1),
        number_type=int,
    )


class FeatureOptions(BlendOptions):
    """The options shared by `stack` and `auto`."""

    features: Option[NamesInput, tuple[str, ...]] = Option(
        COMMON,
        "Add these columns of the training and test tables, or 'all', to the meta-model's inputs."
        " The recipe then requires them.",
        "all|COL,...",
        parse=parse_names,
        default=(),
        references_columns=True,
    )

    @override
    def get_test_columns(self) -> list[str]:
        return [*super().get_test_columns(), *self.features]


class StackOptions(FeatureOptions):
    command = "stack"
    hidden = ("pool",)

    meta: Option[str | Estimator | None, object] = Option(
        METHOD,
        "The meta-model: logistic, ridge, lasso, nonneg, gbm, forest or mlp."
        " Default: gbm with --features, else logistic for classification and ridge for regression.",
        "NAME",
        parse=_MetaModelParser("meta-model", META_MODELS),
    )
    weight_by: Option[str | None, str | None] = Option(
        METHOD,
        "Fit one weight per model (model), per model and output (class or output), or per model and pair of outputs"
        " (mix). Default: chosen by the size of the problem.",
        "NAME",
        parse=ChoiceParser("--weight-by", WEIGHT_GRANULARITIES),
    )
    ranks: Option[bool, bool] = Option(METHOD, "Add each model's ranks to the meta-model's inputs.")

    @override
    def validate(self) -> None:
        super().validate()
        if self.features and self.meta not in (None, "gbm", "forest"):
            raise UsageError(
                f"Only trees support --features, but the meta-model is {self.meta!r}."
                " Pass --meta gbm or --meta forest, or omit --features.",
                "option_conflict",
            )
        if self.has_estimator and self.weight_by:
            raise UsageError(
                "You cannot combine --weight-by with a custom estimator, which receives every output of every model.",
                "option_conflict",
            )

    @property
    def has_estimator(self) -> bool:
        return not (self.meta is None or isinstance(self.meta, str))


class AutoOptions(FeatureOptions):
    command = "auto"
    hidden = ("pool",)

    time_limit: Option[float | None, float | None] = Option(
        METHOD,
        "Skip the methods whose estimated run time would exceed this limit, in seconds.",
        "SECONDS",
        parse=build_positive_number_parser("seconds"),
        number_type=float,
    )


BLEND_OPTIONS_BY_COMMAND = {
    options_class.command: options_class for options_class in (AvgOptions, ClimbOptions, StackOptions, AutoOptions)
}


class ApplyOptions(SubmissionOutputOptions, TestTableOption, ForceOption, SubmissionInputOptions, RecipeArgument):
    command = "apply"

    drop: Option[NamesInput, tuple[str, ...]] = Option(
        COMMON,
        "Remove this model and redistribute its weight among the others.",
        "MODEL",
        parse=parse_names,
        default=(),
        repeatable=True,
    )
