from pathlib import Path

import pytest
from scipy.stats import rankdata

import kblend
from tests.pools import get_submission_values, make_dataset, read_csv, save_table


def test_external_submission_is_mixed_at_fixed_weight(cli):
    data = make_dataset().write_files()
    public = data.build_frames("aaa")[1].assign(y=data.sub["bbb"] ** 2)
    save_table(public.sample(frac=1), "sub/public.csv")
    unmixed = cli("stack --oof oof --sub sub -o unmixed.csv --json")
    assert "unvalidated: 25% public" in cli("stack --oof oof --sub sub --mix sub/public.csv=0.25 -o out.csv")
    assert read_csv("out.csv")["y"].to_numpy() == pytest.approx(
        0.75 * read_csv("unmixed.csv")["y"] + 0.25 * public["y"]
    )
    assert cli("apply out.csv.kblend.json --sub sub -o again.csv --json")["cv_score"] == unmixed["cv_score"]
    assert Path("again.csv").read_bytes() == Path("out.csv").read_bytes()


def test_external_submission_is_ranked_in_rank_space():
    data = make_dataset()
    public = data.sub["bbb"] ** 3
    unmixed, mixed = (
        get_submission_values(kblend.climb(data.load_pool(), space="rank", mix=mix))
        for mix in (None, {"public": (public, 0.5)})
    )
    assert mixed == pytest.approx((unmixed + (rankdata(public) - 0.5) / 250) / 2)
