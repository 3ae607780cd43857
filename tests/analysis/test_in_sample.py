import lightgbm
import numpy as np
import pytest
from scipy.special import expit
from sklearn.model_selection import cross_val_predict

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import TASKS, make_dataset


def get_leakage_severities(oof, sub, labels):
    findings = kblend.check(oof=oof, sub=sub, labels=labels)
    findings = findings[findings.kind == "in_sample"]
    return dict(zip(findings.model, findings.severity))


def add_in_sample_model(data, name, leverage):
    """Add the mean model, moved toward each OOF row's own target as a linear smoother with that leverage would."""
    target = np.eye(3)[data.y] if data.task == "multiclass" else data.y
    honest_names = ["aaa", "bbb", "ccc", "ddd"]
    oof, sub = (np.mean([split[model] for model in honest_names], axis=0) for split in (data.oof, data.sub))
    data.oof[name] = (1 - leverage) * (0.7 * oof + 0.3 * data.oof["aaa"]) + leverage * target
    data.sub[name] = 0.7 * sub + 0.3 * data.sub["aaa"]


def test_in_sample_lightgbm_stops_the_fit():
    random = np.random.default_rng(0)
    features = random.normal(size=(4000, 6))
    target = (random.random(4000) < expit(2 * features[:, 0] + features[:, 1] * features[:, 2])).astype(int)
    train, test_features = (features[:3000], target[:3000]), features[3000:]
    oof, sub = {}, {}
    for name, leaf_count in (("small", 4), ("medium", 8), ("public", 31)):
        model = lightgbm.LGBMClassifier(n_estimators=40, num_leaves=leaf_count, verbose=-1, n_jobs=1)
        oof[name] = cross_val_predict(model, *train, cv=3, method="predict_proba")[:, 1]
        sub[name] = model.fit(*train).predict_proba(test_features)[:, 1]
    assert get_leakage_severities(oof, sub, train[1]) == {}

    oof["public"] = model.predict_proba(train[0])[:, 1]
    with assert_raises_kind("in_sample", "public", error_type=kblend.DataError):
        kblend.stack(oof=oof, sub=sub, labels=train[1])
    assert "public" not in kblend.stack(oof=oof, sub=sub, labels=train[1], exclude="public").weights


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("leverages", [(0.15,), (0.15, 0.16), (0.1, 0.2, 0.3)])
def test_every_in_sample_model_is_named(task, leverages):
    data = make_dataset(task, row_count=2000, test_row_count=1000)
    for index, leverage in enumerate(leverages):
        add_in_sample_model(data, f"leak{index}", leverage)
    expected = {f"leak{index}": "error" for index in range(len(leverages))}
    assert get_leakage_severities(data.oof, data.sub, data.y) == expected
    assert get_leakage_severities(data.oof, None, data.y) == expected


@pytest.mark.parametrize("scale", [0.3, 1, 3])
def test_honest_model_with_an_extra_feature_is_not_reported_at_any_calibration(scale):
    shared, private, noise, error = np.random.default_rng(0).normal(size=(4, 6000))
    models = {"strong": scale * (shared + private), "weak": shared + 0.3 * error}
    oof, sub = ({name: values[rows] for name, values in models.items()} for rows in (slice(4000), slice(4000, None)))
    assert get_leakage_severities(oof, sub, (shared + private + 0.5 * noise)[:4000]) == {}


def test_underfitted_model_is_a_warning_because_its_test_predictions_deviate_as_much():
    shared, private, noise = np.random.default_rng(0).normal(size=(3, 8000))
    models = {"underfitted": shared + 0.4 * private, "weak": shared}
    oof, sub = ({name: values[rows] for name, values in models.items()} for rows in (slice(4000), slice(4000, None)))
    target = (shared + private + noise)[:4000]
    assert get_leakage_severities(oof, sub, target) == {"underfitted": "warning"}
    assert get_leakage_severities(oof, None, target) == {"underfitted": "warning"}


def test_underconfident_classifier_is_not_reported():
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=20_000) - 2
    oof = {"best": expit(0.4 * logits)}
    oof |= {f"flat{index}": expit(0.1 * (logits + random.normal(0, 0.5, 20_000))) for index in range(3)}
    assert get_leakage_severities(oof, None, (random.random(20_000) < expit(logits)).astype(int)) == {}
