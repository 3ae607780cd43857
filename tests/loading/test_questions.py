"""Each question of the loader, answered by the option or plan entry that it prints."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import kblend
from kblend.loading import prompts
from tests.helpers import (
    TEST_IDS,
    assert_expected_blend,
    assert_raises_kind,
    compute_expected_blend,
    compute_mean_submission,
    run_stack,
)
from tests.loading.generator import accept_first_choices
from tests.pools import get_submission_values, make_dataset, read_csv, save_table

OOF_IDS = np.arange(600) + 1
DIRECTORIES = {"oof": "oof", "sub": "sub"}


def get_question(**options):
    """Assert that loading stops at a question whose choices the error lists, and return that question."""
    options = options or DIRECTORIES
    question = kblend.plan(**options, output="plan.toml").questions[0]
    with assert_raises_kind("ambiguous", *(choice.description for choice in question.choices)):
        kblend.load(**options)
    return question


def find_choice(question, fragment):
    (choice,) = (choice for choice in question.choices if fragment in (choice.flags or choice.plan_entry))
    return choice


def parse_flags(choice):
    """Return the keyword arguments that are equivalent to the choice's command-line options."""
    options = {}
    for word in shlex.split(choice.flags):
        if word.startswith("--"):
            values = options.setdefault(word.removeprefix("--"), [])
        else:
            values.append(word)
    options = {name: values[0] if len(values) == 1 else values for name, values in options.items()}
    return options | {"pair": [tuple(options["pair"])]} if "pair" in options else options


def write_answered_plan(choice, split, names=None):
    """Add the choice's entry to the sources of `split` in a minimal plan for `oof/` and `sub/`, and return its path.

    The entry is added to the models in `names`, or to all.
    """
    lines = []
    for path in sorted(Path("oof").iterdir()):
        lines.append(f"[models.{path.stem}]")
        for directory in ("oof", "sub"):
            is_answered = directory in split and path.stem in (names or [path.stem])
            (file,) = Path(directory).glob(f"{path.stem}.*")
            lines.append(f'{directory} = {{ file = "{file}"{f", {choice.plan_entry}" if is_answered else ""} }}')
    Path("answered.toml").write_text("\n".join(lines))
    return "answered.toml"


def assert_plan_gives_expected_blend(plan_path, data):
    assert get_submission_values(kblend.stack(plan=plan_path, folds=0)) == pytest.approx(
        compute_expected_blend(data), rel=1e-5, abs=1e-6
    )


def write_arrays(data):
    for name in data.oof:
        save_table(data.oof[name], f"oof/{name}.npy")
        save_table(data.sub[name], f"sub/{name}.npy")
    return data


def write_renamed_submission():
    """Write a project whose only question is whether `sub/ddd_final.csv` belongs to `oof/ddd.csv`."""
    data = make_dataset().write_files()
    Path("sub/ddd.csv").rename("sub/ddd_final.csv")
    return data


def make_log_dataset(mean):
    """Return a regression dataset whose values are near `mean`, as the logarithms of a positive target are."""
    data = make_dataset("regression")
    for split in (data.oof, data.sub):
        split |= {name: mean + (values - 12) / 5 for name, values in split.items()}
    data.y = mean + (data.y - 12) / 5
    return data


def test_target_question():
    data = make_dataset("regression").write_files(
        transform=lambda _, oof, sub: (oof[["id"]].assign(pred=oof["pred_y"]), sub.rename(columns={"y": "pred"}))
    )
    quote = data.y + np.random.default_rng(5).normal(size=600)
    save_table(pd.DataFrame({"id": OOF_IDS, "quote": quote, "price": data.y}), "train.csv")
    question = get_question()
    assert_expected_blend(data, **parse_flags(find_choice(question, "price")))
    pool = kblend.load(**DIRECTORIES, **parse_flags(find_choice(question, "quote")))
    assert pool.y_true[0] == pytest.approx(quote)


def test_metric_units_question():
    data = make_log_dataset(12).write_files()
    save_table(pd.DataFrame({"id": OOF_IDS, "price": np.expm1(data.y)}), "train.csv")
    options = {**DIRECTORIES, "metric": "rmse"}
    with assert_raises_kind("ambiguous") as exception_info:
        kblend.score(**options)
    choices = re.findall(r"labels= ?'?([\w./]+)'?,? target= ?'?(\w+)", str(exception_info.value))
    assert len(choices) == 2
    for (labels, target), convert in zip(choices, (np.asarray, np.expm1)):
        score = kblend.score(**options, labels=labels, target=target).score["aaa"]
        assert score == pytest.approx(root_mean_squared_error(convert(data.y), convert(data.oof["aaa"])))


def test_unnamed_column_with_skill_question():
    data = make_dataset()
    columns = {f"oof_{name}": data.oof[name] for name in ("aaa", "bbb")}
    save_table(pd.DataFrame({"id": OOF_IDS, "y": data.y, **columns, "bureau": data.oof["ccc"]}), "wide.csv")
    question = get_question(oof="wide.csv")
    assert list(kblend.load(oof="wide.csv", **parse_flags(question.choices[0])).models) == ["aaa", "bbb"]
    selected = parse_flags(question.choices[1])["models"]
    scores = kblend.score(oof="wide.csv", models=[selected, "aaa"]).score.to_dict()
    assert scores == pytest.approx(
        {"aaa": roc_auc_score(data.y, data.oof["aaa"]), "bureau": roc_auc_score(data.y, data.oof["ccc"])}
    )


def test_file_without_a_skilled_column_question():
    data = make_dataset("regression").write_files()
    first, second = np.random.default_rng(1).normal(500, 50, (2, 600))
    save_table(pd.DataFrame({"id": OOF_IDS, "y": data.y, "first": first, "second": second}), "oof/oof_eee.csv")
    question = get_question(oof="oof")
    assert list(kblend.load(oof="oof", **parse_flags(question.choices[0])).models) == list(data.oof)
    pool = kblend.load(oof="oof", **parse_flags(find_choice(question, "second")))
    assert pool.oof.take(*pool.models)[0] == pytest.approx(second)


def test_long_table_question():
    data = make_dataset()
    blocks = [
        pd.DataFrame({"id": OOF_IDS, "owner": name, "y": data.y, "pred": values}) for name, values in data.oof.items()
    ]
    save_table(pd.concat(blocks), "oof.csv")
    question = get_question(oof="oof.csv")
    expected = {name: roc_auc_score(data.y, values) for name, values in data.oof.items()}
    assert kblend.score(oof="oof.csv", yes=True).score.to_dict() == pytest.approx(expected)
    assert kblend.score(plan="plan.toml").score.to_dict() == pytest.approx(expected)
    Path("answered.toml").write_text(f'[models.aaa]\noof = {{ file = "oof.csv", {question.choices[0].plan_entry} }}')
    assert kblend.score(plan="answered.toml").score.to_dict() == pytest.approx({"aaa": expected["aaa"]})
    pool = kblend.load(oof="oof.csv", **parse_flags(question.choices[1]))
    assert (len(pool.models), pool.rows) == (1, 2400)


def test_row_order_question():
    data = write_arrays(make_dataset())
    save_table(pd.DataFrame({"id": OOF_IDS, "y": data.y}).sample(frac=1, random_state=0), "train.csv")
    question = get_question()
    assert question.suggestion == "sorted ids"
    assert_plan_gives_expected_blend(write_answered_plan(question.choices[0], ["oof"]), data)
    assert_plan_gives_expected_blend("plan.toml", data)
    assert_expected_blend(data, yes=True)
    pool = kblend.load(plan=write_answered_plan(question.choices[1], ["oof"]))
    assert pool.oof.take("aaa")[0] == pytest.approx(data.oof["aaa"][np.argsort(read_csv("train.csv")["id"])])


def test_test_table_order_question():
    data = write_arrays(make_dataset())
    save_table(pd.DataFrame({"id": OOF_IDS, "y": data.y}), "train.csv")
    save_table(pd.DataFrame({"id": TEST_IDS, "age": 1}), "test.csv")
    save_table(pd.DataFrame({"id": TEST_IDS[::-1], "y": 0.5}), "sample_submission.csv")
    question, expected = get_question(), compute_expected_blend(data)
    for choice, step in zip(question.choices, (-1, 1)):
        submission = run_stack(**parse_flags(choice)).submission
        assert list(submission["id"]) == list(TEST_IDS[::-1])
        assert submission["y"].to_numpy() == pytest.approx(expected[::step])


def test_unrelated_test_array_question():
    data = make_dataset().write_files(transform=lambda _, oof, sub: (oof, sub.assign(id=TEST_IDS[::-1])))
    np.random.default_rng(0).shuffle(data.sub["ddd"])
    Path("sub/ddd.csv").unlink()
    save_table(data.sub["ddd"], "sub/ddd.npy")
    pool = kblend.load(plan=write_answered_plan(get_question().choices[0], ["sub"], ["ddd"]))
    assert pool.test.take("ddd")[0] == pytest.approx(data.sub["ddd"])


def test_file_with_other_rows_question():
    data = make_dataset().write_files()
    save_table(pd.DataFrame({"id": OOF_IDS[:200] + 5000, "prediction": data.oof["aaa"][:200]}), "oof/holdout_preds.csv")
    assert_expected_blend(data, **parse_flags(get_question().choices[0]))
    assert_expected_blend(data, yes=True)


def test_pairing_question():
    data = write_renamed_submission()
    question = get_question()
    assert_expected_blend(data, **parse_flags(find_choice(question, "--pair")))
    assert_expected_blend(data, yes=True)
    assert list(kblend.load(**DIRECTORIES, **parse_flags(find_choice(question, "--exclude"))).models) == [
        "aaa",
        "bbb",
        "ccc",
    ]


def test_pairing_question_for_wide_files():
    data = make_dataset(model_count=2)
    save_table(pd.DataFrame({"id": OOF_IDS, "y": data.y, **data.oof}), "oof/all.csv")
    save_table(pd.DataFrame({"id": TEST_IDS, "aaa": data.sub["aaa"], "pred_final": data.sub["bbb"]}), "sub/all.csv")
    question = get_question()
    lines = [
        "[models.aaa]",
        *(f'{split} = {{ file = "{split}/all.csv", columns = "aaa" }}' for split in ("oof", "sub")),
        "[models.bbb]",
        'oof = { file = "oof/all.csv", columns = "bbb" }',
        find_choice(question, "pred_final").plan_entry,
    ]
    Path("answered.toml").write_text("\n".join(lines))
    assert_plan_gives_expected_blend("answered.toml", data)
    assert list(kblend.load(**DIRECTORIES, **parse_flags(find_choice(question, "--exclude"))).models) == ["aaa"]


def test_class_names_question():
    data = write_arrays(make_dataset("multiclass"))
    save_table(pd.DataFrame({"id": OOF_IDS, "target": data.y}), "train.csv")
    save_table(pd.DataFrame({"id": TEST_IDS, "low": 0.3, "medium": 0.3, "high": 0.4}), "sample_submission.csv")
    question = get_question()
    assert question.suggestion is None
    for choice, classes in zip(question.choices, (["low", "medium", "high"], ["high", "low", "medium"])):
        Path("answered.toml").write_text(
            f'{choice.plan_entry}\n[[patterns]]\noof = "oof/{{name}}.npy"\nsub = "sub/{{name}}.npy"'
        )
        submission = kblend.avg(plan="answered.toml").submission
        assert submission[classes].to_numpy() == pytest.approx(compute_mean_submission(data))


def test_class_column_order_question():
    data = write_arrays(make_dataset("multiclass"))
    save_table(pd.DataFrame({"id": OOF_IDS, "target": data.y}), "train.csv")
    for split, predictions in (("oof", data.oof), ("sub", data.sub)):
        save_table(predictions["bbb"][:, [1, 2, 0]], f"{split}/bbb.npy")
    question = get_question()
    assert_plan_gives_expected_blend(write_answered_plan(question.choices[0], ["oof", "sub"], ["bbb"]), data)
    assert_plan_gives_expected_blend("plan.toml", data)
    assert_expected_blend(data, yes=True)
    pool = kblend.load(plan=write_answered_plan(question.choices[1], ["oof", "sub"], ["bbb"]))
    assert pytest.approx(data.sub["bbb"][:, [1, 2, 0]]) == pool.test.take("bbb").T


def test_scale_of_few_test_rows_question():
    data = make_dataset()
    rows = np.flatnonzero((data.sub["aaa"] > 0.5) & (data.sub["aaa"] < 0.72))[:5]
    data.sub = {name: values[rows] for name, values in data.sub.items()}
    data.write_files(
        transform=lambda name, oof, sub: (
            (oof.assign(pred_y=logit(oof["pred_y"])), sub.assign(y=logit(sub["y"]))) if name == "aaa" else (oof, sub)
        )
    )
    for choice, expected in zip(get_question().choices, (data.sub["aaa"], logit(data.sub["aaa"]))):
        pool = kblend.load(plan=write_answered_plan(choice, ["sub"], ["aaa"]))
        assert pool.test.take("aaa")[0] == pytest.approx(expected)
        assert pool.oof.take("aaa")[0] == pytest.approx(data.oof["aaa"])


def test_log_space_question_from_the_labels():
    data = make_log_dataset(2).write_files(transform=lambda _, oof, sub: (oof.assign(y=np.expm1(oof["y"])), sub))
    question = get_question()
    for fragment, convert in (("expm1", np.expm1), ("as is", np.asarray)):
        choice = find_choice(question, fragment)
        options = (
            DIRECTORIES | parse_flags(choice) if choice.flags else {"plan": write_answered_plan(choice, ["oof", "sub"])}
        )
        pool = kblend.load(**options)
        assert pool.oof.take("aaa")[0] == pytest.approx(convert(data.oof["aaa"]))
        assert pool.test.take("aaa")[0] == pytest.approx(convert(data.sub["aaa"]))


def test_log_space_question_from_the_sample():
    data = make_log_dataset(12).write_files()
    save_table(pd.DataFrame({"id": TEST_IDS, "y": 170_000.0}), "sample_submission.csv")
    question, expected = get_question(), compute_expected_blend(data)
    for choice, convert in zip(question.choices, (np.expm1, np.exp)):
        assert get_submission_values(run_stack(**parse_flags(choice))) == pytest.approx(convert(expected), rel=1e-7)
    assert_plan_gives_expected_blend(write_answered_plan(question.choices[2], ["oof", "sub"]), data)


def test_log_space_question_without_labels():
    data = make_log_dataset(12)
    data.write_files(transform=lambda name, oof, sub: (oof, sub if name == "bbb" else sub.assign(y=np.expm1(sub["y"]))))
    question = get_question(sub="sub")
    for fragment, names in (("--exclude", ["aaa", "ccc", "ddd"]), ("expm1", list(data.sub))):
        values = get_submission_values(kblend.avg(sub="sub", **parse_flags(find_choice(question, fragment))))
        assert values == pytest.approx(np.mean([np.expm1(data.sub[name]) for name in names], axis=0))


@pytest.mark.parametrize("is_test_converted", [False, True])
def test_test_units_question(is_test_converted):
    def transform(name, oof, sub):
        if name != "bbb":
            return oof, sub
        oof = oof.assign(label=oof["y"] - 1, pred_y=oof["pred_y"] - 1)
        return oof, sub if is_test_converted else sub.assign(y=sub["y"] - 1)

    data = make_dataset("regression").write_files(transform=transform)
    choice = find_choice(get_question(), "as is" if is_test_converted else "divided")
    assert_plan_gives_expected_blend(write_answered_plan(choice, ["sub"], ["bbb"]), data)


def test_unfilled_zeros_question():
    data = make_dataset()
    for split in (data.oof, data.sub):
        split["bbb"] = split["bbb"].round(1)
    data.oof["bbb"][:150] = 0
    data.write_files()
    question = get_question()
    for fragment, row_count in (("unfilled", np.count_nonzero(data.oof["bbb"])), ("predictions", 600)):
        plan_path = write_answered_plan(find_choice(question, fragment), ["oof"], ["bbb"])
        assert kblend.load(plan=plan_path, force=True).rows == row_count


@pytest.mark.parametrize("evidence", ["submissions", "sample"])
def test_partial_output_question(evidence):
    data = make_dataset("multilabel")
    columns = ["id", "red", "round"] if evidence == "submissions" else ["id", "red"]
    data.write_files(transform=lambda _, oof, sub: (oof[["id", "pred_red"]], sub[columns]))
    save_table(data.build_frames("aaa")[0][["id", "red", "round"]], "train.csv")
    if evidence == "sample":
        save_table(pd.DataFrame({"id": TEST_IDS, "red": 0.5, "round": 0.5}), "sample_submission.csv")
    submission = kblend.avg(**DIRECTORIES, **parse_flags(get_question().choices[0])).submission
    assert list(submission) == ["id", "red"]
    assert submission["red"].to_numpy() == pytest.approx(compute_mean_submission(data)[:, 0])


def test_yes_does_not_answer_a_question_without_a_suggestion():
    make_dataset().write_files()
    Path("sub/ddd.csv").rename("sub/final.csv")
    assert get_question().suggestion is None
    with assert_raises_kind("ambiguous"):
        run_stack(yes=True, force=True)
    with assert_raises_kind("plan", "unanswered"):
        kblend.load(plan="plan.toml")
    accept_first_choices("plan.toml")
    assert list(kblend.load(plan="plan.toml").models) == ["aaa", "bbb", "ccc"]


def test_yes_option_accepts_the_suggestion(cli):
    data = write_renamed_submission()
    assert "--yes" in cli("stack --oof oof --sub sub -o out.csv", 1)
    assert not Path("out.csv").exists()
    assert "sub/ddd_final.csv" in cli("stack --oof oof --sub sub --folds 0 --yes -o out.csv")
    assert read_csv("out.csv")["y"].to_numpy() == pytest.approx(compute_expected_blend(data))


@pytest.mark.parametrize("is_wide", [False, True])
def test_models_option_selects_files_and_columns(cli, is_wide):
    data = make_dataset()
    if is_wide:
        save_table(pd.DataFrame({"id": OOF_IDS, "y": data.y, **data.oof}), "oof/all.csv")
        save_table(pd.DataFrame({"id": TEST_IDS, **data.sub}), "sub/all.csv")
    else:
        data.write_files()
    cli("avg --oof oof --sub sub --models aaa --models 'c*' -o out.csv")
    assert read_csv("out.csv")["y"].to_numpy() == pytest.approx((data.sub["aaa"] + data.sub["ccc"]) / 2)
    with assert_raises_kind("no_match", "zebra", error_type=kblend.UsageError):
        kblend.load(**DIRECTORIES, models=["aaa", "zebra"])


@pytest.fixture
def set_terminal_input(monkeypatch):
    """Return a function that makes the session interactive, with the given text on stdin."""
    monkeypatch.setattr(prompts, "is_interactive", lambda: True)
    return lambda text: monkeypatch.setattr("sys.stdin", io.StringIO(text))


@pytest.mark.parametrize(("reply", "model_count"), [("\n", 4), ("1\n", 4), ("2\n", 3), ("7\nx\n2\n", 3)])
def test_terminal_answer_is_applied_and_saved(set_terminal_input, reply, model_count, capsys):
    write_renamed_submission()
    set_terminal_input(reply + "y\n")
    models = kblend.load(**DIRECTORIES).models
    assert len(models) == model_count
    output = capsys.readouterr()
    assert "sub/ddd_final.csv" in output.err and not output.out
    set_terminal_input("")
    assert sorted(kblend.load().models) == sorted(models)


@pytest.mark.parametrize("reply", ["q\n", ""])
def test_quitting_the_prompt_raises_the_question(set_terminal_input, reply):
    write_renamed_submission()
    set_terminal_input(reply)
    with assert_raises_kind("ambiguous", "sub/ddd_final.csv"):
        kblend.load(**DIRECTORIES)
    assert not Path("kblend.toml").exists()


def test_answers_are_not_saved_if_declined_or_over_an_existing_plan(set_terminal_input):
    data = write_renamed_submission()
    set_terminal_input("1\nn\n")
    assert_expected_blend(data)
    assert not Path("kblend.toml").exists()
    Path("kblend.toml").write_text("# Existing plan")
    set_terminal_input("1\ny\n")
    assert_expected_blend(data)
    assert Path("kblend.toml").read_text() == "# Existing plan"


def test_default_plan_provides_the_inputs_and_the_metric(cli):
    make_dataset().write_files()
    Path("kblend.toml").write_text('metric = "logloss"\n[[patterns]]\noof = "oof/{name}.csv"\nsub = "sub/{name}.csv"')
    assert cli("stack --json")["metric"] == "logloss"
    assert cli("stack --metric auc --json")["metric"] == "auc"
    assert cli("stack --oof oof --sub sub --json")["metric"] == "auc"


def test_default_plan_does_not_run_a_custom_metric():
    make_dataset().write_files()
    Path("custom.py").write_text("open('imported', 'w').close()\ndef score(y_true, y_pred):\n    return 0.5")
    Path("kblend.toml").write_text('metric = "custom.py:score"\n[[patterns]]\noof = "oof/{name}.csv"')
    with assert_raises_kind("plan", "kblend.toml", "metric"):
        kblend.score()
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("top_entry", "source_entry", "expected_fragment"),
    [
        ("id = [", "", "line"),
        ("id = { a = 1 }", "", "id"),
        ('task = "ranking"', "", "ranking"),
        ('classes = ["a", "a"]', "", "classes"),
        ('task = "binary"\nclasses = ["a", "b", "c"]', "", "classes"),
        ("target = []", "", "target"),
        ('inverse = "sqrt"', "", "sqrt"),
        ("labels = 3", "", "labels"),
        ("patterns = 3", "", "patterns"),
        ('blend_in_logs = "yes"', "", "blend_in_logs"),
        ("", ', scale = "logs"', "logs"),
        ("", ", divisor = 0", "divisor"),
        ("", ", offset = inf", "offset"),
        ("", ', divisor = "ten"', "divisor"),
        ("", ", columns = []", "columns"),
        ("", ", levels = [1, 2]", "levels"),
        ("", ', zeros = "maybe"', "maybe"),
        ("", ', repeats = "no"', "repeats"),
        ("", ', column = "pred_y"', "column"),
    ],
)
def test_malformed_plan_entry_is_named_in_the_error(top_entry, source_entry, expected_fragment):
    make_dataset(model_count=1).write_files()
    Path("plan.toml").write_text(f'{top_entry}\n[models.aaa]\noof = {{ file = "oof/aaa.csv"{source_entry} }}')
    with assert_raises_kind("plan", "plan.toml", expected_fragment):
        kblend.load(plan="plan.toml")


@pytest.mark.parametrize(
    ("source_entry", "kind", "expected_fragment"),
    [
        ('columns = "absent"', "columns", "absent"),
        ('where = "y=7"', "columns", "y=7"),
        ('id = "absent"', "columns", "absent"),
        ('order = "backwards"', "row_order", "backwards"),
    ],
)
def test_plan_entry_that_does_not_fit_its_file_is_named_in_the_error(source_entry, kind, expected_fragment):
    make_dataset(model_count=2).write_files()
    Path("plan.toml").write_text(
        f'[models.aaa]\noof = "oof/aaa.csv"\n[models.bbb]\noof = {{ file = "oof/bbb.csv", {source_entry} }}'
    )
    with assert_raises_kind(kind, "oof/bbb.csv", expected_fragment):
        kblend.load(plan="plan.toml")


def test_classifier_enters_an_ordinal_regression_as_its_expected_value():
    random, levels = np.random.default_rng(0), np.array([1, 2, 4, 5])
    y_true = random.choice(levels, 850)
    regression = y_true + random.normal(0, 0.8, 850)
    probabilities = softmax(-((levels - (y_true + random.normal(0, 0.8, 850))[:, None]) ** 2), axis=1)
    frames = {
        "ridge": pd.DataFrame({"pred": regression}),
        "net": pd.DataFrame(probabilities, columns=levels).add_prefix("prob_"),
    }
    for name, frame in frames.items():
        save_table(frame[:600].assign(id=OOF_IDS, target=y_true[:600]), f"oof/{name}.csv")
        save_table(frame[600:].assign(id=TEST_IDS), f"sub/{name}.csv")
    blend = kblend.avg(**DIRECTORIES, metric="rmse", save="blend.json")
    expected = (regression + probabilities @ levels)[600:] / 2
    assert get_submission_values(blend) == pytest.approx(expected)
    assert get_submission_values(kblend.apply("blend.json", sub="sub")) == pytest.approx(expected)


def test_label_column_keeps_the_submissions_positive_rate():
    data = make_dataset()
    for split in (data.oof, data.sub):
        split |= {name: expit(logit(values) - 0.5) for name, values in split.items()}
    data.write_files(transform=lambda _, oof, sub: (oof, sub[["id"]].assign(prob=sub["y"], y=(sub["y"] > 0.2) * 1)))
    save_table(pd.DataFrame({"id": TEST_IDS, "prob": 0.5, "y": 0}), "sample.csv")
    submission = run_stack(sample="sample.csv").submission
    assert submission["prob"].to_numpy() == pytest.approx(compute_expected_blend(data))
    expected_rate = np.median([np.mean(values > 0.2) for values in data.sub.values()])
    assert submission["y"].mean() == pytest.approx(expected_rate, abs=0.05)
    assert submission.sort_values("prob")["y"].is_monotonic_increasing
