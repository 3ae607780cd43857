import json
from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import kblend
from kblend.blenders.registry import FITTED_BLENDER_TYPES
from kblend.recipes.serialization import read_recipe, serialize_recipe
from tests.helpers import assert_raises_kind
from tests.pools import get_submission_values, make_dataset, read_csv

FIXTURE_DIRECTORY = Path(__file__).parent / "version1"


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_version_1_recipe_reproduces_its_submission(path):
    task = json.loads(path.read_text())["task"]["kind"]
    blend = kblend.apply(path, sub=FIXTURE_DIRECTORY / f"{task}_sub.csv", test=FIXTURE_DIRECTORY / "test.csv")
    assert blend.cv_score == json.loads(path.read_text())["cv_score"]
    pd.testing.assert_frame_equal(blend.submission, read_csv(path.with_suffix(".csv")), check_dtype=False, rtol=1e-6)


def test_fixtures_cover_every_fitted_blender_kind():
    text = "".join(path.read_text() for path in FIXTURE_DIRECTORY.glob("*.json"))
    kblend.apply(FIXTURE_DIRECTORY / "climb.json", sub=FIXTURE_DIRECTORY / "binary_sub.csv")
    assert FITTED_BLENDER_TYPES and all(f'"kind": "{kind}"' in text for kind in FITTED_BLENDER_TYPES)


def test_weights_can_be_edited_and_dropped(cli):
    data = make_dataset().write_files()
    cli("climb --oof oof --save blend.json")
    recipe = json.loads(Path("blend.json").read_text())
    assert len(recipe["models"]["aaa"]["sha256"]["oof"]) == 64
    recipe["rule"]["weights"] = {"aaa": 2, "bbb": 1, "ccc": 1}
    Path("blend.json").write_text(json.dumps(recipe))
    assert get_submission_values(kblend.apply("blend.json", sub="sub")) == pytest.approx(
        (2 * data.sub["aaa"] + data.sub["bbb"] + data.sub["ccc"]) / 4
    )
    Path("sub/bbb.csv").unlink()
    assert "--drop bbb" in cli("apply blend.json --sub sub", 1)
    assert get_submission_values(kblend.apply("blend.json", sub="sub", drop="bbb")) == pytest.approx(
        (2 * data.sub["aaa"] + data.sub["ccc"]) / 3
    )


def test_editing_weights_clears_scores_but_reformatting_does_not(cli):
    make_dataset().write_files()
    score = cli("climb --oof oof --save blend.json --json")["cv_score"]
    recipe = json.loads(Path("blend.json").read_text())
    Path("blend.json").write_text(json.dumps(recipe, sort_keys=True).replace('"power": 1.0', '"power": 1'))
    assert kblend.apply("blend.json", sub="sub").cv_score == score
    recipe["rule"]["weights"] = {"ddd": 1}
    Path("blend.json").write_text(json.dumps(recipe))
    assert "edited" in cli("apply blend.json --sub sub")
    assert kblend.history()["cv_score"].isna().all()


@pytest.mark.parametrize(
    ("corrupt", "kind", "fragment"),
    [
        (lambda text: text[:200], "invalid_recipe", "blend.json"),
        (lambda text: "[]", "invalid_recipe", "format"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "recipe_version", "version 3"),
        (lambda text: text.replace('"version": 2', '"version": true'), "invalid_recipe", "version"),
        (lambda text: text.replace('"version": 2', '"version": 2, "zzz": 0'), "invalid_recipe", "zzz"),
        (lambda text: text.replace('"kind": "linear"', '"kind": "os.system"'), "invalid_recipe", "os.system"),
        (lambda text: text.replace('"weights": {', '"weights": {"zzz": "high",'), "invalid_recipe", "weights.zzz"),
        (lambda text: text.replace('"weights": {', '"weights": {"zzz": NaN,'), "invalid_recipe", "weights.zzz"),
        (lambda text: text.replace('"intercept": [', '"intercept": [1, '), "invalid_recipe", "blend.json"),
        (lambda text: text.replace("num_leaves=", "num_leaves=9"), "invalid_recipe", "checksum"),
    ],
)
def test_corrupt_recipe_is_rejected_without_output(cli, corrupt, kind, fragment):
    make_dataset().write_files()
    cli("stack --meta gbm --oof oof --folds 0 --save blend.json")
    Path("blend.json").write_text(corrupt(Path("blend.json").read_text()))
    with assert_raises_kind(kind, fragment, error_type=kblend.DataError):
        kblend.apply("blend.json", sub="sub", output="out.csv")
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_rewriting_a_recipe_preserves_its_keys_and_their_order(path):
    keys = list(json.loads(path.read_text()))
    assert [key for key in json.loads(serialize_recipe(read_recipe(path), path)) if key in keys] == keys


def test_custom_estimator_cannot_be_saved():
    blend = kblend.stack(make_dataset().load_pool(), meta=LogisticRegression(), output="out.csv")
    with assert_raises_kind("not_serializable", error_type=kblend.UsageError):
        blend.save("blend.json")
    assert [path.name for path in Path().iterdir()] == ["out.csv"]
