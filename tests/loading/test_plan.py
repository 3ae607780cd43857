import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import kblend
from tests.helpers import assert_raises_kind, compute_expected_blend
from tests.pools import get_submission_values, make_dataset, read_csv, save_table


@pytest.fixture
def planned_dataset(cli):
    data = make_dataset().write_files(oof="oof/{}_0.8123.csv", sub="sub/{}_0.8123.csv")
    cli("plan --oof oof --sub sub -o plan.toml")
    return data


def edit_plan(old, new):
    text = Path("plan.toml").read_text()
    assert old in text
    Path("plan.toml").write_text(text.replace(old, new, 1))


def test_table_gives_each_column_a_role_and_a_reason(cli):
    make_dataset().write_files()
    roles = {(role["file"], role["column"]): role for role in cli("plan --oof oof --sub sub --json")["roles"]}
    assert [roles["oof/aaa.csv", name]["role"] for name in ("id", "pred_y", "y")] == ["id", "OOF of aaa", "truth"]
    assert all(role["reason"] for role in roles.values())


def test_plan_gives_the_same_blend_as_the_directories(planned_dataset):
    assert get_submission_values(kblend.stack(plan="plan.toml", folds=0)) == pytest.approx(
        compute_expected_blend(planned_dataset), abs=1e-6
    )


def test_pattern_matches_added_models_and_tolerates_removed_ones(planned_dataset):
    for split in ("oof", "sub"):
        shutil.move(f"{split}/aaa_0.8123.csv", f"{split}/tonight.csv")
    assert sorted(kblend.load(plan="plan.toml").models) == ["bbb_0.8123", "ccc_0.8123", "ddd_0.8123", "tonight"]


@pytest.mark.parametrize("files", ["--sub sub", "--plan plan.toml"])
def test_recipe_matches_a_retrained_model(planned_dataset, cli, files):
    cli("stack --plan plan.toml -o first.csv")
    for split in ("oof", "sub"):
        shutil.move(f"{split}/aaa_0.8123.csv", f"{split}/aaa_0.8250.csv")
    cli(f"apply first.csv {files} -o second.csv")
    assert read_csv("first.csv").equals(read_csv("second.csv"))


@pytest.mark.parametrize(
    ("old", "new", "expected_fragment"),
    [
        ("id =", 'exclude = "cta"\nid =', "cta"),
        ("sub/{name}", "subs/{name}", "subs/{name}.csv"),
        ("[[patterns]]", '[[patterns]]\nexclude = "aaa"', "exclude"),
        ("[[patterns]]", "[[patterns]]\nrepeats = true", "repeats"),
        ("id =", "ids =", "ids"),
    ],
)
def test_invalid_plan_entry_is_named_in_the_error(planned_dataset, old, new, expected_fragment):
    edit_plan(old, new)
    with assert_raises_kind("plan", "plan.toml", expected_fragment):
        kblend.load(plan="plan.toml")


def test_plan_overrides_name_signals():
    data = make_dataset()
    save_table(pd.DataFrame({"y": data.oof["aaa"], "truth": data.oof["bbb"], "pred": data.y}), "sample_submission.csv")
    Path("plan.toml").write_text(
        'labels = "sample_submission.csv"\ntarget = "pred"\nid = []\n'
        '[[patterns]]\noof = { file = "sample_submission.csv", columns = "{name}" }\n'
    )
    expected = {"y": roc_auc_score(data.y, data.oof["aaa"]), "truth": roc_auc_score(data.y, data.oof["bbb"])}
    assert kblend.score(plan="plan.toml")["score"].to_dict() == pytest.approx(expected)


def test_unique_prefix_names_a_model(planned_dataset):
    assert len(kblend.load(oof="oof", sub="sub", exclude="aa").models) == 3


def test_plan_excludes_an_invalid_model_and_can_average_its_repeats(cli):
    data = make_dataset().write_files(
        transform=lambda name, oof, sub: (pd.concat([oof, oof.head(5)]) if name == "bbb" else oof, sub)
    )
    kblend.plan(oof="oof", sub="sub", output="plan.toml")
    assert "# LEFT OUT: oof/bbb.csv" in Path("plan.toml").read_text()
    assert list(kblend.load(plan="plan.toml").models) == ["aaa", "ccc", "ddd"]
    edit_plan('exclude = ["bbb"]', "")
    edit_plan('"oof/{name}.csv"', '"oof/{name}.csv", repeats = true')
    assert get_submission_values(kblend.stack(plan="plan.toml", folds=0)) == pytest.approx(
        compute_expected_blend(data), abs=1e-6
    )


def test_plan_converts_one_split_to_the_target_units():
    data = make_dataset("regression").write_files(
        transform=lambda name, oof, sub: (oof.assign(pred_y=oof["pred_y"] / 100), sub)
    )
    with assert_raises_kind("scale", "divided"):
        kblend.stack(oof="oof", sub="sub")
    kblend.plan(oof="oof", sub="sub", output="plan.toml")
    edit_plan('"oof/{name}.csv"', '"oof/{name}.csv", scale = "divided", divisor = 0.01')
    assert get_submission_values(kblend.stack(plan="plan.toml", folds=0)) == pytest.approx(
        compute_expected_blend(data), rel=1e-4
    )
