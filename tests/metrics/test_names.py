import pytest
from sklearn import metrics as sk

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("ROC_AUC", "auc"),
        ("log_loss", "logloss"),
        ("roc_auc_score", "auc"),
        ("macro-F1", "f1_macro"),
        ("brier_score_loss", "brier"),
        ("R²", "r2"),
    ],
)
def test_alias_resolves_to_the_canonical_name(alias, name):
    assert kblend.score(make_dataset().load_pool(), metric=alias).attrs["metric"] == name


def test_comma_separated_names_are_split_inside_a_list():
    data = make_dataset()
    table = kblend.score(oof=data.oof, labels=data.y, metric=["auc,logloss"])
    assert table.loc["aaa", "logloss"] == pytest.approx(sk.log_loss(data.y, data.oof["aaa"]))


def test_unknown_name_gets_a_suggestion():
    with assert_raises_kind("choice", "'loglos'", "'logloss'", error_type=kblend.UsageError):
        kblend.score(make_dataset().load_pool(), metric="loglos")


@pytest.mark.parametrize("name", ["map@0", "map@1.5", "ndcg@1/2", "pinball@1.5", "pauc", "fbeta@0", "winkler@0.1/0.2"])
def test_invalid_parameter_is_rejected(name):
    with assert_raises_kind("metric_parameter", name, error_type=kblend.UsageError):
        kblend.score(make_dataset().load_pool(), metric=name)
