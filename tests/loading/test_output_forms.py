from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk

import kblend
from tests.helpers import TEST_IDS, assert_raises_kind, compute_expected_blend
from tests.pools import OUTPUTS, get_submission_values, make_dataset, read_csv, save_table

LABELS = OUTPUTS["multilabel"]
KEY_BUILDERS = {
    "id first": lambda long: pd.DataFrame({"row_id": long.id.astype(str) + "__" + long.variable}),
    "name first": lambda long: pd.DataFrame({"row_id": long.variable + "-" + long.id.astype(str)}),
    "two columns": lambda long: long[["id", "variable"]],
}


def to_long_format(wide, keys=KEY_BUILDERS["id first"]):
    long = wide.melt("id").sample(frac=1, random_state=0).reset_index(drop=True)
    return keys(long).assign(present=long.value)


@pytest.mark.parametrize("keys", KEY_BUILDERS.values(), ids=KEY_BUILDERS)
@pytest.mark.parametrize("is_only_sample_long", [False, True])
def test_long_submissions_give_a_long_output(keys, is_only_sample_long, cli):
    data = make_dataset("multilabel").write_files()
    expected = to_long_format(kblend.stack(oof="oof", sub="sub").submission, keys)
    save_table(expected.assign(present=0.5), "form.csv")
    if not is_only_sample_long:
        data.write_files(transform=lambda name, oof, sub: (oof, to_long_format(sub, keys)[::-1]))
    cli("stack --oof oof --sub sub --sample form.csv -o a.csv")
    pd.testing.assert_frame_equal(read_csv("a.csv"), expected, check_dtype=False)
    cli("plan --oof oof --sub sub --sample form.csv -o plan.toml")
    cli("stack --plan plan.toml -o b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    cli("apply a.csv.kblend.json --sub sub -o c.csv")
    assert sorted(Path("a.csv").read_text().split()) == sorted(Path("c.csv").read_text().split())


def test_long_oof_files_pair_with_wide_labels():
    data = make_dataset("multilabel").write_files()
    expected = kblend.score(oof="oof").score
    save_table(data.build_frames("aaa")[0][["id", *LABELS]], "train.csv")
    data.write_files(
        transform=lambda name, oof, sub: (
            to_long_format(oof.drop(columns=LABELS).rename(columns=lambda c: c.removeprefix("pred_"))),
            sub,
        )
    )
    assert kblend.score(oof="oof").score.to_dict() == pytest.approx(expected.to_dict())


def test_long_submission_with_a_missing_row_is_rejected():
    make_dataset("multilabel").write_files(
        transform=lambda name, oof, sub: (oof, to_long_format(sub)[int(name == "bbb") :])
    )
    with assert_raises_kind("not_finite", "sub/bbb.csv"):
        kblend.stack(oof="oof", sub="sub")


@pytest.mark.parametrize("separator", [" ", ";"])
def test_label_sets_as_target_and_output(separator, cli):
    data = make_dataset("multilabel").write_files(transform=lambda name, oof, sub: (oof.drop(columns=LABELS), sub))
    tags = [separator.join(np.compress(row, LABELS)) for row in data.y]
    save_table(pd.DataFrame({"id": np.arange(600) + 1, "size": 2.5, "tags": tags}), "train.csv")
    save_table(pd.DataFrame({"id": TEST_IDS, "tags": separator.join(LABELS[:2])}), "form.csv")
    assert np.array_equal(kblend.load(oof="oof").y_true, data.y.T)
    cli("stack --oof oof --sub sub --sample form.csv --metric f1_samples -o a.csv")
    indicators = get_submission_values(kblend.stack(data.load_pool(), metric="f1_samples"))
    written = pd.read_csv("a.csv", keep_default_na=False).tags.tolist()
    assert [set(cell.split(separator)) - {""} for cell in written] == [
        set(np.compress(row, LABELS)) for row in indicators
    ]
    assert kblend.load_recipe("a.csv.kblend.json").predict(data.sub).tolist() == written


def load_multioutput_pool(names, build_outputs):
    data = make_dataset("regression", row_count=2000, test_row_count=2000)
    oof, sub = (
        {name: pd.DataFrame(build_outputs(values[:, None]), columns=names) for name, values in split.items()}
        for split in (data.oof, data.sub)
    )
    return data, oof, kblend.load(oof=oof, sub=sub, labels=data.y)


def compute_pinball_loss(y, table, levels):
    return np.mean([sk.mean_pinball_loss(y, column, alpha=level) for column, level in zip(np.asarray(table).T, levels)])


@pytest.mark.parametrize(
    "names", [["q0.1", "q0.5", "q0.9"], ["p10", "p50", "p90"], ["pred_q10", "pred_q50", "pred_q90"]]
)
def test_levels_are_read_from_names(names):
    data, oof, pool = load_multioutput_pool(names, lambda values: values + np.array([-1, 0, 1]))
    result = kblend.score(pool, metric="pinball,crps").loc["aaa"]
    assert (
        result["score"]
        == pytest.approx(compute_pinball_loss(data.y, oof["aaa"], [0.1, 0.5, 0.9]))
        == result["crps"] / 2
    )


@pytest.mark.parametrize("command", [kblend.climb, kblend.stack, kblend.auto])
def test_interval_coverage_matches_the_metric(command):
    data, oof, pool = load_multioutput_pool(["lower", "upper"], lambda values: values + np.array([-0.3, 0.3]))
    blend = command(pool, metric="winkler@0.2", report="a.html")
    assert blend.summary.models["aaa"] == pytest.approx(20 * compute_pinball_loss(data.y, oof["aaa"], [0.1, 0.9]))
    lower, upper = get_submission_values(blend).T
    assert np.mean((lower < data.y_test) & (data.y_test < upper)) == pytest.approx(0.8, abs=0.04)
    crossed = blend.predict({name: [[20.0, 5.0]] for name in oof})
    assert crossed[0, 0] <= crossed[0, 1]


def test_bounds_without_levels_require_a_metric():
    with pytest.raises(kblend.UsageError, match=r"winkler@0\.1"):
        kblend.stack(load_multioutput_pool(["lower", "upper"], lambda values: values + np.array([-1, 1]))[2])


def test_cumulative_distribution_under_crps():
    steps = np.arange(-3, 30)
    data, oof, pool = load_multioutput_pool(
        [f"Yards{step}" for step in steps], lambda values: stats.norm.cdf(steps - values).round(4)
    )
    assert kblend.avg(oof).submission.to_numpy() == pytest.approx(np.mean(list(oof.values()), axis=0))
    blend = kblend.stack(pool)
    assert blend.summary.models["aaa"] == pytest.approx(
        np.mean((oof["aaa"].to_numpy() - (data.y[:, None] <= steps)) ** 2)
    )
    assert blend.cv_score < blend.single_cv_score
    assert (
        np.diff(get_submission_values(blend)).min() >= 0 <= get_submission_values(blend).min()
        and get_submission_values(blend).max() <= 1
    )


def test_value_and_spread_under_a_custom_likelihood():
    def score(solution, submission, row_id_column_name):
        return stats.laplace.logpdf(solution.target, submission.fvc, submission.confidence.clip(0.01) / 2**0.5).mean()

    data = make_dataset("regression", row_count=2000, test_row_count=2000)
    oof, sub = (
        {name: pd.DataFrame({"fvc": values, "confidence": 5.5}) for name, values in split.items()}
        for split in (data.oof, data.sub)
    )
    result = kblend.stack(oof=oof, sub=sub, labels=data.y, task="spread", metric=score).submission
    assert result.confidence.mean() == pytest.approx(2**0.5 * np.abs(result.fvc - data.y_test).mean(), rel=0.1)


def test_risk_scores_are_not_reported_as_inverted():
    random = np.random.default_rng(0)
    risk = random.normal(size=2000)
    event_time, censoring_time = random.exponential(100 * np.exp(-risk)), random.exponential(200, 2000)
    oof = {name: scale * (risk + random.normal(size=2000)) for name, scale in (("cox", 1), ("ranker", 30))}
    blend = kblend.stack(oof=oof, labels=np.minimum(event_time, censoring_time), event=event_time < censoring_time)
    assert blend.cv_score > blend.single_cv_score + 0.01
    assert blend.weights["cox"] / blend.weights["ranker"] == pytest.approx(30, rel=0.35)


def test_long_training_table_with_features_is_discovered():
    data = make_dataset("multilabel").write_files()
    expected, wide = kblend.score(oof="oof").score, data.build_frames("aaa")[0][["id", *LABELS]]
    long = wide.melt("id", var_name="target_name", value_name="target")
    keys = long.id.astype(str) + "__" + long.target_name
    save_table(
        pd.DataFrame(
            {"sample_id": keys, "height": long.id / 7, "target_name": long.target_name, "target": long.target}
        ),
        "train.csv",
    )
    data.write_files(transform=lambda name, oof, sub: (oof.drop(columns=LABELS), sub))
    assert kblend.score(oof="oof").score.to_dict() == pytest.approx(expected.to_dict())


def test_top_k_classes_without_labels():
    data = make_dataset("multiclass").write_files()
    expected = [" ".join(row) for row in np.array(OUTPUTS["multiclass"])[np.argsort(-sum(data.sub.values()))[:, :2]]]
    save_table(pd.DataFrame({"id": TEST_IDS, "species": "cat ant"}), "form.csv")
    for options in ({"sample": "form.csv"}, {"metric": "map@2"}):
        assert get_submission_values(kblend.avg("sub", **options)).tolist() == expected


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_long_table_of_models(task):
    data = make_dataset(task).write_files()
    for split in ("oof", "sub"):
        names = dict(zip(data.oof, ["lgbm", "mine", "net", "ridge"]))
        parts = [pd.read_csv(f"{split}/{name}.csv").assign(model=model_name) for name, model_name in names.items()]
        pd.concat(parts).sample(frac=1, random_state=0).to_csv(f"{split}_all.csv", index=False)
    blend = kblend.stack(oof="oof_all.csv", sub="sub_all.csv", folds=0, save="blend.json")
    assert sorted(blend.weights.index) == list(names.values())
    for result in (blend, kblend.apply("blend.json", sub="sub_all.csv")):
        assert np.ravel(result.submission.sort_values("id").iloc[:, 1:]) == pytest.approx(
            np.ravel(compute_expected_blend(data)), abs=1e-5
        )
