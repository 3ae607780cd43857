"""The result of `select` as elements."""

from kblend.analysis.selection import CandidateResult, SelectionResult
from kblend.display.elements import Element, Paragraph, Table, format_number
from kblend.utils.errors import format_list


def describe_selection(result: SelectionResult) -> list[Element]:
    recommendation = f"Submit {format_list(result.selected, len(result.selected))}."
    if result.win_probability is None:
        rows = [[candidate.name, format_number(candidate.public_score)] for candidate in result.candidates]
        return [
            Table("", ["candidate", f"public {result.metric}"], rows),
            Paragraph(recommendation, "success"),
            Paragraph("No candidate has OOF predictions, so this is only the order of the public scores.", "warning"),
        ]
    best = result.candidates[0]
    rows = [
        [
            candidate.name,
            _format_cv_score(candidate, best.expected_score),
            format_number(candidate.public_score, best.expected_score),
            format_number(candidate.expected_score, best.expected_score),
            f"{candidate.win_probability:.1%}",
            "selected" if candidate.is_selected else "",
        ]
        for candidate in result.candidates
    ]
    elements: list[Element] = [
        Table(
            f"{result.metric} on {result.private_rows:,} private rows, from {result.rows:,} OOF rows and"
            f" {result.public_rows:,} public rows",
            ["candidate", "cv_score", "public", "expected", "P(best)", ""],
            rows,
            text_columns=(0, 5),
            row_styles={index: "bold" for index, candidate in enumerate(result.candidates) if candidate.is_selected},
        ),
        Paragraph(
            f"{recommendation} The selection contains the best candidate with probability"
            f" {result.win_probability:.0%}, and is {format_number(result.expected_regret, best.expected_score)} behind"
            " it on average.",
            "success",
        ),
    ]
    if runner_up := next((candidate for candidate in result.candidates if candidate.public_noise), None):
        margin = format_number(runner_up.public_noise, best.expected_score)
        text = f"A public difference of up to {margin} between {result.selected[0]} and {runner_up.name} is noise."
        elements.append(Paragraph(text))
    if names := [candidate.name for candidate in result.candidates if candidate.cv_score is None]:
        elements.append(Paragraph(f"Judged by the public score alone: {format_list(names)}.", "warning"))
    if any(candidate.has_unvalidated_mix and candidate.cv_score is not None for candidate in result.candidates):
        elements.append(Paragraph("* The cv_score excludes the submissions that --mix added.", "warning"))
    return elements


def _format_cv_score(candidate: CandidateResult, reference: float | None) -> str:
    if candidate.cv_score is None:
        return "no OOF"
    return ("*" if candidate.has_unvalidated_mix else "") + format_number(candidate.cv_score, reference)
