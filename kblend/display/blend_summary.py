"""A blend's summary as elements. Scores are formatted with the precision of `fit_score`, so that they align."""

from collections.abc import Sequence

from kblend.analysis.contributions import HELPS, Contribution, FamilyContribution
from kblend.analysis.out_of_fold import SCORE_TOLERANCE, FoldWeights, Gain, MethodSummary, SecondaryScore, SegmentGain
from kblend.analysis.refits import BaselineComparison, Stability
from kblend.analysis.residuals import ResidualSignal
from kblend.analysis.significance import Z_95
from kblend.analysis.summary import BlendSummary, DecisionSummary, ExpertSummary
from kblend.data.task_traits import TASK_TRAITS
from kblend.display.elements import MAX_VALUE_COLUMNS, Element, Paragraph, Table, format_number, format_weight
from kblend.display.results import format_interval, format_metric_direction
from kblend.model_selection.diagnostics import ClimbStep, PruningPoint
from kblend.utils.errors import format_count, format_list

MAX_TABLE_ROWS = 30
MAX_STEP_ROWS = 14
LAST_STEP_ROWS = 3
MIN_RESIDUAL_ROWS = 5
SPACE_DESCRIPTIONS = {"logit": " on logits", "rank": " on ranks", "log1p": " on log1p values"}


def describe_blend(summary: BlendSummary) -> list[Element]:
    return [
        *describe_fit(summary),
        *describe_blender(summary),
        *describe_analyses(summary),
        *describe_scores(summary),
        *describe_conclusion(summary),
        *describe_outputs(summary),
    ]


def describe_blend_with_notes(summary: BlendSummary) -> list[Element]:
    """Describe the blend for the Python API, which, unlike the command line, has not printed the notes."""
    return [*(Paragraph(note, "dim") for note in summary.notes), *describe_blend(summary)]


def describe_fit(summary: BlendSummary) -> list[Element]:
    """Describe the hill-climbing steps, the candidate methods and the pruning curve, where they exist."""
    elements: list[Element] = []
    if summary.steps:
        elements.append(_build_step_table(summary, summary.steps))
    if summary.methods:
        loss_name = "log loss" if TASK_TRAITS[summary.task].is_classification else "loss"
        explanation = f"Each weight is a fixed prior, reduced if another method has a lower validation {loss_name}."
        elements += [_build_method_table(summary, summary.methods), Paragraph(explanation, "dim")]
    if summary.pruning:
        elements.append(_build_pruning_table(summary.pruning))
    return elements


def _build_step_table(summary: BlendSummary, steps: Sequence[ClimbStep]) -> Table:
    rows = [
        [str(step.step), format_number(step.score, summary.fit_score), str(step.model_count), _describe_step(step)]
        for step in steps
    ]
    if len(rows) > MAX_STEP_ROWS:
        rows = [*rows[: MAX_STEP_ROWS - LAST_STEP_ROWS - 1], ["...", "", "", ""], *rows[-LAST_STEP_ROWS:]]
    header = ["step", summary.metric or "", "models", "change"]
    return Table("Hill-climbing steps, with in-sample scores", header, rows, text_columns=(3,))


def _describe_step(step: ClimbStep) -> str:
    changes = {"add" if step.step else "start from": step.added, "drop": step.dropped}
    return "; ".join(f"{verb} {format_list(models, 4)}" for verb, models in changes.items() if models) or "reweight"


def _build_method_table(summary: BlendSummary, methods: list[MethodSummary]) -> Table:
    rows = []
    for method in methods:
        score_cells = ["-", "-", "-"]
        if score := method.score:
            score_cells = [
                format_number(score.cv_score, summary.fit_score),
                format_number(score.gain, summary.fit_score, signed=True),
                format_number(score.standard_error, summary.fit_score),
            ]
        rows.append([method.method, *score_cells, "-" if method.weight is None else f"{method.weight:.0%}"])
    title = "Methods on the same folds, with their gain over the best single model"
    return Table(title, ["method", "cv_score", "gain", "std error", "weight"], rows)


def _build_pruning_table(curve: Sequence[PruningPoint]) -> Table:
    rows = [
        [
            str(point.model_count),
            format_number(point.score_difference, point.score, signed=True),
            format_number(point.standard_error, point.score),
            "selected" if point.chosen else "",
        ]
        for point in curve
    ]
    return Table(
        f"Pruning: gain in {curve[0].metric} against number of models, in the selection folds",
        ["models", "gain over all", "std error", ""],
        rows,
        text_columns=(3,),
        row_styles={index: "bold" for index, point in enumerate(curve) if point.chosen},
    )


def describe_blender(summary: BlendSummary) -> list[Element]:
    """Describe the fitted weights, experts, decision and postprocessing."""
    weights = summary.weights
    if weights is None:
        return [Paragraph("This meta-model has no per-model weights.", "dim")]
    used_models = sorted((name for name in weights if weights[name]), key=lambda name: -abs(weights[name]))
    elements: list[Element] = [_build_weight_table(summary, weights, used_models[:MAX_TABLE_ROWS])]
    if (omitted_count := len(used_models) - MAX_TABLE_ROWS) > 0:
        elements.append(Paragraph(f"{format_count(omitted_count, 'smaller weight')} omitted; --json lists all.", "dim"))
    if unused_models := [name for name in weights if not weights[name]]:
        elements.append(Paragraph(f"Not used: {format_list(unused_models, 6)}.", "dim"))
    if summary.penalty is not None and summary.linear and summary.linear.intercept:
        intercepts = format_list((f"{value:.4g}" for value in summary.linear.intercept), 5)
        text = f"Intercept {intercepts}; penalty {summary.penalty:.2g}, selected by cross-validation."
        elements.append(Paragraph(text, "dim"))
    if summary.experts is not None:
        elements.append(_describe_experts(summary.experts, used_models))
    if periods := summary.cross_validation.weights_over_time:
        elements.append(_build_period_weight_table(periods))
    if summary.decision:
        elements.append(_describe_decision(summary.decision))
    if summary.postprocessing:
        elements.append(Paragraph(f"The blend is {' and '.join(summary.postprocessing)}."))
    return elements


def _build_weight_table(summary: BlendSummary, weights: dict[str, float], names: list[str]) -> Table:
    title = _format_weight_title(summary)
    columns = {"model": names, "weight": [format_weight(weights[name]) for name in names]}
    if stds := summary.cross_validation.weight_stds:
        title += ", with their standard deviation over folds"
        columns["std"] = [format_weight(stds.get(name)) for name in names]
    if any(score is not None for score in summary.models.values()):
        columns[f"model {summary.metric}"] = [
            format_number(summary.models.get(name), summary.fit_score) for name in names
        ]
    validation = summary.cross_validation
    if validation.model_scores and validation.validation_row_count != summary.row_count:
        scores = validation.model_scores.scores
        columns["on validation rows"] = [format_number(scores.get(name), summary.fit_score) for name in names]
    return Table(title, list(columns), [list(row) for row in zip(*columns.values())])


def _format_weight_title(summary: BlendSummary) -> str:
    title = "Coefficients" if summary.linear and summary.linear.intercept is not None else "Weights"
    if summary.linear:
        title += SPACE_DESCRIPTIONS.get(summary.linear.space, "")
    if summary.command == "avg":
        return f"{title} ({summary.method})"
    if TASK_TRAITS[summary.task].has_list_predictions:
        return f"{title} of the rank fusion"
    if summary.method in ("gbm", "forest", "mlp"):
        return f"{title} of the linear component"
    return f"{title}, summed over the methods" if summary.methods else title


def _select_top_models(weight_sets: list[dict[str, float]], names: list[str]) -> list[str]:
    """Return the models with the largest nonzero absolute weight in any set, as many as fit in a table."""
    max_weights = {name: max(abs(weights.get(name, 0)) for weights in weight_sets) for name in names}
    top_names = sorted(names, key=lambda name: -max_weights[name])[:MAX_VALUE_COLUMNS]
    return [name for name in top_names if max_weights[name]]


def _describe_experts(experts: list[ExpertSummary], used_models: list[str]) -> Element:
    if not experts:
        return Paragraph("Separate weights did not improve the validation score, so all rows use the global blend.")
    names = _select_top_models([expert.weights or {} for expert in experts], used_models)
    rows = [
        [
            expert.segment,
            f"{expert.row_count:,}",
            f"{expert.shrinkage_weight:.0%}",
            *(format_weight((expert.weights or {}).get(name, 0)) for name in names),
        ]
        for expert in experts[:MAX_TABLE_ROWS]
    ]
    title = "Experts and their model weights; the global blend has the rest of each expert weight"
    return Table(title, ["segment", "rows", "expert weight", *names], rows)


def _build_period_weight_table(periods: list[FoldWeights]) -> Table:
    names = _select_top_models([period.weights for period in periods], list(periods[0].weights))
    rows = [[period.label, *(format_weight(period.weights[name]) for name in names)] for period in periods]
    return Table("Largest weights over time, each fitted on earlier rows", ["period start", *names], rows)


def _describe_decision(summary: DecisionSummary) -> Paragraph:
    decision = summary.decision
    if decision.multipliers:
        multipliers = (f"{name} {value:.3g}" for name, value in zip(summary.classes, decision.multipliers))
        return Paragraph(f"Class multipliers: {format_list(multipliers, 12)}.")
    thresholds = [", ".join(f"{value:.4g}" for value in values) for values in decision.thresholds or ()]
    if len(thresholds) > 1:
        thresholds = [f"{name} {text}" for name, text in zip(summary.outputs, thresholds)]
    return Paragraph(f"{'Threshold' if len(decision.levels) == 2 else 'Thresholds'}: {format_list(thresholds, 12)}.")


def describe_analyses(summary: BlendSummary) -> list[Element]:
    """Describe the optional analyses and the secondary metrics."""
    analyses = summary.analyses
    elements: list[Element] = []
    if analyses.families:
        elements += _describe_families(summary, analyses.families)
    if analyses.contributions:
        elements.append(_build_contribution_table(summary, analyses.contributions))
    if analyses.residuals:
        elements += _describe_residuals(analyses.residuals)
    if analyses.segment_gains:
        elements.append(_build_segment_table(summary, analyses.segment_gains))
    if analyses.stability:
        elements.append(_build_stability_table(summary, analyses.stability))
    if secondary_scores := summary.cross_validation.secondary_scores:
        elements.append(_build_secondary_score_table(secondary_scores))
    if analyses.baseline_comparison:
        elements += _describe_baseline_comparison(summary, analyses.baseline_comparison)
    return elements


def _describe_families(summary: BlendSummary, families: list[FamilyContribution]) -> list[Element]:
    def format_gain(value: float) -> str:
        return format_number(value, summary.fit_score, signed=True)

    seed_metric = next((row.seed_gains.metric for row in families if row.seed_gains), None)
    rows = []
    for row in families:
        name = format_list(row.models, 1) if row.family == ", ".join(row.models) else row.family
        interval = format_interval((row.interval_low, row.interval_high), summary.fit_score)
        cells = [name, str(len(row.models)), format_weight(row.weight), format_gain(row.loss_increase), interval]
        if gains := row.seed_gains:
            cells += [f"{gains.next_seed_gain:+.2g}", f"{gains.unlimited_seed_gain:+.2g}"]
        elif seed_metric:
            cells += ["-", "-"]
        rows.append([*cells, row.verdict])
    header = ["family", "models", "weight", "contribution", "95% interval"]
    header += ["+1 seed", "unlimited", ""] if seed_metric else [""]
    table = Table(
        f"Families: how much the cross-validated {summary.metric} worsens without each",
        header,
        rows,
        text_columns=(0, len(header) - 1),
        row_styles={index: "success" for index, row in enumerate(families) if HELPS in row.verdict},
    )
    explanation = f"+1 seed and unlimited: the blend's expected gain in {seed_metric} from one or unlimited more seeds."
    return [table, Paragraph(explanation, "dim")] if seed_metric else [table]


def _describe_residuals(signals: list[ResidualSignal]) -> list[Element]:
    significant_count = sum(signal.is_significant for signal in signals)
    signals = signals[: min(max(significant_count, MIN_RESIDUAL_ROWS), MAX_TABLE_ROWS)]
    rows = [
        [
            " x ".join(signal.columns) + (f" (for {signal.output})" if signal.output else ""),
            f"{signal.z_score:.1f}",
            f"{signal.p_value:.2g}",
            f"{signal.correlation:.3f}",
            "significant" if signal.is_significant else "",
        ]
        for signal in signals
    ]
    table = Table(
        "Residuals: how well each column or pair predicts the blend's error in other folds",
        ["columns", "z-score", "corrected p", "correlation", ""],
        rows,
        text_columns=(0, 4),
        row_styles={index: "success" for index, signal in enumerate(signals) if signal.is_significant},
    )
    if not significant_count:
        return [table, Paragraph("No column or pair is significant after correcting for the number tested.")]
    return [table, Paragraph(f"{significant_count:,} significant. Try them, or their target encodings, as features.")]


def _build_contribution_table(summary: BlendSummary, contributions: list[Contribution]) -> Table:
    rows = [
        [
            row.model,
            format_weight(row.weight),
            format_number(row.loss_increase, summary.fit_score, signed=True),
            format_interval((row.interval_low, row.interval_high), summary.fit_score),
            row.verdict,
        ]
        for row in contributions
    ]
    return Table(
        f"Contributions: how much the cross-validated {summary.metric} worsens without each model",
        ["model", "weight", "contribution", "95% interval", ""],
        rows,
        text_columns=(0, 4),
        row_styles={index: "success" for index, row in enumerate(contributions) if HELPS in row.verdict},
    )


def _build_segment_table(summary: BlendSummary, segments: list[SegmentGain]) -> Table:
    rows = [
        [
            segment.segment,
            f"{segment.row_count:,}",
            format_number(segment.blend_score, summary.fit_score),
            format_number(segment.single_score, summary.fit_score),
            format_number(segment.gain, summary.fit_score, signed=True),
            format_number(segment.standard_error, summary.fit_score),
            "worse" if segment.is_worse else "",
        ]
        for segment in segments
    ]
    return Table(
        f"Cross-validated {summary.metric} by segment",
        ["segment", "rows", "blend", "best single", "gain", "std error", ""],
        rows,
        text_columns=(0, 6),
        row_styles={index: "warning" for index, segment in enumerate(segments) if segment.is_worse},
    )


def _build_stability_table(summary: BlendSummary, stability: list[Stability]) -> Table:
    rows = []
    for row in stability[:MAX_TABLE_ROWS]:
        reference = 1 if row.quantity.startswith("weight") else summary.fit_score
        values = (row.value, row.std_over_folds, row.std_over_seeds)
        rows.append([row.quantity, *(format_number(value, reference) for value in values)])
    return Table("Stability", ["", "value", "std over folds", "std over seeds"], rows)


def _build_secondary_score_table(scores: list[SecondaryScore]) -> Table:
    rows = [
        [row.metric, format_number(row.blend_score), format_number(row.single_score, row.blend_score)] for row in scores
    ]
    return Table("Other metrics, cross-validated", ["metric", "blend", "best single"], rows)


def _describe_baseline_comparison(summary: BlendSummary, comparison: BaselineComparison) -> list[Element]:
    test_differences = [
        ("correlation of test predictions", comparison.test_correlation, ".6f"),
        ("mean absolute change of test predictions", comparison.mean_absolute_change, ".4g"),
        ("labels changed", comparison.changed_label_fraction, ".2%"),
    ]
    rows = [
        ["new models", format_list(comparison.new_models, 2) or "none"],
        ["baseline cv_score in these folds", format_number(comparison.baseline_cv_score, summary.fit_score)],
        ["gain", format_number(comparison.gain, summary.fit_score, signed=True)],
        ["95% interval", format_interval(comparison.interval, summary.fit_score)],
        ["folds won", f"{comparison.folds_won} of {comparison.fold_count}"],
        *([label, format(value, spec)] for label, value, spec in test_differences if value is not None),
    ]
    if comparison.is_improvement:
        conclusion = Paragraph("This blend is significantly better than the baseline.", "success")
    elif comparison.interval[1] < 0:
        conclusion = Paragraph("This blend is significantly worse than the baseline.", "error")
    else:
        conclusion = Paragraph("This blend is not significantly different from the baseline.", "warning")
    return [Table(f"Comparison with the baseline {comparison.recipe_path}", ["", ""], rows), conclusion]


def describe_scores(summary: BlendSummary) -> list[Element]:
    fit_score, cv_description = summary.fit_score, summary.cv_description
    if fit_score is None:
        return []
    rows = []
    if summary.cv_score is not None:
        source = f"validated on {cv_description}" if cv_description else "validated at fit time"
        if summary.external_weights:
            source += "; without the unvalidated --mix"
        rows.append(["cv_score", format_number(summary.cv_score, fit_score), source])
        if single_models := summary.cross_validation.single_models:
            source = f"selected in the same folds: {format_list(single_models, 3)}"
            rows.append(["best single", format_number(summary.single_cv_score, fit_score), source])
    rows.append(["fit_score", format_number(fit_score), "in-sample, on the same rows" if rows else "in-sample"])
    if cv_description is None:
        title = f"{summary.metric} from the recipe"
    else:
        row_count = summary.cross_validation.validation_row_count or summary.row_count
        total = "" if row_count == summary.row_count else f" of {summary.row_count:,}"
        title = f"{format_metric_direction(summary)} on {row_count:,}{total} OOF rows"
    return [Table(title, ["", summary.metric or "", ""], rows, text_columns=(0, 2), row_styles={0: "bold"})]


def describe_conclusion(summary: BlendSummary) -> list[Element]:
    """State whether the blend beats the best single model, and what its scores do not cover."""
    paragraphs: list[Element] = []
    if summary.gain:
        paragraphs.append(_describe_gain(summary, summary.gain))
    elif summary.fit_score is not None and summary.cv_score is None:
        paragraphs.append(Paragraph("The blend was not validated, so there is no out-of-sample score.", "warning"))
    if summary.expected_score is not None:
        best_score = format_number(next(iter(summary.models.values())), summary.expected_score)
        text = f"Expected {summary.metric}: {format_number(summary.expected_score)}; the best file scored {best_score}."
        paragraphs.append(Paragraph(text, "success"))
    if summary.external_weights:
        submissions = format_list(f"{weight:.0%} {name}" for name, weight in summary.external_weights.items())
        text = f"Mixed in without OOF predictions, so unvalidated: {submissions}. The scores exclude these submissions."
        paragraphs.append(Paragraph(text, "warning"))
    return paragraphs


def _describe_gain(summary: BlendSummary, gain: Gain) -> Paragraph:
    difference = (
        f"{format_number(abs(gain.gain), summary.fit_score)}"
        f" (standard error {format_number(gain.standard_error, summary.fit_score)};"
        f" {gain.folds_won} of {format_count(gain.fold_count, 'fold')} won)"
    )
    validation = summary.cross_validation
    if validation.better_model and gain.gain > SCORE_TOLERANCE * abs(summary.fit_score or 0):
        text = f"{validation.better_model} alone scores better than the blend on the same rows"
        if validation.is_worse_than_single:
            return Paragraph(f"Prefer the best single model: {text}, and significantly so.", "error")
        return Paragraph(
            f"{text}. That is not statistically significant, and it was selected in hindsight. Over the model that is"
            f" selected inside the folds, the blend gains {difference}.",
            "warning",
        )
    if abs(gain.gain) <= SCORE_TOLERANCE * abs(summary.fit_score or 0):
        return Paragraph("The blend has the same score as the best single model.", "warning")
    if validation.is_worse_than_single and gain.gain >= -Z_95 * gain.standard_error:
        return Paragraph(f"Prefer the best single model: {validation.better_model} is significantly better.", "error")
    if validation.is_worse_than_single:
        return Paragraph(f"Prefer the best single model: the blend is worse by {difference}.", "error")
    if gain.gain < 0:
        text = f"The blend is worse than the best single model by {difference}."
        return Paragraph(f"{text} That is not statistically significant, so it is no reason to reject it.", "warning")
    text = f"The blend is better than the best single model by {difference}."
    if gain.gain < Z_95 * gain.standard_error:
        return Paragraph(f"{text} That is not statistically significant.", "warning")
    return Paragraph(text, "success")


def describe_outputs(summary: BlendSummary) -> list[Element]:
    """List the files written, and the means or class proportions of the output."""
    paragraphs: list[Element] = []
    if summary.output:
        paragraphs.append(Paragraph(f"Wrote {summary.output} ({summary.test_row_count:,} rows)."))
    if other_paths := [path for name, path in summary.output_paths.items() if name != "output"]:
        paragraphs.append(Paragraph(f"Wrote {format_list(other_paths)}."))
    if summary.output_statistics:
        paragraphs.append(Paragraph(_format_output_statistics(summary)))
    return paragraphs


def _format_output_statistics(summary: BlendSummary) -> str:
    statistics = summary.output_statistics
    if list(next(iter(statistics.values()))) == ["mean"]:
        means = (f"{values['mean']:,.6g} in the {source}" for source, values in statistics.items())
        return f"Mean: {', '.join(means)}."
    title, spec = ("Class proportions", ".1%") if TASK_TRAITS[summary.task].has_classes else ("Means", ",.5g")
    clauses = []
    for source, values in statistics.items():
        entries = (f"{name} {value:{spec}}" for name, value in values.items())
        clauses.append(f"{format_list(entries, 7)} in the {source}")
    return f"{title}: {'; '.join(clauses)}."
