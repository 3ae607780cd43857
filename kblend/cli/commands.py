"""The command line. Each command parses its options, calls the implementation in `kblend.api`, and prints.

Imports are deferred until a command runs, which keeps `--help` fast.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

import kblend
from kblend.api.options import (
    CheckOptions,
    CompareOptions,
    CorrOptions,
    HistoryOptions,
    MonitorOptions,
    PlanOptions,
    ScoreOptions,
    SelectOptions,
)
from kblend.cli.framework import Group, print_result
from kblend.cli.options import build_parameters
from kblend.pipeline.options import (
    ApplyOptions,
    AutoOptions,
    AvgOptions,
    ClimbOptions,
    StackOptions,
    SubmissionOutputOptions,
)
from kblend.utils.codec import to_json_object
from kblend.utils.options import UserInput

if TYPE_CHECKING:
    from kblend.api.blend import Blend


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(kblend.__version__, prog_name="kblend")
def main() -> None:
    """Blend prediction files. Each model has out-of-fold (OOF) predictions and test predictions.

    \b
    Example:
      kblend corr *.csv
      kblend auto --oof oof/ --sub sub/
    """


def _run_and_print_blend[T: SubmissionOutputOptions](run: Callable[[T], "Blend"], options: T, as_json: bool) -> None:
    from kblend.display import blend_summary

    blend = run(options.replace_parsed(writes_default_output=True))
    print_result(as_json, blend.data, lambda: blend_summary.describe_blend(blend.summary))


@main.command(params=build_parameters(CorrOptions))
def corr(as_json: bool, **kwargs: UserInput) -> None:
    """Show the correlation between the models.

    With labels, the correlation of their residuals is shown too.

    \b
    Example:
      kblend corr sub/*.csv --method spearman
    """
    from kblend.api.corr import run_corr
    from kblend.display.correlations import describe_correlation

    result = run_corr(CorrOptions(**kwargs))
    print_result(as_json, result.data, partial(describe_correlation, result))


@main.command(params=build_parameters(AvgOptions))
def avg(as_json: bool, **kwargs: UserInput) -> None:
    """Average submissions. No labels are required.

    With --oof and labels, the average is also scored.

    \b
    Example:
      kblend avg lgb.csv cat.csv nn.csv --method rank --weights 3,2,2
    """
    from kblend.api.fit import run_blend

    _run_and_print_blend(run_blend, AvgOptions(**kwargs), as_json)


@main.command(params=build_parameters(ScoreOptions))
def score(as_json: bool, **kwargs: UserInput) -> None:
    """Rank the models by their OOF scores.

    \b
    Example:
      kblend score --oof oof/ --metric auc,logloss
    """
    from kblend.api.score import run_score
    from kblend.display import results

    result = run_score(ScoreOptions(**kwargs))[0]
    print_result(as_json, partial(to_json_object, result), partial(results.describe_score_table, result))


@main.command(params=build_parameters(CheckOptions))
def check(as_json: bool, **kwargs: UserInput) -> None:
    """Audit the input files and list all findings.

    The exit status is 1 if any finding is an error.

    \b
    Example:
      kblend check --oof oof/ --sub sub/
      kblend check sub/*.csv --sample sample_submission.csv
    """
    from kblend.api.check import run_check
    from kblend.display import results

    result = run_check(CheckOptions(**kwargs))[0]
    print_result(as_json, partial(to_json_object, result), partial(results.describe_audit, result))
    raise SystemExit(int(result.has_errors))


@main.command(params=build_parameters(PlanOptions))
def plan(as_json: bool, **kwargs: UserInput) -> None:
    """Show how the input files would be read, and why.

    The exit status is 1 if a question is open. The plan is still written, with the open questions marked.

    \b
    Example:
      kblend plan --oof oof/ --sub sub/ -o plan.toml
      kblend stack --plan plan.toml
    """
    from kblend.api.plan import run_plan
    from kblend.display import results

    result = run_plan(PlanOptions(**kwargs))
    print_result(as_json, result.data, partial(results.describe_plan, result))
    raise SystemExit(int(not result.is_resolved))


@main.command(params=build_parameters(ClimbOptions))
def climb(as_json: bool, **kwargs: UserInput) -> None:
    """Fit the weights of an average by hill climbing.

    \b
    Example:
      kblend climb --oof oof/ --sub sub/ --metric auc --max-models 10
    """
    from kblend.api.fit import run_blend

    _run_and_print_blend(run_blend, ClimbOptions(**kwargs), as_json)


@main.command(params=build_parameters(StackOptions))
def stack(as_json: bool, **kwargs: UserInput) -> None:
    """Fit a meta-model on the OOF predictions.

    \b
    Example:
      kblend stack --oof oof/ --sub sub/ -o submission.csv
    """
    from kblend.api.fit import run_blend

    _run_and_print_blend(run_blend, StackOptions(**kwargs), as_json)


@main.command(params=build_parameters(AutoOptions))
def auto(as_json: bool, **kwargs: UserInput) -> None:
    """Cross-validate several methods and combine the best.

    \b
    Example:
      kblend auto --oof oof/ --sub sub/ --metric f1 --report report.html
    """
    from kblend.api.fit import run_blend

    _run_and_print_blend(run_blend, AutoOptions(**kwargs), as_json)


@main.command(params=build_parameters(CompareOptions))
def compare(as_json: bool, **kwargs: UserInput) -> None:
    """Test whether the scores of models A and B differ.

    Each is a model name, a recipe, or an OOF file such as one written by --save-oof.

    \b
    Example:
      kblend compare lgb cat --oof oof/
    """
    from kblend.api.compare import run_compare
    from kblend.display import results

    result = run_compare(CompareOptions(**kwargs))
    print_result(as_json, result.data, partial(results.describe_comparison, result))


@main.command(params=build_parameters(ApplyOptions))
def apply(as_json: bool, **kwargs: UserInput) -> None:
    """Apply a saved blend to test predictions.

    \b
    Example:
      kblend apply blend.json --sub sub/ -o submission.csv
    """
    from kblend.api.apply import run_apply

    _run_and_print_blend(run_apply, ApplyOptions(**kwargs), as_json)


@main.command(params=build_parameters(HistoryOptions))
def history(as_json: bool, **kwargs: UserInput) -> None:
    """Show the experiment log: each submission, its scores and what changed.

    \b
    Example:
      kblend history --note blend_stack.csv 0.9127
    """
    from kblend.api.history import run_history
    from kblend.display.history import describe_history

    result = run_history(HistoryOptions(**kwargs))
    print_result(as_json, partial(to_json_object, result), partial(describe_history, result))


@main.command(params=build_parameters(SelectOptions))
def select(as_json: bool, **kwargs: UserInput) -> None:
    """Choose the final submissions for the private leaderboard.

    Each candidate is an output, a model or a submission with a public score. Default: all the outputs.

    \b
    Example:
      kblend select --public-fraction 0.3 --plot select.png
    """
    from kblend.api.select import run_select
    from kblend.display.selection import describe_selection

    result = run_select(SelectOptions(**kwargs))
    print_result(as_json, result.data, partial(describe_selection, result))


@main.command(params=build_parameters(MonitorOptions))
def monitor(as_json: bool, **kwargs: UserInput) -> None:
    """Check a saved blend for degradation on new rows.

    Pass the models' new predictions as --oof. The exit status is 1 unless the recommended action is 'keep'.

    \b
    Example:
      kblend monitor blend.json --oof live/ --labels outcomes.csv --period week
    """
    from kblend.api.monitor import run_monitor
    from kblend.display import results

    result = run_monitor(MonitorOptions(**kwargs))
    print_result(as_json, partial(to_json_object, result), partial(results.describe_monitoring, result))
    raise SystemExit(int(result.roll_back))
