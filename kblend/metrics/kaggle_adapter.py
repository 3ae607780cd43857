"""Call a metric in Kaggle's published form: `score(solution, submission, row_id_column_name, ...)` on DataFrames."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.layout import Layout
from kblend.data.submission import SubmissionTemplate
from kblend.data.table import Column
from kblend.data.target import ROW_INDEX_COLUMN, Target
from kblend.metrics.metric import Scorer
from kblend.utils.arrays import Array, get_sample_indices
from kblend.utils.options import UserInput, to_list

if TYPE_CHECKING:
    import pandas as pd

MAX_TRIAL_ROWS = 20_000
WEIGHT_COLUMN = "sample_weight"
WEIGHT_COLUMN_PARAMETER = "weights_column_name"
"""The parameter with which Kaggle's published metrics name the solution's column of sample weights."""
COMMON_PREDICTION_COLUMNS = ("prediction", "score", "pred")


@dataclass(frozen=True, eq=False)
class KaggleMetricAdapter:
    """A `Scorer` that builds the solution and submission DataFrames, and passes them to `function`."""

    function: Callable[..., UserInput]
    pool: Dataset
    arguments: Mapping[str, object]
    levels: Array | None
    """The value of each class code if the adapter takes class codes, else None."""
    id_names: list[str]
    solution: "pd.DataFrame"
    """One row for each row of the pool."""
    layout: Layout

    def __call__(self, target: Target, y_pred: Array) -> float:
        assert self.pool.oof_rows
        row_indices, reference_indices = target.columns[ROW_INDEX_COLUMN], self.pool.oof_rows.reference_indices
        # A metric over time depends on the row order of the labels file.
        order = np.argsort(row_indices if reference_indices is None else reference_indices[row_indices], kind="stable")
        solution = self.solution.take(row_indices[order]).reset_index(drop=True)
        submission = self._build_submission(solution, y_pred[:, order])
        id_name, arguments = self.id_names[0], dict(self.arguments)
        parameter_names = list(inspect.signature(self.function).parameters)
        if long_format := self.layout.long_format:
            solution = long_format.to_long_frame(solution, id_name)
            submission = long_format.to_long_frame(submission, id_name)
            id_name = long_format.key
        elif target.weights is not None and "sample_weight" in parameter_names:
            arguments["sample_weight"] = target.weights[order]
        elif target.weights is not None and WEIGHT_COLUMN_PARAMETER in set(parameter_names) - set(arguments):
            solution[WEIGHT_COLUMN] = target.weights[order]
            arguments[WEIGHT_COLUMN_PARAMETER] = WEIGHT_COLUMN
        if len(parameter_names) > 2 and parameter_names[2] not in {*arguments, "sample_weight"}:
            return self.function(solution, submission, id_name, **arguments)
        return self.function(solution, submission, **arguments)

    def _build_submission(self, solution: "pd.DataFrame", y_pred: Array) -> "pd.DataFrame":
        import pandas as pd

        task = self.pool.task
        if self.levels is None:
            columns = self.layout.build_columns(task, y_pred.astype(float), None, [], 0)
        else:
            columns = self.layout.build_columns(task, np.zeros((len(task.outputs), 0)), y_pred, self.levels.tolist(), 0)
        decoded = SubmissionTemplate(self.layout, [], item_encoder=self.pool.item_encoder).decode_labels(columns)
        return pd.DataFrame(
            {name: solution[name] for name in self.id_names}
            | {name: Column(name, values).to_typed_array() for name, values in decoded.items()}
        )


def iter_kaggle_adapters(
    function: Callable[..., UserInput], pool: Dataset, arguments: Mapping[str, object], levels: Array | None
) -> Iterator[Scorer]:
    """Yield an adapter for each combination of solution and submission header that `function` may expect."""
    (oof, y_true), task = pool.require_labeled_oof(), pool.task
    default_layout = replace(pool.template.layout, label_column=None) if pool.template else Layout.from_task(task)
    if default_layout.expects_labels and levels is None and not task.has_list_predictions:
        return
    solution, id_names = _build_solution(pool)
    target_names = pool.plan.target or ()
    if target_names and all(name.isdigit() and name not in task.outputs for name in target_names):
        # The columns of an array have only their positions as names.
        task_names = (task.target,) if len(target_names) == 1 else task.outputs
        solution, target_names = solution.rename(columns=dict(zip(target_names, task_names))), task_names
    solutions = [(solution, target_names)]
    if task.is_multiclass and len(target_names) == 1 and len(default_layout.outputs) > 1 and levels is None:
        one_hot = {name: y_true[index].astype(int) for name, index in default_layout.outputs.items()}
        solutions.append((solution.drop(columns=list(target_names)).assign(**one_hot), tuple(one_hot)))

    trial_rows = np.arange(oof.row_count)[get_sample_indices(oof.row_count, MAX_TRIAL_ROWS)]
    trial_target = Target(y_true[:, trial_rows], columns={ROW_INDEX_COLUMN: trial_rows})
    y_pred = oof.take(oof.names[0], trial_rows)
    if levels is not None and task.is_classification:
        y_pred = task.predict_class_codes(y_pred)
    elif levels is not None:
        y_pred = np.abs(y_pred[..., None] - levels).argmin(axis=-1)
    argument_names = {str(item) for value in arguments.values() for item in to_list(value)}
    for frame, label_names in solutions:
        adapter = KaggleMetricAdapter(function, pool, arguments, levels, id_names, frame, default_layout)
        trial = _Trial(adapter, trial_target, y_pred)
        for layout in _iter_layouts(trial):
            yield _select_columns(
                replace(trial, adapter=replace(adapter, layout=layout)), {*id_names, *label_names, *argument_names}
            )


@dataclass(frozen=True, eq=False)
class _Trial:
    """Calls an adapter on fixed predictions, to find the columns that its function reads."""

    adapter: KaggleMetricAdapter
    target: Target
    y_pred: Array

    def run(self, names: Collection[str], renamed: Collection[str] = ()) -> float | Exception:
        """Return the score or the error, given the solution's columns `names`, with other names for `renamed`."""
        solution = self.get_adapter(names).solution
        solution = solution.rename(columns={name: f"column {index}" for index, name in enumerate(renamed)})
        try:
            return float(np.nan_to_num(replace(self.adapter, solution=solution)(self.target, self.y_pred)))
        except Exception as error:
            return error

    def get_adapter(self, names: Collection[str]) -> KaggleMetricAdapter:
        solution = self.adapter.solution
        return replace(self.adapter, solution=solution[[name for name in solution.columns if name in names]])


def _iter_layouts(trial: _Trial) -> Iterator[Layout]:
    """Yield the output's layout and, for one output, other names: one that an error requests, or a common one."""
    layout = trial.adapter.layout
    yield layout
    if len(layout.outputs) > 1:
        return
    error = trial.run(trial.adapter.solution.columns)
    missing_name = error.args[0] if isinstance(error, KeyError) and error.args else getattr(error, "name", None)
    for name in dict.fromkeys((missing_name, *COMMON_PREDICTION_COLUMNS)):
        if isinstance(name, str) and name not in {*layout.outputs, *trial.adapter.id_names}:
            yield replace(layout, outputs={name: 0})


def _build_solution(pool: Dataset) -> tuple["pd.DataFrame", list[str]]:
    """Return the ids and all columns of the label tables, in the pool's row order, and the id columns' names."""
    import pandas as pd

    rows = pool.oof_rows
    assert rows
    ids = {column.name or "id": column.take(rows.reference_indices).to_typed_array() for column in rows.ids}
    ids = ids or {"id": np.arange(pool.rows)}
    label_files = {file for source in (pool.plan.labels, pool.plan.train) if source for file in source.files}
    column_names = [
        column.name
        for source in rows.sources
        if source.label in label_files or source is rows.sources[0]
        for column in source.table.columns
    ]
    columns = {
        name: _to_array(column) for name in column_names if name not in ids and (column := rows.find_column(name))
    }
    return pd.DataFrame(ids | columns), list(ids)


def _to_array(column: Column) -> Array:
    if column.is_text and column.is_fractional and column.numbers is not None:
        return column.numbers
    return column.to_typed_array()


def _select_columns(trial: _Trial, required_names: set[str]) -> KaggleMetricAdapter:
    """Return the adapter with only those further columns of the solution that the function reads by name.

    Others make it slower, and it may treat them as targets.
    """
    all_names, names = list(trial.adapter.solution.columns), set(required_names)
    if names.issuperset(all_names):
        return trial.adapter
    while isinstance(score := trial.run(names), Exception):
        requested_names = {name for name in all_names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", str(score))}
        if requested_names <= names:
            return trial.adapter
        names |= requested_names

    def reads_by_name(candidates: list[str]) -> bool:
        """Return whether adding these columns changes the score, unless they have other names."""
        changed_score = trial.run({*names, *candidates})
        if isinstance(changed_score, Exception) or changed_score == score:
            return False
        return changed_score != trial.run({*names, *candidates}, renamed=candidates)

    # A function may also read a column only if it exists.
    other_names = [name for name in all_names if name not in names]
    if trial.run(all_names) == score:
        return trial.get_adapter(names)
    optional_names = [name for name in other_names if reads_by_name([name])]
    if not optional_names and reads_by_name(other_names):
        return trial.adapter
    return trial.get_adapter({*names, *optional_names})
