"""What `kblend plan` reports: the role of each file and column, and the questions that remain open."""

from dataclasses import dataclass, field

from kblend.data.plan import PartialPlan
from kblend.utils.codec import json_key


@dataclass(frozen=True)
class RoleAssignment:
    file: str = field(metadata=json_key("file"))
    column: str = field(metadata=json_key("column"))
    """Empty if the role is that of the whole file."""
    role: str = field(metadata=json_key("role"))
    reason: str = field(metadata=json_key("reason"))


@dataclass(frozen=True)
class Choice:
    description: str = field(metadata=json_key("description"))
    flags: str = field(default="", metadata=json_key("flags"))
    """The command-line options that select this choice, if there are any."""
    plan_entry: str = field(default="", metadata=json_key("plan_entry"))
    """The entry of a plan that selects it, otherwise."""

    def __str__(self) -> str:
        return f"{self.description}: {self.flags or f'in a plan, {self.plan_entry}'}"


@dataclass(frozen=True)
class Question:
    """A decision on which the names and the values disagree."""

    topic: str = field(metadata=json_key("topic"))
    """The plan entry that it concerns."""
    text: str = field(metadata=json_key("text"))
    choices: tuple[Choice, ...] = field(metadata=json_key("choices"))
    suggestion: str | None = field(default=None, metadata=json_key("likeliest"))
    """The description of the only choice that the values support, if there is one. That choice is listed first."""
    flags: str = field(default="", metadata=json_key("flags"))
    """The options that select the suggestion."""

    def __str__(self) -> str:
        lines = [f"  - {choice}" for choice in self.choices]
        if self.suggestion:
            lines[0] += " (suggested)"
        return "\n".join([self.text, *lines])


@dataclass(frozen=True)
class Explanation:
    """A plan with the reasons for it."""

    plan: PartialPlan = field(metadata=json_key("plan"))
    roles: list[RoleAssignment] = field(metadata=json_key("roles"))
    questions: list[Question] = field(metadata=json_key("questions"))
    errors: list[str] = field(metadata=json_key("errors"))
    output: str | None = field(default=None, metadata=json_key("output"))

    @property
    def is_resolved(self) -> bool:
        return not (self.questions or self.errors)
