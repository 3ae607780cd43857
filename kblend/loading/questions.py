"""Decisions that inference leaves to the user."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kblend.data.explanation import Choice, Question
from kblend.utils.errors import DataError

MAX_LISTED_QUESTIONS = 12


def build_option_choice(description: str, *arguments: str) -> Choice:
    return Choice(description, flags=shlex.join(arguments))


def build_plan_choice(description: str, entry: str) -> Choice:
    return Choice(description, plan_entry=entry)


@dataclass
class Questionnaire:
    """Answers the questions of one inference run, and records those that it cannot answer."""

    accepts_suggestions: bool = False
    answers: dict[str, Choice] = field(default_factory=dict)
    """By the question's text."""
    open_questions: list[Question] = field(default_factory=list)
    accepted: list[Question] = field(default_factory=list)

    def ask[Value](
        self, topic: str, text: str, choices: Sequence[tuple[Choice, Value]], is_first_suggested: bool = False
    ) -> Value:
        """Return the value of the chosen answer.

        Without an answer it returns the first choice's, so that inference continues and all questions are asked at
        once. `is_first_suggested` must be true only if the values support that choice and no other.
        """
        first, first_value = choices[0]
        if text in self.answers:
            return dict(choices)[self.answers[text]]
        question = Question(topic, text, tuple(choice for choice, _ in choices))
        if is_first_suggested:
            question = replace(question, suggestion=first.description, flags=first.flags)
        recorded = self.accepted if is_first_suggested and self.accepts_suggestions else self.open_questions
        if question not in recorded:
            recorded.append(question)
        return first_value

    def withdraw_suggestions(self) -> None:
        """Call this if the suggested answers lead to a plan that fails."""
        self.open_questions = [replace(question, suggestion=None, flags="") for question in self.open_questions]


def build_questions_error(questions: Sequence[Question], plan_command: str | None) -> DataError:
    """Return the error that lists every open question, with the option or plan entry for each choice."""
    lines = [
        f"{number}. {question}" if len(questions) > 1 else str(question)
        for number, question in enumerate(questions[:MAX_LISTED_QUESTIONS], 1)
    ]
    if len(questions) > MAX_LISTED_QUESTIONS:
        lines.append(f"There are {len(questions) - MAX_LISTED_QUESTIONS} more questions.")
    if all(question.suggestion for question in questions):
        lines.append(f"Pass --yes to accept the suggested answer{'s' if len(questions) > 1 else ''}.")
    if plan_command and not all(choice.flags for question in questions for choice in question.choices):
        lines.append(f"To write a plan that you can edit, run `{plan_command} -o kblend.toml`.")
    return DataError("\n".join(lines), "ambiguous")
