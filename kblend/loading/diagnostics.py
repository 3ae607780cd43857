"""What one load has to report: notes, findings and the role of each file and column."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kblend.data.explanation import RoleAssignment
from kblend.data.findings import Finding
from kblend.utils.console import Notes
from kblend.utils.errors import DataError

IGNORED = "ignored"


@dataclass
class Diagnostics:
    is_tolerant: bool = False
    """Whether an error in one model is recorded and the load continues, as in `check` and `plan`."""
    notes: Notes = field(default_factory=Notes)
    findings: list[Finding] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)
    """The notes that are warnings."""
    failed_models: set[str] = field(default_factory=set)
    roles: dict[tuple[str, str], RoleAssignment] = field(default_factory=dict)
    """By file and column."""
    overridable_errors: list[Finding] = field(default_factory=list)
    """They stop the load unless `--force` is passed."""

    def add_error(self, model: str, error: DataError) -> None:
        if not self.is_tolerant:
            raise error
        self.findings.append(Finding(model, error.kind, "error", str(error), is_blocking=True))
        self.failed_models.add(model)

    @contextmanager
    def collect_errors(self, model: str) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.add_error(model, error)

    def add_finding(self, model: str, kind: str, message: str, severity: str = "info") -> None:
        self.findings.append(Finding(model, kind, severity, message))
        if not self.is_tolerant:
            (self.notes.log_info if severity == "info" else self.add_warning)(message)

    def add_overridable_error(self, model: str, kind: str, message: str) -> None:
        self.overridable_errors.append(Finding(model, kind, "error", message))

    def enforce_overridable_errors(self, is_forced: bool) -> None:
        """Raise them, unless they are to be reported only."""
        errors = self.overridable_errors
        if errors and not (is_forced or self.is_tolerant):
            raise DataError("\n".join(dict.fromkeys(error.message for error in errors)), errors[0].kind)
        for error in errors:
            self.add_finding(error.model, error.kind, error.message, "error" if self.is_tolerant else "warning")

    def merge(self, other: "Diagnostics") -> None:
        """Add what `other` has recorded, and show its notes."""
        self.findings += other.findings
        self.failed_models |= other.failed_models
        self.roles |= other.roles
        self.overridable_errors += other.overridable_errors
        for note in other.notes:
            (self.notes.log_warning if note in other.warnings else self.notes.log_info)(note)

    def add_warning(self, text: str) -> None:
        self.warnings.add(text)
        self.notes.log_warning(text)

    def assign_role(self, file: str, column: str, role: str, reason: str) -> None:
        self.roles[file, column] = RoleAssignment(file, column, role, reason)
