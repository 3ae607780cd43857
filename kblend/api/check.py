"""`check`: audit the inputs and list all findings."""

from typing import TYPE_CHECKING

from kblend.analysis.audit import audit_dataset
from kblend.analysis.audit.context import THOROUGH_SAMPLE_SIZE
from kblend.analysis.audit.enforcement import normalize_for_audit
from kblend.analysis.audit.table_checks import audit_tables
from kblend.api.command_decorator import command
from kblend.api.options import CheckOptions
from kblend.api.pool_plots import plot_distributions, save_plot
from kblend.api.pools import resolve_dataset
from kblend.data.dataset import Dataset
from kblend.data.findings import CheckResult
from kblend.data.options import EvaluationOptions
from kblend.loading import Diagnostics, merge_plan_options
from kblend.model_selection.context_factory import build_context
from kblend.utils.codec import to_json_object
from kblend.utils.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


SEVERITIES = ("error", "warning", "info")


def run_check(options: CheckOptions) -> tuple[CheckResult, Dataset | None]:
    """Return the findings, most severe first, and the dataset, or None if it could not be loaded."""
    diagnostics, pool = Diagnostics(is_tolerant=True), None
    try:
        options = merge_plan_options(options)
        pool = resolve_dataset(options, "sub", diagnostics)
        if pool.y_true is not None and options.get_explicit_names(EvaluationOptions):
            build_context(pool, options, diagnostics.notes)  # Only to validate the metric and the folds.
    except DataError as error:
        if error.kind != "nothing_left":
            diagnostics.add_error("all models", error)
    findings = (
        [*pool.findings, *audit_dataset(normalize_for_audit(pool, options), thorough=True)]
        if pool
        else diagnostics.findings
    )
    table_findings, adversarial_validation = audit_tables(pool) if pool else ([], None)
    findings = sorted([*findings, *table_findings], key=lambda finding: SEVERITIES.index(finding.severity))
    if not pool:
        return CheckResult(findings, [], 0), None
    if pool.rows > THOROUGH_SAMPLE_SIZE:
        diagnostics.notes.log_info(
            "Ids, missing values and outliers are checked on every row;"
            f" the statistical checks use a sample of {THOROUGH_SAMPLE_SIZE:,} rows."
        )
    if options.plot:
        save_plot(plot_distributions(pool), options.plot, pool)
    return CheckResult(findings, list(pool.models), pool.rows, adversarial_validation), pool


@command(CheckOptions)
def check(options: CheckOptions) -> "pd.DataFrame":
    """Audit a pool, or test predictions alone.

    If paths are passed instead of a pool, loading errors are listed as findings too.

    Returns
    -------
    pandas.DataFrame
        One row per finding, errors first, with the columns `model`, `kind`, `severity` and `message`.
        `.plot()` draws the distributions of the predictions. `.attrs["adversarial_validation"]` compares the training
        and test tables, and is None without them.
    """
    import pandas as pd

    from kblend.display.frames import attach_plot

    result, pool = run_check(options)

    def plot_pool() -> object:
        if not pool:
            raise DataError("Cannot plot, because no model could be loaded. See the findings.", "nothing_left")
        return plot_distributions(pool)

    frame = pd.DataFrame(list(map(to_json_object, result.findings)), columns=["model", "kind", "severity", "message"])
    return attach_plot(frame, plot_pool, adversarial_validation=to_json_object(result)["adversarial_validation"])
