import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

import kblend
from tests.pools import get_submission_values, make_segmented_dataset

parametrize_experts = pytest.mark.parametrize("expert_options", [{"by": "kind"}, {"gate": "feature,idle"}], ids=str)


@parametrize_experts
@pytest.mark.parametrize(
    ("task", "command"),
    [("regression", kblend.climb), ("regression", kblend.stack), ("binary", kblend.stack), ("regression", kblend.auto)],
)
def test_experts_recover_80_percent_of_the_optimal_gain(task, command, expert_options):
    options, y_test, optimal_predictions = make_segmented_dataset(task, segmented=True)
    compute_loss = log_loss if task == "binary" else root_mean_squared_error
    global_loss = compute_loss(y_test, get_submission_values(command(**options)))
    expert_loss = compute_loss(y_test, get_submission_values(command(**options, **expert_options)))
    assert global_loss - expert_loss > 0.8 * (global_loss - compute_loss(y_test, optimal_predictions))


@parametrize_experts
def test_experts_match_the_global_blend_without_segments(expert_options):
    options, y_test, _ = make_segmented_dataset("regression", segmented=False, row_count=1500)
    global_loss = root_mean_squared_error(y_test, get_submission_values(kblend.stack(**options)))
    expert_loss = root_mean_squared_error(y_test, get_submission_values(kblend.stack(**options, **expert_options)))
    assert expert_loss < 1.002 * global_loss


@parametrize_experts
def test_saved_experts_reproduce_the_submission_and_require_the_test_table(expert_options):
    options, _, _ = make_segmented_dataset("regression", segmented=True, row_count=1500)
    blend = kblend.stack(**options, **expert_options, save="blend.json")
    assert kblend.apply("blend.json", sub=options["sub"], test=options["test"]).submission.equals(blend.submission)
    assert "Experts" in repr(blend)
    with pytest.raises(kblend.DataError, match=r"--test|test="):
        kblend.apply("blend.json", sub=options["sub"])


def test_an_unseen_segment_uses_the_global_blend():
    options, _, _ = make_segmented_dataset("regression", segmented=True, row_count=1500)
    options["test"] = options["test"].assign(kind="unseen")
    expected = get_submission_values(kblend.climb(**options))
    assert get_submission_values(kblend.climb(**options, by="kind")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("train_labels", "test_labels"),
    [([1.0, 2.0, 3.0], ["1", "2", "3"]), (["01", "02", "03"], [1, 2, 3]), ([True, False, False], ["yes", "no", "no"])],
)
def test_segments_are_matched_by_value(train_labels, test_labels):
    options, _, _ = make_segmented_dataset("regression", segmented=True, row_count=900)

    def rename_segments(frame, labels):
        return frame.assign(kind=frame["kind"].map(dict(zip(["new", "old", "vip"], labels))))

    def stack_with_test_labels(labels):
        train, test = rename_segments(options["labels"], train_labels), rename_segments(options["test"], labels)
        return kblend.stack(**options | {"labels": train, "test": test}, by="kind")

    expected = get_submission_values(stack_with_test_labels(train_labels))
    assert get_submission_values(stack_with_test_labels(test_labels)) == pytest.approx(expected)
    assert any(" 0% " in note and "'kind'" in note for note in stack_with_test_labels(["a", "b", "c"]).notes)
