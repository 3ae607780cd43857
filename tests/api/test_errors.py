import pytest

import kblend
from kblend.api.errors import translate_flags
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass --labels.", "Pass labels=."),
        ("--max-models and --bags conflict", "max_models= and bags= conflict"),
        ("Pass --force to override, or omit -o.", "Pass force=True to override, or omit output=."),
        ("Pass --method rank, or --folds 0.", "Pass method='rank', or folds=0."),
        ("Pass --meta gbm or --combine mean-sd.", "Pass meta='gbm' or combine='mean-sd'."),
        ("Pass `--holdout 0.2` or `--per`.", "Pass `holdout=0.2` or `per=`."),
        (
            "Run `kblend plan --oof a -o p.toml`, then pass --plan.",
            "Run `kblend plan --oof a -o p.toml`, then pass plan=.",
        ),
    ],
)
def test_flags_are_translated_to_keywords(message, expected):
    assert translate_flags(message) == expected


@pytest.mark.parametrize("message", ["--no-deps", "oof/--test", "--test.csv", "a--test", "the column '--id'", "a-o"])
def test_undeclared_flags_paths_and_quoted_values_are_unchanged(message):
    assert translate_flags(message) == message


def test_function_names_keyword_and_command_line_names_flag(cli):
    with assert_raises_kind("invalid_value", "max_models=") as exception_info:
        kblend.climb(max_models=0)
    assert "--" not in str(exception_info.value)
    assert "--max-models" in cli("climb --max-models 0", 2)


@pytest.mark.parametrize(
    ("command_line", "flag"), [("plan sub --sub sub", "--sub"), ("compare aaa bbb --oof oof --folds 9999", "--folds")]
)
def test_command_line_keeps_flags_in_errors_after_parsing(cli, command_line, flag):
    make_dataset().write_files()
    assert flag in cli(command_line, 2)


def test_blend_and_pool_methods_name_keywords():
    data = make_dataset()
    pool = kblend.load(oof=data.oof, labels=data.y)
    with assert_raises_kind("missing_option", "sub="):
        kblend.stack(pool, folds=0).write("submission.csv")
    with assert_raises_kind("invalid_value", "threshold="):
        pool.plot(threshold="high")
