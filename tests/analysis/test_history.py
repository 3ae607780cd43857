import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset

KAGGLE_HEADER = "ref,fileName,date,description,status,publicScore,privateScore"
START, DAY = 1_700_000_000, 86_400


def test_history_compares_cv_scores_with_recorded_leaderboard_scores(cli):
    make_dataset().write_files()
    commands = {"a.csv": "stack", "b.csv": "climb --max-models 1", "c.csv": "climb --max-models 2"}
    scores = {
        name: cli(f"{command} --oof oof --sub sub -o {name} --json")["cv_score"] for name, command in commands.items()
    }
    note_arguments = " ".join(f"--note {name} {score - 0.01}" for name, score in scores.items())
    history = cli(f"history {note_arguments} --json")
    assert {row["output"]: row["cv_score"] for row in history["blends"]} == scores
    agreement = history["agreement"][0]
    assert (agreement["spearman"], agreement["mean_gap"]) == pytest.approx((1, -0.01))
    assert agreement["pairs"] == agreement["pairs_in_same_order"] == 3
    assert "3 of 3 pairs" in cli("history")
    assert kblend.history()["leaderboard"].notna().all()


def format_time(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M:%S")


def write_listing(*rows):
    """Write (file name, timestamp, score) rows as Kaggle's client prints them."""
    lines = [f"1,{name},{format_time(time)},tried it,SubmissionStatus.COMPLETE,{score}," for name, time, score in rows]
    Path("lb.csv").write_text("\n".join([KAGGLE_HEADER, *lines]))


def write_output(cli, arguments, timestamp):
    cli(f"{arguments} --oof oof --sub sub -o a.csv")
    os.utime("a.csv", (timestamp, timestamp))


def test_submissions_are_matched_with_the_version_that_existed_at_their_time(cli):
    make_dataset().write_files()
    for day, command in enumerate(("stack", "climb", "avg")):
        write_output(cli, command, START + day * DAY)
    write_listing(("a.csv", START + DAY + 60, 0.82), ("a.csv", START + 60, 0.81), ("a.csv", START - 60, 0.5))
    for _ in range(2):
        history = cli("history --lb lb.csv --json")
        scores = [(row["command"], row["leaderboard"]) for row in history["blends"]]
        assert scores == [("stack", 0.81), ("climb", 0.82), ("avg", None)] and not history["submissions"]


def test_rewriting_the_same_bytes_keeps_the_first_time(cli):
    make_dataset().write_files()
    for day in range(3):
        write_output(cli, "stack", START + day * DAY)
    write_listing(("a.csv", START + 60, 0.81))
    assert [row["leaderboard"] for row in cli("history --lb lb.csv --json")["blends"]] == [0.81]


def test_only_the_latest_unscored_versions_are_kept(cli, monkeypatch):
    monkeypatch.setattr("kblend.analysis.history.MAX_UNSCORED_VERSIONS", 1)
    make_dataset().write_files()
    for weight in range(1, 5):
        kblend.avg(sub="sub", weights=[weight, 1, 1, 1], output="a.csv", message=f"weight {weight}")
        kblend.history(note={"a.csv": 0.8} if weight == 1 else None)
    assert list(kblend.history()["message"]) == ["weight 1", "weight 3", "weight 4"]


def test_history_shows_messages_and_model_changes(cli):
    data = make_dataset().write_files()
    cli("stack --oof oof --sub sub --exclude ddd -o a.csv --message '[bold]first'")
    data.oof["bbb"] = data.oof["bbb"] ** 1.1
    data.write_files()
    cli("stack --oof oof --sub sub --exclude aaa -o a.csv -m second")
    cli("apply a.csv --sub sub -o b.csv")
    rows = cli("history --json")["blends"]
    assert [(row["message"], row["added"], row["removed"], row["retrained"]) for row in rows] == [
        ("[bold]first", [], [], []),
        ("second", ["ddd"], ["aaa"], ["bbb"]),
        (None, [], [], []),
    ]
    assert "[bold]first" in cli("history")


def test_history_lists_models_and_external_submissions(cli):
    make_dataset().write_files()
    model_scores = cli("stack --oof oof --sub sub -o a.csv --json")["models"]
    kblend.history(lb={"bbb.csv": 0.7, "notebook.csv": 0.9})
    kblend.history(lb={"notebook.csv": 0.9}, note={"sub/bbb.csv": 0.75})
    rows = cli("history --json")["submissions"]
    assert [(row["output"], row["command"], row["cv_score"], row["leaderboard"]) for row in rows] == [
        ("notebook.csv", "external", None, 0.9),
        ("sub/bbb.csv", "model", model_scores["bbb"], 0.75),
    ]
    assert len(kblend.history()) == 3
    with assert_raises_kind("recipe_not_found", "sub"):
        kblend.history(note={"ccc.csv": 0.7})


def test_model_retrained_around_its_submission_has_no_cv_score(cli):
    data = make_dataset().write_files()
    cli("stack --oof oof --sub sub -o first.csv")
    os.utime("first.csv", (START, START))
    data.oof["bbb"] = data.oof["bbb"] ** 1.1
    data.write_files()
    cli("stack --oof oof --sub sub -o second.csv")
    write_listing(("aaa.csv", START + DAY, 0.8), ("bbb.csv", START + DAY, 0.7))
    assert [row["cv_score"] is None for row in cli("history --lb lb.csv --json")["submissions"]] == [False, True]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lb.csv", "a.csv,0.8\nb.csv,0.7\n"),
        ("lb.csv", "note,private,file,score\nx,0.1,a.csv,0.8\ny,0.2,b.csv,0.7\n"),
        (
            "lb.csv",
            f'Next Page Token = abc\n{KAGGLE_HEADER}\n1,a.csv,2026-05-01 10:00:00,"x,\ny",complete,0.8,0.1\n\n'
            f"{KAGGLE_HEADER},url\n2,b.csv,2026-05-02 10:00:00.5,,complete,0.7,,x\n3,c.csv,2026-05-02,,error,0.6,,\n",
        ),
        (
            "lb.json",
            'Token = abc\n[\n  {"fileName": "a.csv", "date": "2026-05-01T10:00:00Z", "publicScore": "0.8"}\n]\n'
            '[{"file_name": "b.csv", "date": "2026-05-02", "public_score": 0.7}, {"publicScore": null}]',
        ),
    ],
    ids=["two columns", "extra columns", "pages", "json pages"],
)
def test_leaderboard_formats(name, content):
    Path(name).write_text(content)
    history = kblend.history(lb=name)
    assert dict(zip(history["output"], history["leaderboard"])) == {"a.csv": 0.8, "b.csv": 0.7}


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("lb.json", '[{"fileName": "a.csv", ', "leaderboard"),
        ("lb.csv", "x,y,z\na.csv,0.8,0.7\n", "leaderboard"),
        ("lb.csv", "file,score\na.csv,0.8\na.csv,0.7\n", "leaderboard"),
        ("lb.csv", "file,score,date\na.csv,0.8,last Monday\n", "not_a_time"),
    ],
)
def test_invalid_leaderboard_is_rejected(name, content, kind):
    Path(name).write_text(content)
    with assert_raises_kind(kind, name):
        kblend.history(lb=name)
