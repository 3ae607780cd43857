"""The contents of the HTML report."""

from kblend.analysis.audit import audit_dataset
from kblend.analysis.audit.enforcement import normalize_for_audit
from kblend.analysis.out_of_fold import compute_score_interval
from kblend.analysis.summary import BlendSummary
from kblend.api.blend_plots import get_plot_factories
from kblend.data.options import EvaluationOptions
from kblend.display.report import format_command_line, render_report
from kblend.pipeline.result import BlendResult

REPORT_FORMATS = (".html", ".htm")


def build_report_page(result: BlendResult, summary: BlendSummary) -> bytes:
    """Return the UTF-8 HTML report, with a thorough audit and all available plots."""
    options, provenance = result.options, result.provenance
    pool = result.pool.select_models(result.pool.models)
    audited_pool = normalize_for_audit(pool, options) if isinstance(options, EvaluationOptions) else pool
    findings = [*pool.findings, *audit_dataset(audited_pool, thorough=True)]
    # The fit's audit also knows the validation options.
    reported = {(finding.model, finding.kind) for finding in findings}
    findings += [finding for finding in result.findings if (finding.model, finding.kind) not in reported]
    figures = [draw_plot() for draw_plot in get_plot_factories(result, summary).values()]
    command_line = format_command_line(provenance.command, provenance.options.get("applied", provenance.options))
    score_interval = compute_score_interval(result.out_of_fold) if result.out_of_fold else None
    return render_report(summary, score_interval, findings, figures, command_line).encode()
