from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import kblend
from tests.helpers import assert_raises_kind, compute_expected_blend, compute_mean_submission, run_avg, run_stack
from tests.pools import get_submission_values, make_dataset, save_table


def make_log_price_dataset():
    data = make_dataset("regression")
    for split in (data.oof, data.sub):
        split |= {name: 12 + (p - 12) / 5 for name, p in split.items()}
    data.y = 12 + (data.y - 12) / 5
    return data


def test_log_predictions_with_a_sample_in_original_units(cli):
    data = make_log_price_dataset().write_files()
    save_table(data.build_frames("aaa")[1].assign(y=170_000.0), "sample.csv")
    assert "--inverse" in cli("stack --oof oof --sub sub --sample sample.csv", 1)
    assert get_submission_values(run_stack(sample="sample.csv", inverse="expm1")) == pytest.approx(
        np.expm1(compute_expected_blend(data))
    )


@pytest.mark.parametrize("inverse", [None, "expm1"])
def test_log_predictions_with_labels_in_original_units(inverse):
    data = make_log_price_dataset()
    blend = kblend.stack(data.load_pool(labels=np.expm1(data.y), inverse=inverse))
    assert blend.metric == "rmsle" and blend.cv_score == pytest.approx(kblend.stack(data.load_pool()).cv_score)
    assert get_submission_values(blend) == pytest.approx(np.expm1(compute_expected_blend(data)))


@pytest.mark.parametrize("inverse", [None, "expm1"])
def test_log_oof_with_submissions_in_original_units(inverse):
    data = make_log_price_dataset()
    original_sub = {name: np.expm1(p) for name, p in data.sub.items()}
    assert get_submission_values(kblend.stack(data.load_pool(sub=original_sub, inverse=inverse))) == pytest.approx(
        np.expm1(compute_expected_blend(data))
    )
    with assert_raises_kind("inverse"):
        kblend.avg(original_sub, inverse="expm1")


def test_training_table_provides_the_units_of_a_logged_target(cli):
    data = make_dataset("regression").write_files()
    save_table(pd.DataFrame({"id": np.arange(600) + 1, "y": np.expm1(data.y)}), "train.csv")
    for inverse in (None, "expm1"):
        values = run_avg(sample=None, inverse=inverse)["y"].to_numpy()
        assert values == pytest.approx(np.expm1(compute_mean_submission(data)))
    original_bytes = Path("train.csv").read_bytes()
    cli("avg --oof oof --sub sub --inverse expm1 -o train.csv", 2)
    assert Path("train.csv").read_bytes() == original_bytes


@pytest.mark.parametrize(("scale", "transform", "kind"), [(1, np.log1p, "ambiguous"), (40, np.log10, "scale")])
def test_predictions_in_other_units_than_the_labels(scale, transform, kind):
    data = make_dataset("regression")
    oof = {name: scale * np.exp((scores - 11) / 4) for name, scores in data.oof.items()}
    labels = scale * np.exp((data.y - 11) / 4)
    assert kblend.climb(oof=oof, labels=labels).cv_score < labels.std()
    with assert_raises_kind(kind):
        kblend.climb(oof={name: transform(scores) for name, scores in oof.items()}, labels=labels)


def test_rank_averaging_is_not_in_regression_units(cli):
    make_dataset("regression").write_files()
    assert "Warning" in cli("avg sub --method rank")
    assert "rank" in cli("avg --oof oof --sub sub --method rank", 2)


def test_few_test_rows_have_the_oof_scale():
    data = make_dataset()
    rows = np.flatnonzero((data.sub["aaa"] > 0.5) & (data.sub["aaa"] < 0.72))[:5]
    data.oof["aaa"], data.sub["aaa"] = 100 * data.oof["aaa"], 100 * data.sub["aaa"]
    expected = get_submission_values(kblend.stack(data.load_pool()))
    subset_blend = kblend.stack(data.load_pool(sub={name: scores[rows] for name, scores in data.sub.items()}))
    assert get_submission_values(subset_blend) == pytest.approx(expected[rows])
    assert get_submission_values(kblend.apply(subset_blend, sub=data.sub)) == pytest.approx(expected)


@pytest.mark.parametrize("logit_model_count", [1, 4])
def test_few_test_rows_may_be_probabilities_with_oof_logits(logit_model_count):
    data = make_dataset()
    data.oof |= {name: logit(data.oof[name]) for name in list(data.oof)[:logit_model_count]}
    subset_blend = kblend.stack(data.load_pool(sub={name: scores[:20] for name, scores in data.sub.items()}))
    assert get_submission_values(subset_blend) == pytest.approx(
        get_submission_values(kblend.stack(data.load_pool()))[:20]
    )


def test_models_of_skewed_counts_are_not_converted():
    random = np.random.default_rng(0)
    rate = np.exp(random.normal(1.1, 0.35, 4000))
    oof = {name: rate * np.exp(random.normal(0, 0.1, 4000)) for name in "abc"}
    pool = kblend.load(oof=oof, sub=oof, labels=random.negative_binomial(0.45, 0.45 / (0.45 + rate)))
    assert not pool.transforms and kblend.stack(pool).weights.sum() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("constant", [0, 200])
def test_logs_of_a_shifted_target_with_converted_test_files_are_rejected(constant):
    random = np.random.default_rng(0)
    level = random.normal(7.5, 0.6, 2000)
    y = np.exp(level + random.normal(0, 0.3, 2000))
    logs = {name: np.log(np.exp(level + random.normal(0, 0.1, 2000)) + constant) for name in "ab"}
    options = {
        "oof": logs,
        "sub": {name: np.exp(values) - constant for name, values in logs.items()},
        "labels": y,
        "inverse": "exp",
    }
    if constant:
        with assert_raises_kind("units"):
            kblend.load(**options)
    else:
        assert kblend.stack(**options).submission.to_numpy().mean() == pytest.approx(np.exp(level).mean(), rel=0.05)


@pytest.mark.parametrize(("divisor", "offset"), [(0.01, 0), (1, 30), (0.2, -7)])
@pytest.mark.parametrize("is_test_converted", [True, False])
def test_target_copy_determines_the_units_of_its_file(divisor, offset, is_test_converted):
    def to_training_units(values):
        return (values - offset) * divisor

    def transform(name, oof, sub):
        if name != "bbb":
            return oof, sub
        oof = oof.assign(norm=to_training_units(oof["y"]), pred_y=to_training_units(oof["pred_y"]))
        return oof, sub if is_test_converted else sub.assign(y=to_training_units(sub["y"]))

    data = make_dataset("regression").write_files(transform=transform)
    blend = kblend.stack(oof="oof", sub="sub", folds=0, save="blend.json")
    assert get_submission_values(blend) == pytest.approx(compute_expected_blend(data), rel=1e-4)
    assert get_submission_values(kblend.apply("blend.json", sub="sub")) == pytest.approx(
        compute_expected_blend(data), rel=1e-4
    )
    row = {name: pd.read_csv(f"sub/{name}.csv")["y"][:1] for name in data.sub}
    assert np.ravel(blend.predict(row)) == pytest.approx(compute_expected_blend(data)[:1], rel=1e-4)
