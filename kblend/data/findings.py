"""The results of an audit."""

from dataclasses import dataclass, field

from kblend.utils.codec import UNSAVED, json_key


@dataclass(frozen=True)
class Finding:
    model: str = field(metadata=json_key("model"))
    kind: str = field(metadata=json_key("kind"))
    severity: str = field(metadata=json_key("severity"))
    """One of "error", "warning" and "info"."""
    message: str = field(metadata=json_key("message"))
    """The evidence, then the remedy."""
    is_blocking: bool = field(default=False, metadata=UNSAVED)
    """Whether it would make the submission wrong, and so stops a blend."""


@dataclass(frozen=True)
class ShiftedColumn:
    name: str = field(metadata=json_key("name"))
    auc: float = field(metadata=json_key("auc"))
    """The adversarial AUC of this column alone."""


@dataclass(frozen=True)
class AdversarialValidation:
    """The cross-validated AUC of a classifier that tells the test rows from the training rows; 0.5 without a shift."""

    auc: float = field(metadata=json_key("auc"))
    feature_count: int = field(metadata=json_key("feature_count"))
    columns: list[ShiftedColumn] = field(metadata=json_key("columns"))
    """The causes of the shift, strongest first. Empty if `auc` is at chance level."""
    remaining_auc: float = field(metadata=json_key("remaining_auc"))
    """The AUC without `columns`."""


@dataclass(frozen=True)
class CheckResult:
    findings: list[Finding] = field(metadata=json_key("findings"))
    """Errors first."""
    models: list[str] = field(metadata=json_key("models"))
    row_count: int = field(metadata=json_key("rows"))
    adversarial_validation: AdversarialValidation | None = field(
        default=None, metadata=json_key("adversarial_validation")
    )

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)
