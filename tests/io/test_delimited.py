from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import assert_expected_blend, assert_raises_kind, compute_expected_blend, run_stack
from tests.pools import get_submission_values, make_dataset


def build_blank_row(text):
    return "," * text.partition("\n")[0].count(",")


TEXT_TRANSFORMS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title": lambda text: "Predictions, week 3\n\n" + text,
    "padded title": lambda text: "Predictions" + build_blank_row(text) + "\n" + text,
    "blank rows": lambda text: text.replace("\n", "\n\n", 3) + build_blank_row(text) + "\n  \n",
    "spaces": lambda text: text.replace(",", ", "),
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"\n',
}


@pytest.mark.parametrize("dialect", TEXT_TRANSFORMS)
def test_spreadsheet_dialects_give_the_same_blend(dialect):
    dataset = make_dataset().write_files()
    for path in map(Path, ("oof/aaa.csv", "sub/aaa.csv", "oof/ccc.csv")):
        path.write_bytes(TEXT_TRANSFORMS[dialect](path.read_text()).encode())
    assert list(assert_expected_blend(dataset).submission.columns) == ["id", "y"]


@pytest.mark.parametrize("id_prefix", ["", "row_"])
@pytest.mark.parametrize("extra_row", ["total", "units"])
def test_row_of_totals_or_units_is_not_read_as_a_label(id_prefix, extra_row):
    def add_id_prefix_and_drop_target(name, oof, sub):
        return oof.assign(id=id_prefix + oof["id"].astype(str)).drop(columns="y"), sub

    dataset = make_dataset().write_files(transform=add_id_prefix_and_drop_target)
    lines = [f"{id_prefix}{index + 1},{label}" for index, label in enumerate(dataset.y)]
    lines = [*lines, f"Total,{dataset.y.sum()}"] if extra_row == "total" else [",-", *lines]
    Path("labels.csv").write_text("\n".join(["id,y", *lines]))
    blend = run_stack(labels="labels.csv")
    assert (blend.pool.task.kind, blend.pool.rows) == ("binary", 600)
    tolerance = 0.02 if id_prefix else 1e-6
    assert get_submission_values(blend) == pytest.approx(compute_expected_blend(dataset), abs=tolerance)


def test_total_is_kept_among_text_ids():
    for name, value in (("a", 1.5), ("b", 2.5)):
        Path(f"{name}.csv").write_text(f"region,sales\nNorth,{value}\nSouth,{value}\nTotal,{2 * value}\n")
    assert kblend.avg(["a.csv", "b.csv"]).submission["sales"].tolist() == [2, 2, 4]


def test_headerless_files_give_the_same_blend():
    dataset = make_dataset().write_files()
    np.savetxt("oof/bbb.csv", dataset.oof["bbb"])
    pd.DataFrame(dataset.oof["ccc"]).to_csv("oof/ccc.csv", index=False)
    dataset.build_frames("bbb")[1].sample(frac=1).to_csv("sub/bbb.csv", index=False, header=False)
    assert_expected_blend(dataset)


def test_comma_that_could_separate_decimals_or_thousands_is_rejected():
    Path("a.csv").write_text('id,price\n1,"1,234"\n2,"5,678"\n')
    with assert_raises_kind("not_a_number", "a.csv", "'1,234'", error_type=kblend.DataError):
        kblend.avg(["a.csv"], method="mean")
