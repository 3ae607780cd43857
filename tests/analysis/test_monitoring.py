import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import FAULTS, get_submission_values, make_dataset, save_table, simulate_monitoring

NO_FAULT, BEST_MODEL_SHUFFLED, ALL_MODELS_SHUFFLED, MODEL_UNAVAILABLE = FAULTS
MONITOR_COMMAND = "monitor blend.json --oof live/oof --period week"


def write_monitoring_files(biased_week_count):
    """Save a blend and 12 weeks of new predictions, of which the last weeks of model ccc are biased."""
    kblend.climb(make_dataset("regression", row_count=2000).load_pool(), save="blend.json")
    live, weeks = make_dataset("regression", row_count=2400, seed=1), np.arange(2400) // 200 + 1
    live.oof["ccc"] += 9 * (weeks > 12 - biased_week_count)
    labels = [f"week {week}" for week in weeks]
    return live.write_files("live", transform=lambda name, oof, sub: (oof.assign(week=labels), sub))


def test_monitor_reports_a_biased_model_and_writes_the_fallback_recipe(cli):
    live = write_monitoring_files(biased_week_count=3)
    result = cli(f"{MONITOR_COMMAND} --fallback fallback.json --json", 1)
    assert [row["trailing"] for row in result["periods"]] == [False] * 9 + [True] * 3
    expected_rmse = np.sqrt(np.mean((live.oof["bbb"] - live.y)[:200] ** 2))
    assert result["periods"][0]["models"]["bbb"] == pytest.approx(expected_rmse)
    assert [row["model"] for row in result["members"] if row["degraded"]] == ["ccc"]
    assert [row["model"] for row in result["members"] if row["drifted"]] == ["ccc"]
    fallback = kblend.apply("fallback.json", sub="live/sub")
    assert get_submission_values(fallback) == pytest.approx(live.sub[result["fallback"]])


def test_monitor_acts_only_when_the_whole_window_is_affected(cli):
    write_monitoring_files(biased_week_count=2)
    assert "Keep the blend" in cli(MONITOR_COMMAND)
    assert "Roll back" in cli(f"{MONITOR_COMMAND} --patience 2", 1)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize(
    ("fault", "expected_actions", "expected_drop"),
    [
        (NO_FAULT, ["keep"], []),
        (BEST_MODEL_SHUFFLED, ["roll back", "drop"], ["aaa"]),
        (ALL_MODELS_SHUFFLED, ["retrain"], []),
        (MODEL_UNAVAILABLE, ["drop"], ["bbb"]),
    ],
)
def test_recommended_action_matches_the_fault(task, fault, expected_actions, expected_drop):
    report = simulate_monitoring(task, fault, seed=0)
    assert report.action in expected_actions
    assert report.roll_back == (fault != NO_FAULT)
    assert report.drop == expected_drop
    assert (report.fallback == "aaa") == (fault != BEST_MODEL_SHUFFLED)
    assert len(report.periods) == 10
    assert repr(report).count(report.action.capitalize()) == 1


@pytest.mark.parametrize("labeled_count", [0, 1400])
def test_drift_is_detected_in_periods_without_labels(cli, labeled_count):
    data, weeks = make_dataset("regression", row_count=2000), np.arange(2000) // 200
    kblend.stack(data.load_pool(), save="blend.json")
    data.oof["bbb"] += 2 * (weeks > 6)
    save_table(pd.DataFrame({"id": range(2000), "week": weeks, **data.oof}), "live.csv")
    save_table(pd.DataFrame({"id": range(labeled_count), "target": data.y[:labeled_count]}), "outcomes.csv")
    label_argument = "--labels outcomes.csv" if labeled_count else ""
    result = cli(f"monitor blend.json --oof live.csv --period week {label_argument} --json")
    assert [row["model"] for row in result["members"] if row["drifted"]] == ["bbb"]
    assert [row["blend"] is not None for row in result["periods"]] == [week < labeled_count / 200 for week in range(10)]


def test_periods_with_an_ambiguous_order_are_rejected():
    data = make_dataset()
    blend = kblend.stack(data.load_pool())
    periods = np.repeat(["01/02/2024", "02/01/2024"], 300)
    with assert_raises_kind("period", "01/02/2024", error_type=kblend.DataError):
        kblend.monitor(blend, oof=data.oof, labels=data.y, period=periods)
