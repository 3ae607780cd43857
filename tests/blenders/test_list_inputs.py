"""Which files are accepted as list predictions."""

import numpy as np
import pandas as pd
import pytest

import kblend
from tests.blenders.list_datasets import ROW_COUNT, TRAIN_ROW_COUNT, compute_average_precision, write_list_dataset
from tests.pools import save_table


def generate_run_length_mask(rng):
    starts = np.cumsum(rng.integers(10, 900, rng.integers(2, 6)))
    return " ".join(f"{start} {rng.integers(1, 9)}" for start in starts)


def generate_scored_boxes(rng):
    return " ".join(f"{rng.random():.2f} 1 2 3 4" for _ in range(rng.integers(1, 4)))


def generate_boxes(rng):
    return " ".join(map(str, rng.integers(900, size=4 * rng.integers(1, 4))))


def generate_token_span(rng):
    return " ".join(map(str, rng.integers(300) + np.arange(rng.integers(3, 9))))


@pytest.mark.parametrize(
    ("generate_cell", "expected_format"),
    [
        (generate_run_length_mask, "masks"),
        (generate_scored_boxes, "boxes"),
        (generate_boxes, "boxes"),
        (generate_token_span, "spans"),
    ],
)
def test_masks_boxes_and_spans_are_rejected(generate_cell, expected_format):
    rng = np.random.default_rng(0)
    sub = {
        name: pd.DataFrame({"id": range(99), "prediction": [generate_cell(rng) for _ in range(99)]}) for name in "ab"
    }
    with pytest.raises(kblend.DataError, match=expected_format):
        kblend.avg(sub)


def test_items_with_stripped_leading_zeros_are_rejected():
    write_list_dataset()
    frame = pd.read_csv("sub/bbb.csv")
    save_table(frame.assign(prediction=frame.prediction.str.replace(r"\b0", "", regex=True)), "sub/bbb.csv")
    with pytest.raises(kblend.DataError, match="leading zeros"):
        kblend.avg("sub")


def test_lists_in_a_column_named_id_are_scored_against_a_single_float_target():
    relevant_items, models = write_list_dataset()
    images = [f"{index}.jpg" for index in range(ROW_COUNT)]
    # The missing first target makes pandas write the others as floats.
    targets = [np.nan, *(int(items[0]) for items in relevant_items[1:TRAIN_ROW_COUNT])]
    save_table(pd.DataFrame({"Image": images[:TRAIN_ROW_COUNT], "Id": targets}), "train.csv")
    for name, lists in models.items():
        frame = pd.DataFrame({"Image": images, "Id": [" ".join(item[1:] for item in items) for items in lists]})
        save_table(frame[:TRAIN_ROW_COUNT], f"oof/{name}.csv")
        save_table(frame[TRAIN_ROW_COUNT:], f"sub/{name}.csv")
    blend = kblend.climb(oof="oof", sub="sub", metric="map@5")
    labeled_rows = zip(relevant_items[1:TRAIN_ROW_COUNT], models["aaa"][1:])
    expected = np.mean([compute_average_precision(relevant[:1], items, depth=5) for relevant, items in labeled_rows])
    assert blend.data()["models"]["aaa"] == pytest.approx(expected)
    assert list(blend.submission) == ["Image", "Id"]
