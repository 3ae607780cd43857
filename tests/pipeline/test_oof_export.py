import numpy as np
import pytest

import kblend
from tests.pools import TASKS, get_submission_values, make_dataset, read_csv


@pytest.mark.parametrize("task", TASKS)
def test_saved_oof_loads_as_next_level_model(cli, task):
    make_dataset(task).write_files()
    metric = "rmse" if task in ("regression", "multitarget") else "logloss"
    first = cli(
        f"stack --oof oof --sub sub --metric {metric} --folds 4 --save-oof next/oof/stack.csv -o first.csv --json"
    )
    cli(f"climb --oof oof --sub sub --metric {metric} --folds 4 --save-oof next/oof/climb.csv")
    second = cli(f"climb --oof next/oof --sub next/sub --metric {metric} -o second.csv --json")
    assert second["models"]["stack"] == pytest.approx(first["cv_score"]) and second["gain"]["folds"] == 4
    assert read_csv("next/sub/stack.csv").equals(read_csv("first.csv"))
    assert list(read_csv("second.csv")) == list(read_csv("first.csv"))


def test_blend_oof_and_submission_feed_next_level_in_memory():
    data = make_dataset()
    blends = {"stack": kblend.stack(data.load_pool()), "climb": kblend.climb(data.load_pool(), calibrate="platt")}
    top = kblend.avg(
        oof={name: blend.oof for name, blend in blends.items()},
        sub={name: blend.submission for name, blend in blends.items()},
        labels=data.y,
    )
    assert get_submission_values(top) == pytest.approx(
        np.mean([get_submission_values(blend) for blend in blends.values()], axis=0)
    )
