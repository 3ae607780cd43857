"""The HTML page that `--report` writes."""

import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kblend.analysis.summary import BlendSummary
from kblend.data.findings import Finding
from kblend.display import blend_summary, render_template
from kblend.display.elements import Collapsed, Element, Image, Paragraph, Preformatted, format_number
from kblend.display.results import describe_findings
from kblend.utils.codec import JsonObject
from kblend.utils.errors import format_count
from kblend.utils.options import format_flag, to_list

if TYPE_CHECKING:
    from kblend.display.plots import Plot

POSITIONAL_OPTIONS = ("recipe", "files")
MAX_VISIBLE_ROWS = 10
MAX_VISIBLE_FINDINGS = 2
"""For each severity and kind."""
SEVERITIES = ("error", "warning", "info")


def format_command_line(command: str, options: JsonObject) -> str:
    """Return the shell command that is equivalent to running `command` with the recorded `options`."""
    arguments = ["kblend", command]
    for name in POSITIONAL_OPTIONS:
        arguments += to_list(options.get(name))
    for name, value in options.items():
        if name in POSITIONAL_OPTIONS:
            continue
        if isinstance(value, dict):
            entries = [f"{key}={item}" for key, item in value.items()]
            value = entries if name == "family" else [",".join(entries)]
        elif name == "weights" and isinstance(value, list):
            value = [",".join(map(str, value))]
        for item in to_list(value):
            arguments += [format_flag(name)] if item is True else [format_flag(name), *to_list(item)]
    return shlex.join(map(str, arguments))


def render_report(
    summary: BlendSummary,
    score_interval: tuple[float, float] | None,
    findings: list[Finding],
    figures: Iterable["Plot"],
    command_line: str,
) -> str:
    """Return a self-contained page. `score_interval` is the 95% confidence interval of `cv_score`, if there is one."""
    if summary.cross_validation.is_worse_than_single:
        title = f"Prefer the single model {next(iter(summary.models))}"
    else:
        title = f"Submit {summary.output.name}" if summary.output else "Blend report"
    conclusion = [
        *_describe_expected_score(summary, score_interval),
        *blend_summary.describe_conclusion(summary),
        *blend_summary.describe_outputs(summary),
    ]
    if error_count := sum(finding.severity == "error" for finding in findings):
        conclusion.append(Paragraph(f"Validation found {format_count(error_count, 'error')}; see below.", "error"))
    notes: list[Element] = [Paragraph(note, "dim") for note in summary.notes]
    sections = {
        "Validation findings": _describe_findings_by_kind(findings) or [Paragraph("No findings.")],
        "Plots": [Image("", _render_inline_svg(figure)) for figure in figures],
        "Scores and methods": [*blend_summary.describe_scores(summary), *blend_summary.describe_fit(summary)],
        "Analyses": blend_summary.describe_analyses(summary),
        "Weights": blend_summary.describe_blender(summary),
        "Command and notes": [Preformatted("", [command_line]), *_collapse_excess(notes, MAX_VISIBLE_ROWS, "note")],
    }
    return render_template(
        "report.html", title=title, conclusion=conclusion, sections=sections.items(), max_visible_rows=MAX_VISIBLE_ROWS
    )


def _describe_findings_by_kind(findings: list[Finding]) -> list[Element]:
    """List the most severe kinds first, and collapse the repetitions of each."""
    findings_by_kind: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
        findings_by_kind.setdefault((finding.severity, finding.kind), []).append(finding)
    return [
        element
        for (_, kind), group in findings_by_kind.items()
        for element in _collapse_excess(describe_findings(group), MAX_VISIBLE_FINDINGS, f"[{kind}] finding")
    ]


def _collapse_excess(elements: list[Element], visible_count: int, noun: str) -> list[Element]:
    if not (excess := elements[visible_count:]):
        return elements
    return [*elements[:visible_count], Collapsed(format_count(len(excess), f"more {noun}"), excess)]


def _describe_expected_score(summary: BlendSummary, score_interval: tuple[float, float] | None) -> list[Element]:
    if score_interval:
        low, high = (format_number(bound, summary.cv_score) for bound in score_interval)
        text = (
            f"The expected {summary.metric} is {format_number(summary.cv_score)} (95% confidence interval {low} to"
            f" {high}), if the test rows have the same distribution as the OOF rows."
        )
        if summary.external_weights:
            text += " This excludes the unvalidated --mix."
        return [Paragraph(text, "bold")]
    if summary.fit_score is None:
        return [Paragraph("No labels were given, so this blend has no expected score.", "warning")]
    return []


def _render_inline_svg(figure: "Plot") -> str:
    """Return the `<svg>` element without the XML prolog."""
    svg = figure.to_bytes("svg").decode()
    return svg[svg.index("<svg") :]
