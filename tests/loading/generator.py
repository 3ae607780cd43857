"""Seeded projects with known predictions, saved in the layouts and formats that competitors use.

The order of the random draws defines what each seed generates. The regression seeds depend on it.
"""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

import kblend
from tests.pools import TASKS, save_table

MODEL_NAMES = ["lgbm", "xgb", "catboost", "mlp_v2", "exp012", "knn", "alice", "tabnet", "rf_deep"]
RESERVED_WORDS = [
    "test",
    "sample",
    "target",
    "error",
    "weights",
    "fold",
    "id",
    "baseline",
    "meta",
    "label",
    "features",
    "train",
    "loss",
    "results",
    "true",
    "max",
]
FIRST_RESERVED_WORD_SEED = 1_000_000
"""From this seed on, the names of models and features contain words that the loader also reads as name signals."""
MULTICLASS_LABELS = [
    ["cat", "dog", "fox"],
    ["high", "low", "medium", "zero"],
    [0, 1, 2],
    [1, 2, 3, 4, 5],
    ["A", "B", "C"],
]
BINARY_LABELS = [[0, 1], [0, 1], [False, True], ["No", "Yes"], ["absent", "present"], ["stay", "leave"]]
PATH_PATTERNS = [
    ("oof/{}", "sub/{}"),
    ("oof/oof_{}", "submissions/submission_{}"),
    ("out/oof_{}", "out/sub_{}"),
    ("out/{}_oof", "out/{}_test_preds"),
    ("out/{}_oof_train", "out/{}_oof_test"),
    ("out/oof_{}_cv0.8123", "out/pred_{}_lb0.8099"),
    ("out/{}/oof", "out/{}/submission"),
    ("out/{}/valid_predictions", "out/{}/test_predictions"),
    ("out/{}_val", "out/{}_test"),
]
ID_BUILDERS = [
    lambda rows: {"id": rows},
    lambda rows: {"PassengerId": rows + 1},
    lambda rows: {"customer": rows * 37 % 100_003 + 5000},
    lambda rows: {"image_name": [f"ISIC_{row * 7919 % 100_003:07d}" for row in rows]},
    lambda rows: {"ID": [f"{row:06d}" for row in rows]},
    lambda rows: {"date": (pd.Timestamp("2001-01-01") + pd.to_timedelta(rows, "D")).strftime("%Y-%m-%d")},
    lambda rows: {"store": rows % 11, "week": rows // 11},
]
EXTRA_COLUMNS = ("fold", "features", "residual", "decision", "index", "class pair")
FOLD_COUNT = 5
READ, ASKED, ASKED_WITH_CORRECT_DEFAULT = "read", "asked", "asked, first choice correct"


@dataclass
class FileFormatSettings:
    suffix: str
    has_ids: bool
    target_pattern: str | None
    prediction_pattern: str
    row_order: str
    extra_columns: set
    scale: str
    has_fold_files: bool


@dataclass
class Project:
    """The values that the generated files contain."""

    task: str
    y_true: np.ndarray
    oof: dict
    sub: dict
    is_filled: np.ndarray
    test_ids: pd.DataFrame
    options: dict = field(default_factory=dict)
    plan_lines: list = field(default_factory=list)
    """A complete plan that reads the files correctly."""
    description: str = ""


def _choose_option(random, options):
    return options[random.integers(len(options))]


def _generate_predictions(random, task, row_count, total_row_count, output_count):
    """Return the target, the predictions by model and the latent signal, for the OOF rows and then the test rows."""
    intercept = -3.0 if row_count > 1000 and random.random() < 0.3 else 0.0
    signal = 1.5 * random.normal(size=(total_row_count, output_count))
    signal[:, 0] += intercept
    signal[row_count:] += _choose_option(random, [0, 0, 0.4, -0.7])
    mean, std = _choose_option(random, [(12, 1), (0, 1), (180_000, 20_000), (0.5, 0.05)])
    inverse_links = {"binary": expit, "multilabel": expit, "multiclass": lambda margins: softmax(margins, axis=1)}
    inverse_link = inverse_links.get(task, lambda margins: mean + std * margins)
    if task == "multiclass":
        y_true = np.eye(output_count)[(signal + random.gumbel(size=signal.shape)).argmax(axis=1)]
        y_true[row_count - output_count : row_count] = np.eye(output_count)
    elif task in ("binary", "multilabel"):
        y_true = 1.0 * (random.random(signal.shape) < expit(signal))
    else:
        y_true = inverse_link(signal + random.normal(size=signal.shape))
        y_true = y_true.round() if std > 1 else y_true
    models = {}
    for index, name in enumerate(random.permutation(MODEL_NAMES)[: random.integers(1, 6)].tolist()):
        kind = _choose_option(random, ["strong", "strong", "weak", "tree"]) if index else "strong"
        margins = signal + random.normal(0, 2.0 if kind == "weak" else 0.7, signal.shape)
        models[name] = inverse_link(margins * (0.35 if kind == "weak" else 1))
        if kind == "tree" and task == "binary":
            models[name] = models[name].round(1)
    return y_true, models, signal


def _generate_settings(random, task, has_ids):
    suffix = _choose_option(random, [".csv", ".csv", ".csv", ".tsv", ".csv.gz", ".parquet", ".feather", ".npy"])
    has_ids = has_ids and suffix != ".npy"
    target_patterns = [None, None, "{}", "{}", "y_true", "actual", "target", "label"]
    return FileFormatSettings(
        suffix,
        has_ids,
        None if suffix == ".npy" else _choose_option(random, target_patterns),
        _choose_option(random, ["pred", "oof", "prediction", "oof_pred", "{model}", "{model}_prob", "{}"]),
        _choose_option(random, ["as is", "by fold", "shuffled"]) if has_ids else "as is",
        {column for column in EXTRA_COLUMNS if random.random() < 0.25},
        _choose_option(random, ["as is"] * 5 + ["logits", "percent"]) if task == "binary" else "as is",
        has_ids and random.random() < 0.12,
    )


def _generate_aliases(seed, names):
    """Return the name under which each of `names` is saved. It has its own generator, so no other draw changes."""
    if seed < FIRST_RESERVED_WORD_SEED:
        return {name: name for name in names}
    random = np.random.default_rng([seed, len(names)])
    patterns = ["{word}_{name}", "{name}_{word}", "{name}"]
    return {
        name: _choose_option(random, patterns).format(word=_choose_option(random, RESERVED_WORDS), name=name)
        for name in names
    }


def generate_project(seed):
    """Write a project to the working directory, and return its expected values."""
    random = np.random.default_rng(seed)
    task = _choose_option(random, [*TASKS, "binary", "regression"])
    row_count = _choose_option(random, [150, 600, 600, 2600])
    total_row_count = row_count + _choose_option(random, [40, 310, 310, row_count, 2200])
    classes = _choose_option(random, {"multiclass": MULTICLASS_LABELS, "binary": BINARY_LABELS}.get(task, [[0, 1]]))
    target = _choose_option(random, ["target", "Survived", "price", "y", "outcome"])
    targets = ["red", "round", "ripe"] if task in ("multilabel", "multitarget") else [target]
    outputs = list(map(str, classes)) if task == "multiclass" else targets
    y_true, models, signal = _generate_predictions(random, task, row_count, total_row_count, len(outputs))
    aliases = _generate_aliases(seed, [*models, "age", "income", "town"])
    if task == "multiclass":
        labels = pd.DataFrame(np.array(classes)[y_true.argmax(axis=1)], columns=targets)
    elif task in ("binary", "multilabel"):
        labels = pd.DataFrame(np.array(classes)[y_true.astype(int)], columns=targets)
    else:
        labels = pd.DataFrame(y_true, columns=targets)
    ids = pd.DataFrame(_choose_option(random, ID_BUILDERS)(np.arange(total_row_count)))
    features = pd.DataFrame(
        {
            "age": random.integers(18, 80, total_row_count),
            "income": 40 + 9 * signal[:, 0] + random.normal(0, 30, total_row_count),
            "town": random.choice(["Leeds", "York"], total_row_count),
        }
    ).rename(columns=aliases)
    folds = random.permutation(total_row_count) % FOLD_COUNT
    is_filled = np.arange(row_count) >= (row_count // 3 if random.random() < 0.12 else 0)
    fill_value = _choose_option(random, [np.nan, 0.0])
    project = Project(
        task,
        y_true[:row_count],
        {name: values[:row_count] for name, values in models.items()},
        {name: values[row_count:] for name, values in models.items()},
        is_filled,
        ids[row_count:],
    )
    has_ids = random.random() < 0.85
    majority_settings, minority_settings = (_generate_settings(random, task, has_ids) for _ in range(2))
    path_patterns = _choose_option(random, PATH_PATTERNS)
    is_wide = len(outputs) == 1 and len(models) > 1 and random.random() < 0.15 and majority_settings.suffix != ".npy"
    settings_by_model = {
        name: minority_settings if index == 2 and not is_wide else majority_settings
        for index, name in enumerate(models)
    }
    model_entries = {name: [f"[models.{name}]"] for name in models}

    def build_prediction_frame(name, settings, split):
        values, alias = models[name].copy(), aliases[name]
        values = {"logits": logit(np.clip(values, 1e-9, 1 - 1e-9)), "percent": 100 * values}.get(settings.scale, values)
        if split == "oof":
            values[:row_count][~is_filled] = fill_value
        if is_wide:
            prefix = "oof" if split == "oof" else "pred"
            return pd.DataFrame(
                values, columns=[alias if "model" in settings.prediction_pattern else f"{prefix}_{alias}"]
            )
        if len(outputs) > 1:
            is_unprefixed = split == "sub" or (
                settings.prediction_pattern == "{}" and (task == "multiclass" or settings.target_pattern is None)
            )
            return pd.DataFrame(values, columns=outputs if is_unprefixed else [f"pred_{output}" for output in outputs])
        column_name = target if split == "sub" else settings.prediction_pattern.format(target, model=alias)
        if split == "oof" and settings.target_pattern and column_name == settings.target_pattern.format(target):
            column_name = "pred"
        return pd.DataFrame(values, columns=[column_name])

    def write_models(names, split, stem):
        settings, first_values = settings_by_model[names[0]], models[names[0]][:, 0]
        extra_columns = settings.extra_columns
        frame = pd.concat([build_prediction_frame(name, settings, split) for name in names], axis=1)
        column_names = list(frame.columns)
        if split == "oof" and settings.suffix != ".npy":
            has_probabilities = task == "binary" and settings.scale == "as is" and is_filled.all()
            if "class pair" in extra_columns and has_probabilities and not is_wide:
                negative, positive = ("prob_stay", "prob_leave") if classes[1] == "leave" else ("prob_0", "prob_1")
                frame, column_names = pd.DataFrame({negative: 1 - first_values, positive: first_values}), [positive]
            if settings.target_pattern:
                frame = labels.rename(columns={target: settings.target_pattern.format(target)}).join(frame)
                if "residual" in extra_columns and task == "regression":
                    frame["residual"] = y_true[:, 0] - first_values
            if "decision" in extra_columns and task == "binary":
                frame["pred_label"] = 1 * (first_values > 0.5)
            if "features" in extra_columns:
                frame = features.join(frame)
            if "fold" in extra_columns:
                other_folds = (folds + np.arange(total_row_count)) % FOLD_COUNT
                frame["fold"] = folds if settings is majority_settings else other_folds
        frame = ids.join(frame) if settings.has_ids else frame
        frame = frame[:row_count] if split == "oof" else frame[row_count:]
        if settings.row_order == "by fold" and split == "oof":
            frame = frame.iloc[np.argsort(folds[frame.index], kind="stable")]
        elif settings.row_order != "as is":
            frame = frame.iloc[random.permutation(len(frame))]
        if "index" in extra_columns and settings.suffix == ".csv":
            frame = frame.reset_index(drop=True).reset_index(names="Unnamed: 0").set_axis(frame.index)
        frames = {stem + settings.suffix: frame}
        if settings.has_fold_files and not is_wide:
            frames = {
                f"{stem}_fold{fold}{settings.suffix}": frame[folds[frame.index] == fold] if split == "oof" else frame
                for fold in range(FOLD_COUNT)
            }
        for path, part in frames.items():
            save_table(part, path)
        for name, columns in zip(names, np.split(np.array(column_names, str), len(names))):
            columns = list(map(str, range(len(columns)))) if settings.suffix == ".npy" else columns.tolist()
            zeros = ', zeros = "unfilled"' if split == "oof" and not is_filled.all() and models[name].all() else ""
            order = ', order = "position"' if split == "sub" and not settings.has_ids else ""
            entry = f"{split} = {{ file = {json.dumps(list(frames))}, columns = {json.dumps(columns)}{zeros}{order} }}"
            model_entries[name].append(entry)

    for names in [list(models)] if is_wide else [[name] for name in models]:
        for split, pattern in zip(("oof", "sub"), path_patterns):
            write_models(names, split, pattern.format("all" if is_wide else aliases[names[0]]))
    oof_directory, sub_directory = (pattern.partition("/")[0] for pattern in path_patterns)
    project.options = {"oof": oof_directory, "sub": sub_directory}
    train_path = _choose_option(
        random, ["train.csv", "data/train.csv", "input/contest/train.csv", "raw/labels.parquet"]
    )
    has_train = not all(settings.target_pattern for settings in settings_by_model.values()) or random.random() < 0.5
    train_path = train_path if has_train else "hidden/answers.csv"
    save_table(ids.join(features).join(labels)[:row_count], train_path)
    project.options |= {"labels": train_path} if "labels" in train_path else {}
    if "train" in train_path and random.random() < 0.5:
        save_table(ids.join(features)[row_count:], train_path.replace("train", "test"))
    sample = ids[row_count:].assign(**dict.fromkeys(outputs, y_true[:row_count, 0].mean()))
    if random.random() < 0.5:
        sample_path = _choose_option(random, [f"{sub_directory}/sample_submission.csv", "sample_submission.csv"])
        save_table(sample, sample_path)
        project.options |= {"sample": sample_path} if random.random() < 0.5 else {}
    if random.random() < 0.4:
        scores_stem = _choose_option(random, ["leaderboard", "cv_results", "log"])
        save_table(pd.DataFrame({"model": list(models), "cv": 0.81}), f"{oof_directory}/{scores_stem}.csv")
        importances = pd.DataFrame({"feature": list(features), "gain": [0.2, 0.5, 0.3]})
        save_table(importances, f"{oof_directory}/feature_importance.csv")
        Path(sub_directory, "params.json").write_text("{}")
    save_table(sample, "hidden/form.csv")
    project.plan_lines = [
        'sample = "hidden/form.csv"',
        f"id = {json.dumps(list(ids))}",
        f'labels = "{train_path}"',
        f"target = {json.dumps(targets)}",
        *(line for lines in model_entries.values() for line in lines),
    ]
    project.description = (
        f"{task}, {row_count} rows, classes {classes}, wide {is_wide}, unfilled {not is_filled.all()} {fill_value},"
        f" {train_path}, {list(ids)}, {path_patterns}, {list(aliases.values())}"
        f"\n{majority_settings}\n{minority_settings}"
    )
    return project


def find_mismatch(pool, project, excluded_names=()):
    """Return how `pool` differs from the project's values; None if it does not."""
    matches = {
        expected_name: [name for name in pool.models if expected_name in name]
        for expected_name in project.oof
        if expected_name not in excluded_names
    }
    if len(pool.models) != len(matches) or any(len(names) != 1 for names in matches.values()):
        return f"the models are {pool.models}"
    if pool.task.kind != project.task or pool.y_true is None:
        return f"the task is {pool.task.kind}"
    splits = {"oof": (pool.oof, project.oof, project.is_filled), "sub": (pool.test, project.sub, slice(None))}
    for split, (predictions, expected_predictions, rows) in splits.items():
        actual = np.concatenate([predictions.take(names[0]) for names in matches.values()])
        expected = np.concatenate([expected_predictions[name][rows].T for name in matches])
        if split == "oof":
            actual, expected = np.concatenate([actual, pool.y_true]), np.concatenate([expected, project.y_true[rows].T])
        order, expected_order = np.argsort(actual[0]), np.argsort(expected[0])
        if actual.shape != expected.shape:
            return f"the {split} values have the shape {actual.shape}, not {expected.shape}"
        if not np.allclose(actual[:, order], expected[:, expected_order], rtol=1e-5, atol=2e-6):
            return f"the {split} values differ"
    for column in pool.template.passthrough_columns:
        if column.name not in project.test_ids:
            return f"the output has the extra column {column.name!r}"
        expected_ids = project.test_ids[column.name].astype(str).to_numpy()[expected_order]
        if list(np.array(column.text.to_pylist())[order]) != list(expected_ids):
            return f"the output's column {column.name!r} differs"
    return None


def _is_answerable(error):
    return error.kind in ("ambiguous", "unfilled")


def run_seed(seed, is_thorough=True):
    """Generate and load a project, and return `READ`, `ASKED` or `ASKED_WITH_CORRECT_DEFAULT`.

    A wrong result, a wrong suggestion or an error that is no question raises. If `is_thorough`, a project that is read
    correctly is also audited, and loaded from plans, with `force`, without one model, and with one model renamed.
    """
    project = generate_project(seed)

    def assert_loads(variant, options, excluded_names=()):
        mismatch = find_mismatch(kblend.load(**options), project, excluded_names)
        assert mismatch is None, f"seed {seed}, {variant}: {mismatch}\n{project.description}"

    Path("reference.toml").write_text("\n".join(project.plan_lines))
    try:
        assert_loads("default", project.options)
    except kblend.DataError as error:
        assert _is_answerable(error), f"seed {seed} raises {error.kind}: {error}\n{project.description}"
        assert_loads("reference plan", {"plan": "reference.toml"})
        questions = kblend.plan(**project.options, output="plan.toml").questions
        if questions and all(question.suggestion for question in questions):
            assert_loads(f"suggestions for {questions[0].text!r}", project.options | {"yes": True})
        try:
            accept_first_choices("plan.toml")
            return ASKED if find_mismatch(kblend.load(plan="plan.toml"), project) else ASKED_WITH_CORRECT_DEFAULT
        except (kblend.KblendError, FileNotFoundError):
            return ASKED
    if not is_thorough:
        return READ
    assert_loads("reference plan", {"plan": "reference.toml"})
    kblend.avg(**project.options, folds=0)  # The audit raises for an invalid pool.
    kblend.plan(**project.options, output="plans/plan.toml")
    assert_loads("written plan", {"plan": "plans/plan.toml"})
    assert_loads("force", project.options | {"force": True})
    last_name = list(project.oof)[-1]
    if len(project.oof) > 1:
        try:
            assert_loads("exclude", project.options | {"exclude": f"*{last_name}*"}, [last_name])
        except kblend.DataError as error:
            # The excluded model may have had the only evidence for a decision.
            assert _is_answerable(error), f"seed {seed}, exclude: {error}\n{project.description}"
    if paths := sorted(Path().rglob(f"*{last_name}*"), reverse=True):
        for path in paths:
            shutil.move(path, path.with_name(path.name.replace(last_name, f"a_{last_name}")))
        assert_loads("renamed", project.options)
    return READ


def accept_first_choices(plan_path):
    """Delete the plan's `unanswered` line, as a user does after checking its questions."""
    path = Path(plan_path)
    path.write_text(re.sub(r"(?m)^unanswered = true.*\n", "", path.read_text()))
