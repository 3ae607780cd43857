"""For each field of a plan, the fit, `apply` and `predict` give the same values on any subset of the test rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax

import kblend
from tests.helpers import TEST_IDS
from tests.pools import OUTPUTS, get_submission_values, make_dataset, read_csv, save_table

OOF_IDS = np.arange(600) + 1
LEVELS = np.arange(0, 25, 4)
LEVEL_COLUMNS = [f"p{index}" for index in range(len(LEVELS))]


def build_wide_table(ids, values):
    return pd.DataFrame(values).add_prefix("p").assign(id=ids)


def build_repeated_table(ids, values):
    return pd.concat([build_wide_table(ids, values + shift) for shift in (-0.5, 0.5)])


def build_model_blocks(ids, values):
    return pd.concat(
        [build_wide_table(ids, 20 - values).assign(run="old"), build_wide_table(ids, values).assign(run="new")]
    )


def build_long_table(ids, values):
    return pd.DataFrame(values, columns=OUTPUTS["multitarget"]).assign(id=ids).melt("id", var_name="output")


def to_level_probabilities(values):
    return softmax(-((LEVELS - values[:, None]) ** 2) / 8, axis=1)


def keep_values(values):
    return values


@dataclass(frozen=True)
class Case:
    """How the model `bbb` is saved, and the plan entries that state it."""

    task: str
    entries: str
    encode: object = keep_values
    """From predictions to the saved values, which `predict` also takes."""
    build_table: object = build_wide_table
    decode: object = None
    """From the saved values to the predictions, if `encode` loses information."""
    suffix: str = "csv"


CASES = {
    "scale logits": Case("binary", 'scale = "logits"', logit),
    "scale logits with divisor": Case("binary", 'scale = "logits", divisor = 5', lambda values: 5 * logit(values)),
    "scale softmax": Case("multiclass", 'scale = "logits"', lambda values: np.log(values) + 3),
    "scale percent": Case("binary", 'scale = "scaled", divisor = 100', lambda values: 100 * values),
    "scale expm1": Case("regression", 'scale = "expm1"', np.log1p),
    "scale logit pair": Case(
        "binary",
        'scale = "logit pair", columns = ["p0", "p1"]',
        lambda values: np.column_stack([-logit(values) / 2, logit(values) / 2]),
    ),
    "divisor": Case("regression", "divisor = 5", lambda values: 5 * values),
    "offset": Case("regression", "offset = 1.5", lambda values: values - 1.5),
    "divisor and offset": Case("regression", "divisor = 0.5, offset = 12", lambda values: (values - 12) / 2),
    "columns": Case(
        "multiclass",
        'columns = ["p2", "p0", "p1"]',
        build_table=lambda ids, values: build_wide_table(ids, values[:, [1, 2, 0]]),
    ),
    "order": Case(
        "regression", 'order = "sorted ids"', build_table=lambda ids, values: values[np.argsort(ids)], suffix="npy"
    ),
    "repeats": Case("regression", "repeats = true", build_table=build_repeated_table),
    "transposed": Case(
        "regression",
        "transposed = true",
        build_table=lambda _, values: np.array([values - 0.5, values, values + 0.5]),
        suffix="npy",
    ),
    "where": Case("regression", 'where = "run=new"', build_table=build_model_blocks),
    "pivot": Case(
        "multitarget", 'id = "id", pivot = "output", long = ["height", "mass"]', build_table=build_long_table
    ),
    "levels": Case(
        "regression",
        f'scale = "expected value", levels = {LEVELS.tolist()}, columns = {LEVEL_COLUMNS}',
        to_level_probabilities,
        decode=lambda probabilities: probabilities @ LEVELS,
    ),
}


def write_split(directory, case, ids, predictions, rows):
    save_table(build_wide_table(ids[rows], predictions["aaa"][rows]), f"{directory}/aaa.csv")
    save_table(case.build_table(ids[rows], case.encode(predictions["bbb"][rows])), f"{directory}/bbb.{case.suffix}")


@pytest.mark.parametrize("name", CASES)
def test_fit_apply_and_predict_agree_on_row_subsets(name):
    case, seed = CASES[name], list(CASES).index(name)
    data, random = make_dataset(case.task, model_count=2, seed=seed), np.random.default_rng(seed)
    targets = OUTPUTS[case.task] if case.task == "multitarget" else ["y"]
    oof_rows, test_rows = random.permutation(600), random.permutation(250)
    save_table(pd.DataFrame(data.y, columns=targets).assign(id=OOF_IDS).iloc[oof_rows], "train.csv")
    write_split("oof", case, OOF_IDS, data.oof, oof_rows)
    write_split("sub", case, TEST_IDS, data.sub, test_rows)
    lines = [
        f'labels = "train.csv"\ntarget = {targets}\ntask = "{case.task}"',
        '[models.aaa]\noof = "oof/aaa.csv"\nsub = "sub/aaa.csv"\n[models.bbb]',
        *(f'{split} = {{ file = "{split}/bbb.{case.suffix}", {case.entries} }}' for split in ("oof", "sub")),
    ]
    Path("plan.toml").write_text("\n".join(lines))
    saved_values = case.encode(data.sub["bbb"])
    expected = (data.sub["aaa"] + (case.decode(saved_values) if case.decode else data.sub["bbb"])) / 2

    blend = kblend.avg(plan="plan.toml", folds=0, save="blend.json")
    assert get_submission_values(blend) == pytest.approx(expected[test_rows])
    predictor = kblend.load_recipe("blend.json")
    # Subsets of extreme or central rows have a range that suggests another scale than the fitted one.
    rows_by_value = np.argsort(data.sub["bbb"].reshape(250, -1)[:, 0])
    subsets = [
        test_rows[::-1],
        random.choice(250, 40, replace=False),
        rows_by_value[:8],
        rows_by_value[126:131],
        test_rows[:2],
        test_rows[:1],
    ]
    for index, rows in enumerate(subsets):
        write_split(f"new{index}", case, TEST_IDS, data.sub, rows)
        submission = kblend.apply("blend.json", sub=f"new{index}").submission
        assert sorted(submission["id"]) == sorted(TEST_IDS[rows])
        assert np.ravel(submission.set_index("id").loc[TEST_IDS[rows]]) == pytest.approx(np.ravel(expected[rows]))
        # An array does not say whether its columns have the order of the file or that of the plan.
        model_input = read_csv(f"new{index}/bbb.csv").drop(columns="id") if name == "columns" else saved_values[rows]
        predicted = predictor.predict({"aaa": data.sub["aaa"][rows], "bbb": model_input})
        assert np.ravel(predicted) == pytest.approx(np.ravel(expected[rows]))
