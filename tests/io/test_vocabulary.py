import pytest

from kblend.io import vocabulary


@pytest.mark.parametrize(
    ("function", "name", "expected"),
    [
        (vocabulary.split_tokens, "lgbmOOF_v2", ("lgbm", "oof", "v2")),
        (vocabulary.split_tokens, "Out-of-Fold cv0.91", ("oof", "cv0", "91")),
        (vocabulary.list_model_tokens, "sub_XGB_deep_preds", ("xgb", "deep")),
        (vocabulary.strip_role_tokens, "oof_lgb_tuned", "lgb_tuned"),
        (vocabulary.strip_role_tokens, "lgb_tuned_test_preds", "lgb_tuned"),
        (vocabulary.strip_role_tokens, "latest_subset", "latest_subset"),
        (vocabulary.get_split_from_name, "xgb_valid", "oof"),
        (vocabulary.get_split_from_name, "xgb_oof_test", "sub"),
        (vocabulary.get_split_from_name, "contest", None),
        (vocabulary.parse_quantile_level, "q0.1", 0.1),
        (vocabulary.parse_quantile_level, "pred_p95", 0.95),
        (vocabulary.parse_quantile_level, "quantile_0_1", 0.1),
        (vocabulary.parse_quantile_level, "0.5", 0.5),
        (vocabulary.parse_quantile_level, "exp10", None),
        (vocabulary.strip_fold_number, "lgb_fold_3_oof", "lgb__oof"),
        (vocabulary.strip_fold_number, "rf100_5fold", "rf100_5fold"),
        (vocabulary.strip_named_score, "lgb_0.25_cv0.912", "lgb_0.25_"),
        (vocabulary.strip_score, "lgb_0.8123_2024-03-03", "lgb"),
        (vocabulary.strip_score, "lgb_0.01", "lgb_0.01"),
    ],
)
def test_name_parsing(function, name, expected):
    assert function(name) == expected


@pytest.mark.parametrize(
    ("predicate", "matching_names", "other_names"),
    [
        (vocabulary.is_id_name, ["id", "PassengerId", "id_code"], ["fold_id", "humid", "valid"]),
        (vocabulary.is_index_name, ["", "Unnamed: 0", "row_idx", "__index_level_0__"], ["price_index", "id"]),
        (vocabulary.is_default_index_name, ["Unnamed: 0", "index"], ["row_idx", "orig_index"]),
        (vocabulary.is_fold_name, ["fold", "kfold", "cv_fold_id"], ["fold_0", "lgb_fold", "cv"]),
        (vocabulary.is_prediction_name, ["y_pred", "oof", "p_cat", "score"], ["p", "credit_score", "target"]),
        (vocabulary.is_model_name, ["lgb2", "CatBoost", "random_forest"], ["category", "income"]),
        (vocabulary.is_label_name, ["y", "y_true", "Target"], ["y_pred", "pred_label", "year"]),
        (vocabulary.is_sample_name, ["SampleSubmission", "gender_submission"], ["sub_sample_weights", "gender", "sub"]),
        (vocabulary.is_bound_name, ["pred_lower", "q0.9"], ["pred", "flower"]),
        (lambda name: vocabulary.has_token(name, {"test"}), ["lgbTest", "test1"], ["latest"]),
        (lambda name: vocabulary.can_contain_vectors(name, 5), ["probs", "scores"], ["embedding"]),
    ],
)
def test_name_predicate(predicate, matching_names, other_names):
    assert list(filter(predicate, matching_names + other_names)) == matching_names


@pytest.mark.parametrize(
    ("first", "second", "is_strict_match", "is_loose_match"),
    [
        ("OOF_Lgb-v2", "lgb_v2_submission", True, True),
        ("oof_caf\N{LATIN SMALL LETTER E WITH ACUTE}", "sub_cafe\N{COMBINING ACUTE ACCENT}", True, True),
        ("oof_lightgbm_cv0.91", "sub_lgbm_lb0.90", False, True),
        ("oof_exp_1_12", "sub_exp_11_2", False, False),
        ("oof_lgb_0.01", "sub_lgb_0.1", False, False),
    ],
)
def test_build_pairing_key(first, second, is_strict_match, is_loose_match):
    for is_loose, expected in ((False, is_strict_match), (True, is_loose_match)):
        assert (
            vocabulary.build_pairing_key(first, is_loose) == vocabulary.build_pairing_key(second, is_loose)
        ) == expected
