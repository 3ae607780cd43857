from pathlib import Path

import numpy as np

import kblend
from kblend.api.blend_plots import BLEND_PLOT_KINDS
from tests.helpers import load_markup_pool
from tests.pools import make_dataset


def test_every_plot_kind_renders_a_distinct_png():
    blend = kblend.climb(load_markup_pool(), time=np.arange(600), window=200, folds=3, prune=True, metric="f1")
    images = [blend.plot(kind)._repr_png_() for kind in BLEND_PLOT_KINDS]
    assert all(image.startswith(b"\x89PNG") for image in images)
    assert len(set(images)) == len(BLEND_PLOT_KINDS)
    bars = blend.plot("weights").axes[0].patches
    assert max(bar.get_width() for bar in bars) == blend.weights.max()


def test_plot_option_writes_a_file_for_each_command(cli):
    make_dataset().write_files()
    for command in (
        "corr sub",
        "score --oof oof",
        "check --oof oof --sub sub",
        "stack --oof oof --plot-kind reliability",
    ):
        cli(f"{command} --plot {command.split()[0]}.svg")
    assert {path.stem for path in Path().glob("*.svg")} == {"corr", "score", "check", "stack"}
    assert "Brier" in Path("stack.svg").read_text(encoding="utf-8")


def test_result_frames_have_a_default_plot():
    pool = make_dataset().load_pool()
    assert "Pearson" in kblend.corr(pool).plot().get_suptitle()
    assert "diversity" in kblend.score(pool).plot().get_suptitle()


def test_diversity_plot_keeps_the_least_correlated_model():
    data, rng = make_dataset("regression"), np.random.default_rng(1)
    oof = {f"seed{seed}": data.oof["aaa"] + 0.1 * rng.normal(size=600) for seed in range(40)}
    pool = kblend.load(oof=oof | {"outlier": data.oof["bbb"] + 2 * rng.normal(size=600)}, labels=data.y)
    labels = [label.get_text() for label in pool.plot("diversity").axes[0].get_yticklabels()]
    assert len(labels) < 41 and labels[-1].startswith("outlier")
