"""The results of `score`, `check`, `compare`, `monitor`, `load` and `plan` as elements."""

from __future__ import annotations

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import TYPE_CHECKING

from kblend.data.explanation import Explanation, RoleAssignment
from kblend.data.findings import CheckResult, Finding
from kblend.display.elements import MAX_VALUE_COLUMNS, Element, Paragraph, Style, Table, format_number
from kblend.utils.errors import format_count, format_list

# Importing these at run time would make every command load every analysis.
if TYPE_CHECKING:
    from kblend.analysis.distributions import Overview
    from kblend.analysis.monitoring import MonitoringReport
    from kblend.analysis.score_table import ScoreTable, SegmentScores
    from kblend.analysis.significance import ComparisonResult
    from kblend.analysis.summary import BlendSummary

TEST_NAMES = {
    "bootstrap": "Paired bootstrap",
    "delong": "DeLong's test",
    "mcnemar": "McNemar's exact test",
    "ttest": "Paired t-test over folds",
}
SEVERITY_STYLES: dict[str, Style] = {"error": "error", "warning": "warning", "info": "dim"}
MAX_LISTED_MODELS = 20


def format_metric_direction(result: ScoreTable | BlendSummary) -> str:
    return f"{result.metric} ({'higher' if result.greater_is_better else 'lower'} is better)"


def format_interval(bounds: Sequence[float], reference: float | None) -> str:
    return " to ".join(format_number(bound, reference, signed=True) for bound in bounds)


def describe_score_table(result: ScoreTable) -> list[Element]:
    best = result.table[0]
    rows = [
        [
            row.model,
            *(format_number(value, best.score) for value in (row.score, row.std, row.difference_from_best)),
            *(format_number(value, best.secondary_scores[name]) for name, value in row.secondary_scores.items()),
        ]
        for row in result.table
    ]
    title = f"{format_metric_direction(result)} on {result.row_count:,} OOF rows"
    if result.cv_description:
        title += f"; standard deviation over {result.cv_description}"
    header = ["model", result.metric, "std", "difference from best", *best.secondary_scores]
    elements: list[Element] = [Table(title, header, rows, row_styles={0: "bold"})]
    for index, segments in enumerate(batched(result.segments or (), MAX_VALUE_COLUMNS, strict=False)):
        title = "" if index else f"{result.metric} by {result.by} (* marks the best)"
        elements.append(_build_segment_table(title, result, segments))
    return elements


def _build_segment_table(title: str, result: ScoreTable, segments: Sequence[SegmentScores]) -> Table:
    select_best = max if result.greater_is_better else min
    rows = [[name] for name in result.models]
    for segment in segments:
        best_score = select_best(segment.models.values())
        for row, name in zip(rows, result.models):
            score = segment.models[name]
            row.append(("*" if score == best_score else "") + format_number(score, result.table[0].score))
    rows.append(["rows", *(f"{segment.row_count:,}" for segment in segments)])
    return Table(title, ["model", *(segment.segment for segment in segments)], rows, row_styles={len(rows) - 1: "dim"})


def describe_findings(findings: Sequence[Finding]) -> list[Element]:
    return [
        Paragraph(f"{finding.severity} [{finding.kind}] {finding.message}", SEVERITY_STYLES[finding.severity])
        for finding in findings
    ]


def describe_audit(result: CheckResult) -> list[Element]:
    counts = Counter(finding.severity for finding in result.findings)
    text = (
        f"{format_count(counts['error'], 'error')} and {format_count(counts['warning'], 'warning')};"
        f" loaded {format_count(len(result.models), 'model')} with {result.row_count:,} rows."
    )
    elements = describe_findings(result.findings)
    if (validation := result.adversarial_validation) and not validation.columns:
        feature_count = format_count(validation.feature_count, "column")
        summary = f"Adversarial validation on {feature_count}: AUC {validation.auc:.3f}, no significant shift."
        elements.append(Paragraph(summary, "dim"))
    return [*elements, Paragraph(text, "error" if counts["error"] else "success")]


def describe_comparison(result: ComparisonResult) -> list[Element]:
    rows = [
        [result.a, format_number(result.score_a)],
        [result.b, format_number(result.score_b, result.score_a)],
        ["difference", format_number(result.difference, result.score_a, signed=True)],
        ["95% interval", format_interval(result.interval, result.score_a)],
        ["p-value", f"{result.p_value:.3g}"],
        [f"folds won by {result.a}", f"{result.folds_won} of {result.folds}"],
    ]
    return [
        Table(f"{TEST_NAMES[result.method]} on {result.rows:,} rows", ["", result.metric], rows),
        Paragraph(result.verdict, "success" if result.better else "warning"),
    ]


def describe_monitoring(report: MonitoringReport) -> list[Element]:
    elements: list[Element] = [_build_period_table(report)]
    for index, names in enumerate(batched(report.periods[0].models, MAX_VALUE_COLUMNS, strict=False)):
        rows = [
            [period.period, *(format_number(period.models[name], report.fit_time_score) for name in names)]
            for period in report.periods
        ]
        elements.append(Table("" if index else "Model scores by period", ["period", *names], rows))
    elements.append(_build_model_status_table(report))
    elements.append(Paragraph(_format_recommendation(report), "error" if report.roll_back else "success"))
    if drifted_models := [status.model for status in report.model_statuses if status.has_drifted]:
        text = f"The predictions of {format_list(drifted_models)} have drifted since the fit. Check their inputs."
        elements.append(Paragraph(text, "warning"))
    if unlabeled_periods := [period.period for period in report.periods if math.isnan(period.blend_score)]:
        text = f"Periods without labels, checked only for drift and missing values: {format_list(unlabeled_periods)}."
        elements.append(Paragraph(text, "dim"))
    if report.fallback_recipe:
        elements.append(Paragraph(f"Wrote a recipe that uses only {report.fallback} to {report.fallback_recipe}."))
    return elements


def _build_period_table(report: MonitoringReport) -> Table:
    rows = [
        [
            period.period,
            f"{period.row_count:,}",
            format_number(period.blend_score, report.fit_time_score),
            format_number(period.fallback_score, report.fit_time_score),
            "worse" if period.is_worse_than_fallback else "",
        ]
        for period in report.periods
    ]
    return Table(
        f"{report.metric} by period",
        ["period", "rows", "blend", f"fallback ({report.fallback})", ""],
        rows,
        text_columns=(0, 4),
        row_styles={index: "warning" for index, period in enumerate(report.periods) if period.is_worse_than_fallback},
    )


def _build_model_status_table(report: MonitoringReport) -> Table:
    rows = []
    for status in report.model_statuses:
        flags = {"unavailable": status.is_unavailable, "degraded": status.is_degraded, "drifted": status.has_drifted}
        rows.append(
            [
                status.model,
                format_number(status.fit_time_score, report.fit_time_score),
                format_number(status.current_score, report.fit_time_score),
                "-" if status.drift_distance is None else f"{status.drift_distance:.2f}",
                f"{status.invalid_fraction:.0%}",
                ", ".join(name for name, is_set in flags.items() if is_set),
            ]
        )
    return Table(
        f"Model status over the last {format_count(min(report.window_size, len(report.periods)), 'period')}",
        ["model", "at fit", "current", "drift (KS)", "missing", ""],
        rows,
        text_columns=(0, 5),
        row_styles={index: "warning" for index, row in enumerate(rows) if row[-1]},
    )


def _format_recommendation(report: MonitoringReport) -> str:
    period_count = report.underperforming_period_count
    underperformance = f"was worse than {report.fallback} in the last {format_count(period_count, 'period')}"
    drop_arguments = shlex.join(argument for name in report.models_to_drop for argument in ("--drop", name))
    match report.action:
        case "retrain":
            return "Retrain: every model is unavailable or degraded, so there is no fallback. Check inputs and labels."
        case "roll back":
            text = f"Roll back: the blend {underperformance}. --fallback FILE writes a recipe with only that model."
            if report.models_to_drop:
                text += f" Alternatively, keep the other models: run `kblend apply` with {drop_arguments}."
            return text
        case "drop":
            return (
                f"Drop {format_list(report.models_to_drop)}: unavailable or degraded for"
                f" {format_count(report.window_size, 'period')}. Run `kblend apply` with {drop_arguments}."
            )
        case "refit":
            return (
                f"Refit the blend on recent rows: its {report.metric} is {format_number(report.current_score)},"
                f" compared with {format_number(report.fit_time_score)} at fit time."
            )
    if math.isnan(report.current_score):
        return "Keep the blend until labels arrive: no model is unavailable."
    if not period_count:
        return f"Keep the blend: it is not worse than {report.fallback} in the latest labeled period."
    if period_count < report.window_size:
        return f"Keep the blend: it {underperformance}, but an action requires {report.window_size}."
    return f"Keep the blend: it {underperformance}, but the difference is not statistically significant."


def describe_pool(summary: Overview) -> list[Element]:
    rows = [[name, *(f"{mean:.5g}" for mean in means)] for name, means in summary.means.items()][:MAX_LISTED_MODELS]
    if (omitted_count := len(summary.means) - MAX_LISTED_MODELS) > 0:
        rows.append([f"and {omitted_count} more", *("" for _ in summary.row_counts)])
    sizes = ", ".join(f"{count:,} {split_name} rows" for split_name, count in summary.row_counts.items())
    title = f"Pool of {format_count(len(summary.means), 'model')}: {summary.task}, {sizes}"
    header = ["model", *(f"{split_name} mean" for split_name in summary.row_counts)]
    return [Table(title, header, rows), *(Paragraph(note, "dim") for note in summary.notes)]


def describe_plan(explanation: Explanation) -> list[Element]:
    plan = explanation.plan
    title = f"{format_count(len(plan.models), 'model')}; {plan.task}"
    if plan.classes:
        title += f" ({format_list(plan.classes, 5)})"
    rows = _build_role_rows(explanation.roles)
    elements: list[Element] = [Table(title, ["file", "column", "role", "reason"], rows, text_columns=(0, 1, 2, 3))]
    elements += [
        Paragraph(line, "warning")
        for question in explanation.questions
        for line in f"Question: {question}".splitlines()
    ]
    elements += [Paragraph(error, "error") for error in explanation.errors]
    if output := explanation.output:
        detail = ", with the open questions marked QUESTION" if explanation.questions else ""
        elements.append(Paragraph(f"Wrote {output}{detail}. Pass --plan {output} to use it."))
    return elements


def _build_role_rows(roles: list[RoleAssignment]) -> list[list[str]]:
    """Return one row for the files that share a role and a reason, with the ignored files last.

    Roles that differ only in the model name share one row if there are more than `MAX_LISTED_MODELS` of them.
    """
    groups: dict[tuple[str, str, str], list[RoleAssignment]] = defaultdict(list)
    for role in roles:
        category = re.sub(r"^(OOF|test) of [^,]*", r"\1", role.role)
        groups[category, role.reason, role.column if category == role.role else ""].append(role)
    rows = []
    for key in sorted(groups, key=lambda key: (key[0] == "ignored", key[0].lower())):
        category, reason, _ = key
        roles_by_name: dict[str, list[RoleAssignment]] = defaultdict(list)
        for role in groups[key]:
            roles_by_name[role.role].append(role)
        if len(roles_by_name) > MAX_LISTED_MODELS:
            roles_by_name = {f"{category} ({len(roles_by_name)} models)": groups[key]}
        for name, group in roles_by_name.items():
            files, columns = dict.fromkeys(role.file for role in group), dict.fromkeys(role.column for role in group)
            rows.append([format_list(files, 1 if len(files) > 2 else 2), format_list(columns, 3), name, reason])
    return rows
