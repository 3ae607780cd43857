"""The result of `history` as elements."""

from kblend.analysis.history import History, HistoryRow, LeaderboardAgreement
from kblend.display.elements import Element, Paragraph, Table, format_number
from kblend.utils.errors import format_count, format_list

OUTPUT_STATE_SUFFIXES = {"as written": "", "changed since": " (modified)", "submitted": ""}
MAX_LISTED_CHANGES = 3


def describe_history(history: History) -> list[Element]:
    entries = history.list_rows()
    if not entries:
        return [Paragraph("No blends found. Each submission that kblend writes in this directory is listed here.")]
    fingerprints = dict.fromkeys(entry.fold_fingerprint for entry in history.blends if entry.cv_score is not None)
    fold_markers = {}
    if len(fingerprints) > 1:
        fold_markers = {fingerprint: f" ({number})" for number, fingerprint in enumerate(fingerprints, 1)}
    columns = {
        "output": [entry.output + OUTPUT_STATE_SUFFIXES.get(entry.state, f" ({entry.state})") for entry in entries],
        "written": [entry.written_at for entry in entries],
        "command": [entry.command for entry in entries],
        "models": [f"{len(entry.models)}: {format_list(entry.models, 2)}" if entry.models else "" for entry in entries],
        "metric": [entry.metric or "-" for entry in entries],
        "cv_score": [_format_cv_score(entry, fold_markers) for entry in entries],
        "leaderboard": [format_number(entry.leaderboard_score) for entry in entries],
        "changes": list(map(_format_changes, entries)),
        "message": [entry.message or "" for entry in entries],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    text_columns = tuple(index for index, name in enumerate(columns) if name not in ("cv_score", "leaderboard"))
    elements: list[Element] = [Table("", list(columns), list(map(list, zip(*columns.values()))), text_columns)]
    if any(entry.external_weights and entry.cv_score is not None for entry in entries):
        elements.append(Paragraph("* The cv_score excludes the submissions that --mix added.", "warning"))
    if fold_markers:
        text = "Scores with different numbers in parentheses used different folds or rows, and are not comparable."
        elements.append(Paragraph(text, "warning"))
    for agreement in history.agreement:
        elements.append(_describe_agreement(agreement, fold_markers.get(agreement.fold_fingerprint, "")))
    if not history.agreement:
        text = "Record a leaderboard score with `kblend history --note FILE SCORE`, or all of them with --lb FILE."
        elements.append(Paragraph(text, "dim"))
    return elements


def _format_cv_score(entry: HistoryRow, fold_markers: dict[str | None, str]) -> str:
    if entry.cv_score is None:
        return "-"
    mix_marker = "*" if entry.external_weights else ""
    return mix_marker + format_number(entry.cv_score) + fold_markers.get(entry.fold_fingerprint, "")


def _format_changes(entry: HistoryRow) -> str:
    changes = {"added": entry.added_models, "removed": entry.removed_models, "retrained": entry.retrained_models}
    return "; ".join(f"{kind} {format_list(names, MAX_LISTED_CHANGES)}" for kind, names in changes.items() if names)


def _describe_agreement(agreement: LeaderboardAgreement, fold_marker: str) -> Paragraph:
    text = (
        f"Over {format_count(agreement.blend_count, 'blend')}{fold_marker}, the leaderboard {agreement.metric} minus"
        f" cv_score is {format_number(agreement.mean_difference, 1, signed=True)} on average"
    )
    if agreement.pair_count:
        text += f"; both scores rank {agreement.concordant_pair_count} of {format_count(agreement.pair_count, 'pair')}"
        text += " in the same order"
    if agreement.spearman is not None:
        text += f" (rank correlation {agreement.spearman:.2f})"
    return Paragraph(f"{text}.")
