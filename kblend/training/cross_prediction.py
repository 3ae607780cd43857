"""`cross_predict`: a model's OOF and test predictions, from any scikit-learn estimator."""

from dataclasses import dataclass, field
from itertools import chain, count
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd

from kblend import metrics
from kblend.data.options import MetricChoice
from kblend.data.plan import SPLITS
from kblend.data.table import Column
from kblend.data.target import Target
from kblend.data.task import Task
from kblend.io.table_writer import serialize_table
from kblend.io.write import TABLE_FORMATS, require_writable, write_files
from kblend.loading import build_task, encode_target, to_column
from kblend.model_selection.estimators import as_features, fit_estimator, select_rows
from kblend.model_selection.splitters import Splitter, assign_folds_from_cv, is_cv, require_multiple_folds
from kblend.utils.arrays import Array
from kblend.utils.console import track_progress
from kblend.utils.errors import DataError, UsageError
from kblend.utils.options import UserInput
from kblend.utils.parsers import parse_path

MIN_TRAIN_SCORE_ROWS = 2000
"""The training score uses a sample as large as the validation fold, and of at least this many rows."""


@dataclass(frozen=True)
class CrossPrediction:
    """The result of `cross_predict`.

    Attributes
    ----------
    name : str
        The model's name, which is also the stem of its files.
    metric : str
        The name of the metric of the scores.
    train_score : float
        The mean over the folds of the score on a sample of the training rows.
    cv_score : float
        The mean over the folds of the score on the validation rows.
    gap : float
        How much better `train_score` is than `cv_score`. A large positive value indicates overfitting.
    oof : pandas.DataFrame
        One row per row of `X`: the id, `fold`, the targets, and `pred` or one `pred_NAME` column per output. With
        `time`, the predictions for the earliest fold are NaN.
    sub : pandas.DataFrame or None
        One row per row of `X_test`: the id and one column per output. None without `X_test`.
    paths : tuple of pathlib.Path
        The files written, OOF first. Empty without `folder`.
    """

    name: str
    metric: str
    train_score: float
    cv_score: float
    gap: float
    oof: pd.DataFrame = field(repr=False)
    sub: pd.DataFrame | None = field(repr=False)
    paths: tuple[Path, ...] = ()


def cross_predict(
    estimator: UserInput,
    X: UserInput,
    y: UserInput,
    X_test: UserInput = None,
    *,
    name: str | None = None,
    folder: str | Path | None = None,
    folds: UserInput = 5,
    group: UserInput = None,
    time: UserInput = None,
    ids: UserInput = None,
    test_ids: UserInput = None,
    metric: MetricChoice | None = None,
    seed: int = 0,
) -> CrossPrediction:
    """Cross-validate `estimator`, and return its out-of-fold (OOF) and test predictions.

    A column of `X` that `folds`, `group`, `time` or `ids` names is not used as a feature.

    Parameters
    ----------
    estimator : scikit-learn estimator
        A classifier, regressor or pipeline. It is cloned for each fold.
    X : DataFrame, array, sparse matrix or tensor of shape (rows, features)
        The training features.
    y : array-like of shape (rows,) or (rows, targets)
        The target, without missing values.
    X_test : same type as `X`, optional
        The test features. Their predictions are the mean over the folds' estimators or, with `time`, those of one
        more fit on all rows.
    name : str, optional
        The model's name. Default: the class name of the estimator, or of a pipeline's last step, with a number if
        `folder` has another model of that name.
    folder : str or pathlib.Path, optional
        The output directory, in which `oof/NAME.csv` and `sub/NAME.csv` are written. Default: no files are written.
    folds : int, splitter, list of index pairs, str or array-like, default 5
        The number of folds (stratified for classification), a scikit-learn splitter, `(train, validation)` index
        pairs, or each row's fold as a column name or an array.
    group : str or array-like, optional
        Each row's group, as a column name or an array. Generated folds never split a group.
    time : str or array-like, optional
        Each row's time, as a column name or an array. Each fold is predicted from earlier folds only. It cannot be
        combined with `group`.
    ids : str or array-like, optional
        The ids of the rows of `X`. Default: its index if that is unique, otherwise the row numbers.
    test_ids : str or array-like, optional
        The ids of the rows of `X_test`. Default: the column that `ids` names, otherwise as for `ids`.
    metric : str or callable, optional
        The metric of the reported scores. Default: the task's default metric.
    seed : int, default 0
        The seed of the folds, and of every `random_state` of the estimator that is None.

    Returns
    -------
    CrossPrediction
        The predictions `oof` and `sub`, the scores `train_score`, `cv_score` and `gap`, and the `paths` written.

    Raises
    ------
    UsageError
        If arguments conflict, or a named column is not in `X`.
    DataError
        If an array's length differs from the row count of `X`, or `y` has missing values.
    """
    from sklearn.base import is_classifier

    if group is not None and time is not None:
        raise UsageError(
            "group= and time= cannot be combined, because a group may span the training and validation periods."
            " Pass only one.",
            kind="option_conflict",
        )
    X, X_test, y = as_features(X), as_features(X_test), as_features(y)
    _validate_length(y, X, "y")
    has_default_name = not name
    name = name or type(estimator[-1] if hasattr(estimator, "steps") else estimator).__name__
    target_columns = _build_target_columns(y)
    task = build_task(target_columns, is_classifier(estimator))
    y_true = encode_target(target_columns, task)
    if np.isnan(y_true).any():
        row_number = np.isnan(y_true).any(axis=0).argmax() + 1
        raise DataError(
            f"y is missing in row {row_number:,}. Drop the rows that have no target.", kind="missing_values"
        )
    scorer = metrics.resolve_metric(metric or task.default_metric, task, y_true)

    groups = None if group is None else _resolve_column(X, group, "group").encode_categories()[0]
    times = None if time is None else _resolve_column(X, time, "time").parse_times()
    splitter = Splitter(seed, task.compute_strata(y_true), groups, times)
    row_folds = _assign_folds(folds, X, y_true, task, splitter)
    require_multiple_folds(row_folds)

    id_column = _resolve_ids(X, ids, "ids")
    if test_ids is None and isinstance(ids, str):
        test_ids = ids
    test_id_column = None if X_test is None else _resolve_ids(X_test, test_ids, "test_ids")
    if metadata_columns := [argument for argument in (ids, folds, group, time) if isinstance(argument, str)]:
        X = X.drop(columns=metadata_columns, errors="ignore")
        X_test = None if X_test is None else X_test.drop(columns=metadata_columns, errors="ignore")

    out_of_fold = np.full(y_true.shape, np.nan)
    test_predictions, fold_scores = [], []
    fold_numbers = np.unique(row_folds).tolist()
    for fold in track_progress(fold_numbers, f"Training {name}"):
        train = np.flatnonzero(np.isin(row_folds, splitter.get_training_folds(fold, fold_numbers)))
        if not len(train):  # The earliest fold in time.
            continue
        validation = np.flatnonzero(row_folds == fold)
        fitted = fit_estimator(estimator, select_rows(X, train), y_true[:, train], task, seed=seed)
        out_of_fold[:, validation] = fitted.predict(select_rows(X, validation))
        sample = np.random.default_rng(seed).permutation(train)[: max(len(validation), MIN_TRAIN_SCORE_ROWS)]
        sample_score = scorer.score_predictions(Target(y_true[:, sample]), fitted.predict(select_rows(X, sample)))
        validation_score = scorer.score_predictions(Target(y_true[:, validation]), out_of_fold[:, validation])
        fold_scores.append((sample_score, validation_score))
        if X_test is not None and time is None:
            test_predictions.append(fitted.predict(X_test))
    if X_test is not None and time is not None:
        test_predictions.append(fit_estimator(estimator, X, y_true, task, seed=seed).predict(X_test))

    oof_names = [f"pred_{output}" for output in task.outputs] if len(task.outputs) > 1 else ["pred"]
    tables = {"oof": [id_column, Column("fold", row_folds), *target_columns, *map(Column, oof_names, out_of_fold)]}
    if test_id_column is not None:
        tables["sub"] = [test_id_column, *map(Column, task.outputs, np.mean(test_predictions, axis=0))]
    paths: tuple[Path, ...] = ()
    if folder is not None:
        paths = _write_tables(tables, parse_path(folder, "folder"), name, has_default_name)
        name = paths[0].stem
    frames = {split: _build_frame(columns) for split, columns in tables.items()}
    train_score, cv_score = np.nanmean(fold_scores, axis=0).tolist()
    gap = scorer.sign * (cv_score - train_score)
    return CrossPrediction(name, scorer.name, train_score, cv_score, gap, frames["oof"], frames.get("sub"), paths)


def _validate_length(values: UserInput, features: UserInput, parameter: str) -> None:
    if len(values) != features.shape[0]:
        raise DataError(
            f"{parameter} has {len(values):,} values, but the features have {features.shape[0]:,} rows."
            " Pass one value per row.",
            kind="shape",
        )


def _build_target_columns(y: UserInput) -> list[Column]:
    """Return the columns of `y`. One without a string name is called `target`, or `target_N` if `y` is 2-D."""

    def get_target_name(key: object) -> str:
        if isinstance(key, str):
            return key
        return "target" if np.ndim(y) == 1 else f"target_{key}"

    frame = pd.DataFrame(y).rename(columns=get_target_name)
    return [to_column(frame[name], str(name)) for name in frame]


def _assign_folds(folds: UserInput, features: UserInput, y_true: Array, task: Task, splitter: Splitter) -> Array:
    """Return each row's fold number, for any form of the argument `folds`."""
    if isinstance(folds, Integral):
        if int(folds) < 2:
            raise UsageError(f"folds= must be at least 2, got {folds}.", kind="invalid_folds")
        # The earliest period is used only for training, so it needs an additional fold.
        fold_count = int(folds) if splitter.times is None else int(folds) + 1
        return splitter.assign_folds(np.arange(features.shape[0]), fold_count)
    if is_cv(folds):
        return assign_folds_from_cv(folds, task, y_true, splitter.groups)
    return _resolve_column(features, folds, "folds").encode_categories()[0]


def _resolve_column(features: UserInput, argument: UserInput, parameter: str, array_name: str = "") -> Column:
    """Return the column of `features` that `argument` names, or the array `argument` as a column `array_name`."""
    if not isinstance(argument, str):
        _validate_length(argument, features, parameter)
        return to_column(argument, array_name)
    if argument not in getattr(features, "columns", ()):
        raise UsageError(
            f"{parameter}={argument!r} is not a column of the features. Pass a column name or an array.", kind="columns"
        )
    return to_column(features[argument], argument)


def _resolve_ids(features: UserInput, ids: UserInput, parameter: str) -> Column:
    """Return `ids` as a column. The default is the index of `features` if that is unique, otherwise the row numbers."""
    if ids is None:
        index = getattr(features, "index", None)
        ids = index if index is not None and index.is_unique and index.nlevels == 1 else np.arange(features.shape[0])
    return _resolve_column(features, ids, parameter, array_name=str(getattr(ids, "name", None) or "id"))


def _write_tables(
    tables: dict[str, list[Column]], output_directory: Path, name: str, has_default_name: bool
) -> tuple[Path, ...]:
    """Write each split's columns to `output_directory/SPLIT/NAME.csv`, and return the paths.

    A default name is numbered until it replaces no other model's files.
    """
    contents = {split: serialize_table(Path(f"{name}.csv"), columns) for split, columns in tables.items()}

    def is_available(candidate: str) -> bool:
        paths = {split: output_directory / split / f"{candidate}.csv" for split in SPLITS}
        return all(not path.exists() or path.read_bytes() == contents.get(split) for split, path in paths.items())

    if has_default_name:
        name = next(filter(is_available, chain([name], (f"{name}_{number}" for number in count(2)))))
    files = {output_directory / split / f"{name}.csv": content for split, content in contents.items()}
    for path in files:
        require_writable(path, formats=TABLE_FORMATS)
    write_files(files)
    return tuple(files)


def _build_frame(columns: list[Column]) -> pd.DataFrame:
    return pd.DataFrame({column.name: column.to_typed_array() for column in columns})
