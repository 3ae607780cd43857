"""The leaderboard scores that `kblend history` stores in recipes."""

from pathlib import Path

from tests.pools import make_dataset


def test_history_records_scores_and_groups_by_folds(cli):
    make_dataset().write_files()
    for line in ("stack -o a.csv", "climb -o b.csv", "stack --seed 1 -o c.csv"):
        cli(f"{line} --oof oof --sub sub")
    Path("lb.txt.csv").write_text("a.csv,0.81\nb.csv,0.8\nc.csv,0.79\nother.csv,0.5\n")
    assert "not comparable" in cli("history --lb lb.txt.csv")
    output = cli("history --json")
    assert [row["leaderboard"] for row in output["blends"]] == [0.81, 0.8, 0.79]
    assert [row["blends"] for row in output["agreement"]] == [2, 1]
