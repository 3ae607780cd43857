"""`plan`: how the files would be read, and why."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kblend.api.command_decorator import command
from kblend.api.options import PlanOptions
from kblend.api.pools import assign_positional_files
from kblend.data.dataset import Dataset
from kblend.data.explanation import Explanation
from kblend.display import Renderable, results
from kblend.display.elements import Element
from kblend.io.write import require_writable, write_files
from kblend.loading import explain_plan, format_plan_command
from kblend.pipeline.options import PoolOptions
from kblend.utils.codec import JsonObject, to_json_object, to_json_value
from kblend.utils.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd


class PlanReport(Renderable, Explanation):
    """The result of `kblend.plan`: the inferred plan, the reason for each decision, and any open questions."""

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with the role of each file and column, and the reason for it."""
        import pandas as pd

        return pd.DataFrame(list(map(to_json_object, self.roles)))

    def data(self) -> JsonObject:
        """Return the object that `kblend plan --json` prints."""
        return to_json_object(self) | {"plan": to_json_value(self.plan)}

    def _build_elements(self) -> list[Element]:
        return results.describe_plan(self)


def run_plan(options: PlanOptions) -> PlanReport:
    if isinstance(options.pool, Dataset):
        raise UsageError("kblend.plan requires paths or arrays, got a loaded Pool.", "invalid_value")
    input_options, is_positional_only = assign_positional_files(options.convert_to(PoolOptions), "sub")
    if options.output:
        require_writable(options.output, [options.plan] if options.plan else [], (".toml",))
        if format_plan_command(input_options) is None:
            raise UsageError(
                "A plan file can refer only to files, but some inputs are in memory. Save them, or omit --output.",
                "option_conflict",
            )
    explanation, text = explain_plan(
        input_options, is_positional_only, options.output.parent if options.output else Path()
    )
    if options.output and text:
        write_files({options.output: text.encode()})
        explanation = replace(explanation, output=str(options.output))
    return PlanReport(**vars(explanation))


@command(PlanOptions)
def plan(options: PlanOptions) -> PlanReport:
    """Show how the inputs would be read, and why.

    `output` is written even if questions are open; they are marked in the file.

    Returns
    -------
    PlanReport
        Its `table` lists the role of each file and column.
    """
    return run_plan(options)
