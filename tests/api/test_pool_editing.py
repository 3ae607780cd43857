import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import TASKS, get_submission_values, make_dataset


@pytest.mark.parametrize("task", TASKS)
def test_added_array_gives_the_same_blend_as_a_loaded_one(task):
    data = make_dataset(task)
    full = data.load_pool()
    reduced = full[["bbb", "aaa", "ccc"]]
    extended = reduced.add("ddd", oof=data.oof["ddd"], sub=data.sub["ddd"])
    assert "ddd" in extended and "ddd" not in reduced
    assert get_submission_values(kblend.stack(extended)) == pytest.approx(get_submission_values(kblend.stack(full)))
    assert extended.to_frame("sub")["ddd"].to_numpy() == pytest.approx(data.sub["ddd"])


def test_added_files_are_aligned_by_id_and_recorded_in_the_recipe():
    def shuffle(name, *frames):
        return [frame.sample(frac=1, random_state=0) if name == "ddd" else frame for frame in frames]

    data = make_dataset().write_files(transform=shuffle)
    pool = kblend.load("oof", "sub", exclude="ddd").add("ddd", oof="oof/ddd.csv", sub="sub/ddd.csv")
    assert pool.to_frame().loc[np.arange(600) + 1, "ddd"].to_numpy() == pytest.approx(data.oof["ddd"])
    blend = kblend.stack(pool, save="blend.json")
    assert get_submission_values(kblend.apply("blend.json", sub="sub")) == pytest.approx(get_submission_values(blend))


def test_added_blend_contributes_its_held_out_predictions():
    pool = make_dataset().load_pool()
    blend = kblend.stack(pool, time=np.arange(600))
    extended = pool.add("level1", blend)
    assert extended.rows == blend.oof.count() < 600
    pd.testing.assert_series_equal(extended.to_frame()["level1"], blend.oof, check_names=False)
    assert extended.to_frame("sub")["level1"].to_numpy() == pytest.approx(get_submission_values(blend))
    assert kblend.climb(extended, output="out.csv").cv_score


def test_added_blend_is_aligned_by_id():
    data = make_dataset().write_files()
    data.write_files("reversed", transform=lambda name, oof, sub: (oof[::-1], sub[::-1]))
    blend = kblend.stack(oof="reversed/oof", sub="reversed/sub")
    pool = kblend.load("oof", "sub").add("level1", blend)
    assert (pool.to_frame()["level1"] - blend.oof).abs().max() == 0
    assert (pool.to_frame("sub")["level1"] - blend.submission.set_index("id").y).abs().max() < 1e-9


def test_avg_treats_a_blend_as_its_submission():
    make_dataset().write_files()
    first, second = (command(oof="oof", sub="sub") for command in (kblend.stack, kblend.climb))
    expected = 0.75 * get_submission_values(first) + 0.25 * get_submission_values(second)
    for inputs in ([first, second], {"a": first, "b": second}, [first, second.write("second.csv")]):
        assert get_submission_values(kblend.avg(inputs, weights=[3, 1])) == pytest.approx(expected)


def test_invalid_edits_are_rejected():
    data = make_dataset()
    pool, oof, sub = data.load_pool(), data.oof["aaa"], data.sub["aaa"]
    with assert_raises_kind("invalid_value", "aaa"):
        pool.add("aaa", oof=oof, sub=sub)
    with assert_raises_kind("missing_option", "sub"):
        pool.add("new", oof=oof)
    with assert_raises_kind("labels"):
        pool.add("new", kblend.stack(make_dataset(seed=1).load_pool()))
    with assert_raises_kind("choice", "zzz"):
        pool[["aaa", "zzz"]]
    with pytest.raises(kblend.DataError):
        pool.add("new", oof=oof[:-7], sub=sub)
