"""Loading a dataset: infer a plan, get its questions answered, and execute it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kblend.data.dataset import Dataset
from kblend.data.explanation import Choice, Explanation
from kblend.data.findings import Finding
from kblend.data.items import ItemEncoder
from kblend.data.options import EvaluationOptions, InputOptions
from kblend.data.plan import PartialPlan
from kblend.loading import prompts
from kblend.loading.coverage import MAX_LOST_FRACTION
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.execution import Execution
from kblend.loading.inference.planner import Inference, infer_plan
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inputs import NamePatterns
from kblend.loading.pivot import clear_pivot_cache
from kblend.loading.plan_reader import find_plan_path
from kblend.loading.plan_writer import format_plan
from kblend.loading.questions import Questionnaire, build_questions_error
from kblend.loading.request_builder import build_request, format_plan_command
from kblend.loading.summary import log_summary
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, KblendError
from kblend.utils.options import UserInput


def load_dataset(
    options: InputOptions,
    diagnostics: Diagnostics,
    keeps_file_stems: bool = False,
    reserved: Sequence[UserInput] = (),
    requires_target: bool = True,
) -> Dataset:
    """Load the models that `options` name. The other parameters are those of `InferenceRequest` and `build_request`."""
    request = build_request(options, diagnostics, reserved)
    request = replace(request, keeps_file_stems=keeps_file_stems, requires_target=requires_target)
    dataset = run_request(request, options)
    return replace(dataset, input_paths=(*dataset.input_paths, *filter(None, [find_plan_path(options)])))


def run_request(request: InferenceRequest, options: InputOptions, item_encoder: ItemEncoder | None = None) -> Dataset:
    """Infer what `request` leaves open, and execute the plan."""
    answers: dict[str, Choice] = {}
    while True:
        attempt = _start_attempt(request, Questionnaire(options.yes, answers))
        questions = attempt.questionnaire.open_questions
        try:
            inference = infer_plan(attempt)
        except KblendError as error:
            if not questions or request.diagnostics.is_tolerant:
                request.diagnostics.merge(attempt.diagnostics)
                raise
            # The error may only follow from the provisional answers.
            _stop_or_prompt(attempt, options, error)
            continue
        if not questions or request.diagnostics.is_tolerant:
            break
        _stop_or_prompt(attempt, options, _find_execution_error(inference, attempt))
    if answers and format_plan_command(options):
        prompts.offer_to_save(format_plan(inference.plan.stored, attempt.diagnostics, (), Path()))
    request.diagnostics.merge(attempt.diagnostics)
    return _execute(inference, replace(attempt, diagnostics=request.diagnostics), options, item_encoder)


def _start_attempt(request: InferenceRequest, questionnaire: Questionnaire) -> InferenceRequest:
    """Return the request with fresh state, and with notes that are not shown unless the attempt is the last."""
    return replace(
        request,
        questionnaire=questionnaire,
        diagnostics=Diagnostics(request.diagnostics.is_tolerant, Notes(quiet=True)),
        included=NamePatterns(request.included.patterns),
        excluded=NamePatterns(request.excluded.patterns),
    )


def _find_execution_error(inference: Inference, request: InferenceRequest) -> KblendError | None:
    """Try the plan that the suggested answers give, so that no suggestion leads to a dead end."""
    if not any(question.suggestion for question in request.questionnaire.open_questions):
        return None
    try:
        Execution(inference.plan, request.cache, Diagnostics(notes=Notes(quiet=True)), request.matches).build_dataset()
    except DataError as error:
        return error
    return None


def _stop_or_prompt(attempt: InferenceRequest, options: InputOptions, failure: KblendError | None) -> None:
    """Record the answer to the first open question on a terminal, and elsewhere raise an error that lists them all."""
    questionnaire = attempt.questionnaire
    if failure:
        questionnaire.withdraw_suggestions()
    question = questionnaire.open_questions[0]
    if prompts.is_interactive() and (choice := prompts.ask_question(question)):
        questionnaire.answers[question.text] = choice
        return
    error = build_questions_error(questionnaire.open_questions, format_plan_command(options))
    raise DataError(f"{error}\nThe first choices lead to this error: {failure}", error.kind) if failure else error


def _execute(
    inference: Inference, request: InferenceRequest, options: InputOptions, item_encoder: ItemEncoder | None
) -> Dataset:
    diagnostics, questionnaire = request.diagnostics, request.questionnaire
    for question in questionnaire.accepted:
        diagnostics.notes.log_info(f"{question.text} Accepted: {question.suggestion}.")
    for question in questionnaire.open_questions:
        diagnostics.findings.append(Finding("all models", "ambiguous", "error", str(question), is_blocking=True))
    # Dropping rows changes which candidates each group contains, and can only flatter a score within groups.
    is_grouped = isinstance(options, EvaluationOptions) and options.per is not None
    execution = Execution(
        inference.plan,
        request.cache,
        diagnostics,
        request.matches,
        item_encoder,
        request.keeps_incomplete_rows,
        max_lost_fraction=0 if is_grouped else MAX_LOST_FRACTION,
        releases_columns=True,
    )
    try:
        dataset = execution.build_dataset()
    finally:
        clear_pivot_cache()
    diagnostics.enforce_overridable_errors(options.force)
    log_summary(dataset, inference.plan, diagnostics)
    origins = {
        split: {name: replace(origin, column=inference.column_names[split][name]) for name, origin in found.items()}
        for split, found in dataset.origins.items()
    }
    template = dataset.template and replace(dataset.template, has_mixed_labels=inference.has_mixed_sample_labels)
    return replace(dataset, origins=origins, template=template, input_paths=tuple(inference.protected_paths))


def explain_plan(options: InputOptions, keeps_file_stems: bool, directory: Path) -> tuple[Explanation, str]:
    """Return the plan with its reasons, and as TOML for `directory`. It is executed, so that its errors show."""
    diagnostics = Diagnostics(is_tolerant=True, notes=Notes(quiet=True))
    questionnaire, plan, text = Questionnaire(options.yes), PartialPlan(), ""
    try:
        request = build_request(options, diagnostics)
        request = replace(request, keeps_file_stems=keeps_file_stems, questionnaire=questionnaire)
        inference = infer_plan(request)
        plan = inference.plan.stored
        if _find_execution_error(inference, request):
            questionnaire.withdraw_suggestions()
        try:
            _execute(inference, request, options, None)
        finally:
            usable = {name: model for name, model in plan.models.items() if name not in diagnostics.failed_models}
            text = format_plan(
                replace(plan, models=usable or plan.models), diagnostics, questionnaire.open_questions, directory
            )
    except DataError as error:
        if error.kind != "nothing_left" or not diagnostics.failed_models:
            diagnostics.add_error("all models", error)
    errors = [
        finding for finding in diagnostics.findings if finding.severity == "error" and finding.kind != "ambiguous"
    ]
    roles = sorted(diagnostics.roles.values(), key=lambda role: role.file)
    return Explanation(plan, roles, questionnaire.open_questions, [finding.message for finding in errors]), text
