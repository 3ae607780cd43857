"""Name signals: the tokens that competitors use in the names of files and columns.

A name is only ever one of two signals. See docs/files.md for how it is combined with the values.
"""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache


def _parse_tokens(text: str) -> frozenset[str]:
    return frozenset(text.split())


OOF_TOKENS = _parse_tokens("oof oofs val valid validation train holdout")
SUBMISSION_TOKENS = _parse_tokens("sub subs subm submit submission submissions")
TEST_TOKENS = SUBMISSION_TOKENS | {"test", "tst"}
_PREDICTION_ROLE_TOKENS = _parse_tokens(
    "pred preds predict predicted prediction predictions prob probs proba probas probability probabilities yhat"
)
ROLE_TOKENS = OOF_TOKENS | TEST_TOKENS | _PREDICTION_ROLE_TOKENS
"""They say what a file or column is, and not which model made it."""
PREDICTION_TOKENS = _PREDICTION_ROLE_TOKENS | _parse_tokens("oof oofs logit logits hat forecast forecasts ypred")
GROUND_TRUTH_TOKENS = _parse_tokens("true truth actual actuals gt observed observation obs gold real ytrue ground")
LABEL_TOKENS = GROUND_TRUTH_TOKENS | _parse_tokens("y label labels target targets class solution reference")
MODEL_TOKENS = _parse_tokens(
    """lgb lgbm lightgbm xgb xgboost cat catboost cb catb ctb rf randomforest et extratrees lr logreg logistic gbm gbdt
    gbr gb hgb boosting adaboost forest tree trees knn svm svr svc nn mlp dnn cnn lstm gru rnn net neural resnet bert
    deberta roberta transformer tabnet tabpfn ridge lasso enet elasticnet linear bayes arima prophet model baseline
    dummy naive ensemble blend stack stacking stacked voting"""
)
DIAGNOSTIC_TOKENS = _parse_tokens(
    """residual residuals resid error errors err diff gap loss std stdev var variance sigma uncertainty confidence
    entropy correct thr threshold weight weights"""
)
"""Columns that describe a prediction."""
BOUND_TOKENS = _parse_tokens("lower upper lo hi low high min max lb ub")
METADATA_TOKENS = _parse_tokens(
    """leaderboard importance importances metrics scores params history weights results summary features feature x id
    ids index idx indices classes metadata meta correlations comparison report errors shap"""
)
"""Files that describe a run or its inputs."""
FOLD_TOKENS = _parse_tokens("fold folds kfold kfolds")
REPEAT_TOKENS = _parse_tokens("repeat repeats rep repetition seed run iteration trial")
EXPERIMENT_TOKENS = _parse_tokens(
    """model models method algorithm algo estimator learner classifier regressor backbone arch architecture variant
    experiment config configuration condition features loss candidate approach pipeline strategy arm system setting"""
)
"""Columns of a long table that say which model made a row."""
TIME_TOKENS = _parse_tokens("horizon cutoff step lead origin window date day week month year time period")
LEVEL_TOKENS = _parse_tokens("quantile quantiles level q alpha tau percentile output")
GEOMETRY_TOKENS = _parse_tokens(
    "rle mask masks pixels encodedpixels box boxes bbox bboxes annotations segmentation text span"
)

_FOLD_NAME_TOKENS = FOLD_TOKENS | _parse_tokens("id cv k idx index num number no oof val valid train outer assignments")
_FILLER_TOKENS = _parse_tokens("cv df log raw p y score")
_ALIASES = {
    "lightgbm|lgbm": "lgb",
    "xgboost": "xgb",
    r"catboost|\b(cb|catb|ctb)\b": "cat",
    "randomforest": "rf",
    "extratrees": "et",
    "logisticregression|logreg|logistic": "lr",
}
_FOLD = re.compile(r"(?i)(?<![a-z0-9])(fold[_ -]?|f)\d+(?![a-z0-9.])")
_METRIC = r"(?<![a-z])(cv|lb|auc|score|rmsle|rmse|mae|logloss|loss|acc|f1)[_ =-]?"
_NAMED_SCORE = re.compile(rf"(?i){_METRIC}\d+\.\d+|(?<![a-z])(cv|lb)[_-]?\d{{3,}}")
_DATE = r"(\d{8}|\d{4}-\d\d-\d\d)([_T-]?(\d{4,6}|\d\d([_:-]\d\d){1,2}))?"
_DOWNLOAD_NUMBER = r" \(\d+\)"
# A bare number with two significant digits is a score. With one, as in 0.01, it is a hyperparameter.
_SCORE = re.compile(rf"{_NAMED_SCORE.pattern}|(?<![a-z\d.])(0\.0*[1-9]\d+|[1-9]\d*\.\d\d+)|{_DATE}|{_DOWNLOAD_NUMBER}")
_WORD = re.compile(r"\d+\.\d+|[^\W_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=OOF)(?=[A-Z][a-z])")
_ATTACHED_ROLE = re.compile(r"(?i)^(oof|test|submission|sub|preds|pred)(?=\d)|^(oof)(?=\w\w)|(?<=\w\w)(oof)$")
_INDEX_NAME = re.compile(
    r"|unnamed(0\d*)?|index(level\d)?|level\d|(orig|original)?(idx|index)|row(s|idx|index|num|number|no|nr|names)?"
)


def _split_word(word: str) -> list[str]:
    return [part for piece in _CAMEL_CASE_BOUNDARY.split(word) for part in _ATTACHED_ROLE.split(piece) if part]


def _normalize_text(name: str) -> str:
    return re.sub(r"(?i)out[\W_]?of[\W_]?folds?", "oof", unicodedata.normalize("NFKC", name))


@lru_cache(maxsize=1 << 14)
def split_tokens(name: str) -> tuple[str, ...]:
    """Return the case-folded words of a name: `lgbmOOF_v2` gives `lgbm`, `oof` and `v2`."""
    return tuple(piece.casefold() for word in _WORD.findall(_normalize_text(name)) for piece in _split_word(word))


def has_token(name: str, tokens: Collection[str]) -> bool:
    return any(token in tokens for token in split_tokens(name))


def list_model_tokens(name: str) -> tuple[str, ...]:
    """Return the tokens of `name` that are not role tokens."""
    return tuple(token for token in split_tokens(name) if token not in ROLE_TOKENS)


def strip_role_tokens(name: str) -> str:
    """Return `lgb_tuned` for both `oof_lgb_tuned` and `lgb_tuned_test_preds`."""

    def strip_word(word: re.Match[str]) -> str:
        return "".join(piece for piece in _split_word(word[0]) if piece.casefold() not in ROLE_TOKENS)

    return re.sub(r"([_. -])[_. -]+", r"\1", _WORD.sub(strip_word, _normalize_text(name))).strip("_.- ")


@lru_cache(maxsize=1 << 14)
def build_pairing_key(name: str, is_loose: bool = False) -> str:
    """Return the key by which names are paired. Case, Unicode form, separators and role tokens do not count.

    If `is_loose`, nor do scores, dates, filler tokens and alternative names of one library.
    """
    tokens = list_model_tokens(strip_score(name) if is_loose else name)
    key = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(tokens))
    if not is_loose:
        return key
    for spellings, library in _ALIASES.items():
        key = re.sub(spellings, library, key)
    if set(tokens) & _FILLER_TOKENS and "lr" not in key:
        return build_pairing_key(" ".join(token for token in tokens if token not in _FILLER_TOKENS), is_loose=True)
    return key.removesuffix("cv")


def get_split_from_name(name: str) -> str | None:
    """Return "oof", "sub" or None. A test token takes precedence, as in `oof_test`."""
    if has_token(name, TEST_TOKENS):
        return "sub"
    return "oof" if has_token(name, OOF_TOKENS) else None


def is_id_name(name: str) -> bool:
    tokens = split_tokens(name)
    return not is_fold_name(name) and bool({*tokens[:1], *tokens[-1:]} & {"id", "ids", "uid", "uuid", "key"})


@lru_cache(maxsize=1 << 14)
def is_index_name(name: str) -> bool:
    """Return whether `name` is that of a saved row number."""
    return bool(_INDEX_NAME.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def is_default_index_name(name: str) -> bool:
    """Return whether a library, and not the user, gave a saved row number this name."""
    return is_index_name(name) and not name.casefold().startswith(("row_", "orig"))


def is_fold_name(name: str) -> bool:
    tokens = set(split_tokens(name))
    return bool(tokens & FOLD_TOKENS) and tokens <= _FOLD_NAME_TOKENS


def is_prediction_name(name: str) -> bool:
    tokens = split_tokens(name)
    return has_token(name, PREDICTION_TOKENS) or (tokens[:1] == ("p",) and len(tokens) > 1) or tokens == ("score",)


def is_model_name(name: str) -> bool:
    """Return whether `name` contains a kind of model, such as `lgb2` or `CatBoost`."""
    tokens = [token.rstrip("0123456789") for token in split_tokens(name)]
    return not MODEL_TOKENS.isdisjoint([*tokens, *map(str.__add__, tokens, tokens[1:])])


def is_label_name(name: str) -> bool:
    return has_token(name, LABEL_TOKENS) and not has_token(name, PREDICTION_TOKENS)


def is_sample_name(name: str) -> bool:
    """Return whether `name` is that of a sample submission, including Titanic's and DrivenData's."""
    words = {token for token in split_tokens(name) if token.isalpha()} - TEST_TOKENS
    sample_words = {"sample", "example", "samplesubmission"}
    return bool(words) and (words <= sample_words or (words <= {"gender", "format"} and has_token(name, TEST_TOKENS)))


def parse_quantile_level(name: str) -> float | None:
    """Return the level in a name such as `q0.1`, `0.1`, `p10` or `quantile_0_1`."""
    match = re.search(r"(?i)(?:(?<![a-z])(?:q|quantile)[\W_]?([\d._]+)|(?<![a-z])p(\d[05])|(?:^|_)(0\.\d+))$", name)
    number = match and re.fullmatch(r"\d*\.?\d+", "".join(filter(None, match.groups())).replace("_", "."))
    if not number:
        return None
    return float(number[0]) / (100 if float(number[0]) > 1 else 1)


def is_bound_name(name: str) -> bool:
    return has_token(name, BOUND_TOKENS) or parse_quantile_level(name) is not None


def strip_fold_number(name: str) -> str:
    return _FOLD.sub("", name)


def strip_named_score(name: str) -> str:
    """Remove scores that follow a metric's name, as in `cv0.912`."""
    return _NAMED_SCORE.sub("", name)


def strip_score(name: str) -> str:
    """Remove all scores and dates."""
    return _SCORE.sub("", name).strip("_-. ")


def can_contain_vectors(name: str, column_count: int) -> bool:
    """Return whether a column's list cells could be class scores, rather than an embedding or other features."""
    return has_token(name, PREDICTION_TOKENS | {"scores"}) or column_count <= 2
