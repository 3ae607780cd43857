import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

import kblend
from tests.pools import get_submission_values, make_dataset, read_csv, save_table

COMMANDS = [
    *(
        ("binary", f"avg --method {method}")
        for method in ("mean", "rank", "logit", "geometric", "power", "median", "minmax", "vote")
    ),
    ("binary", "avg --stretch"),
    ("binary", "climb --metric f1"),
    ("binary", "climb --space rank --bags 3"),
    ("binary", "stack --meta gbm"),
    ("binary", "stack --meta mlp --ranks"),
    ("binary", "climb --calibrate isotonic --space rank"),
    ("binary", "auto --calibrate platt --pin aaa=0.1"),
    ("multiclass", "auto --metric balanced_accuracy"),
    ("multiclass", "stack --metric map@2"),
    ("multilabel", "stack --metric f1_micro"),
    ("regression", "climb --metric rmsle"),
    ("regression", "stack --inverse exp"),
    ("multitarget", "stack --meta gbm --metric mae"),
]


@pytest.mark.parametrize(("task", "command"), COMMANDS)
def test_apply_reproduces_bytes_and_predicts_new_rows(cli, task, command):
    make_dataset(task).write_files()
    cli(f"{command} --oof oof --sub sub --folds 0 -o first.csv --save blend.json")
    shutil.rmtree("oof")
    for recipe in ("blend.json", "first.csv.kblend.json", "again.csv.kblend.json"):
        cli(f"apply {recipe} --sub sub -o again.csv")
        assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()
    for path in Path("sub").iterdir():
        save_table(read_csv(path)[40:43], f"new/pred_{path.stem}.parquet")
    cli("apply --sub new blend.json -o new.csv")
    assert list(read_csv("new.csv")["id"]) == [100_040, 100_041, 100_042]
    if not any(word in command for word in ("rank", "minmax", "stretch")):
        assert read_csv("new.csv").equals(read_csv("first.csv")[40:43].reset_index(drop=True))
    cli("apply blend.json --sub sub --drop bbb -o less.csv")
    Path("sub/bbb.csv").unlink()
    cli("apply blend.json --sub sub --drop bbb -o without.csv")
    assert read_csv("less.csv").equals(read_csv("without.csv")) and read_csv("less.csv")["id"].equals(
        read_csv("first.csv")["id"]
    )


def test_only_the_used_models_are_needed_and_the_order_is_kept(cli):
    def shuffle_test_rows(name, oof, sub):
        return oof, sub.sample(frac=1, random_state=ord(name[0]))

    data = make_dataset("regression")
    data.oof["aaa"] += 3
    data.sub["aaa"] += 3
    data.write_files(transform=shuffle_test_rows)
    unused = [
        name
        for name, weight in cli("climb --oof oof --sub sub --max-models 2 -o first.csv --json")["weights"].items()
        if not weight
    ]
    assert "aaa" in unused
    Path("sub/aaa.csv").unlink()
    Path(f"sub/{unused[1]}.csv").write_text("broken")
    cli("apply first.csv.kblend.json --sub sub -o again.csv")
    assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()


def test_apply_restores_sample_ids_for_arrays(cli):
    data = make_dataset().write_files(transform=lambda name, oof, sub: (oof, sub["y"]), sub="sub/{}.npy")
    save_table(data.build_frames("aaa")[1].assign(id=[f"k{row}" for row in range(250)]), "sample.csv")
    cli("stack --oof oof --sub sub --sample sample.csv -o first.csv")
    cli("apply first.csv.kblend.json --sub sub -o again.csv")
    assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()


@pytest.mark.parametrize(("oof", "sub"), [("{}/oof.csv", "{}/submission.csv"), ("oof_{}_0.91.csv", "sub_{}_0.92.csv")])
def test_apply_finds_models_under_any_naming_scheme(cli, oof, sub):
    make_dataset().write_files("all", oof, sub)
    cli("stack --oof all --sub all -o first.csv")
    shutil.move("all", "moved")
    cli("apply first.csv.kblend.json --sub moved -o again.csv")
    assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()


def test_apply_accepts_dict_and_dataframe():
    data = make_dataset()
    blend = kblend.stack(oof=data.oof, labels=data.y)
    expected = get_submission_values(kblend.stack(data.load_pool()))
    for sub in (data.sub, pd.DataFrame(data.sub)):
        assert np.array_equal(get_submission_values(kblend.apply(blend.save("blend.json"), sub=sub)), expected)


def test_new_rows_on_another_scale_log_a_warning():
    data = make_dataset()
    blend = kblend.climb(data.load_pool())
    for divisor, warning_count in ((1.01, 0), (5, 1)):
        notes = kblend.apply(blend, sub={name: scores / divisor for name, scores in data.sub.items()}).notes
        assert sum("their scale" in note for note in notes) == warning_count


def test_dropping_model_from_stack_preserves_mean():
    data = make_dataset("regression")
    data.oof["aaa"], data.sub["aaa"] = 0.8 * data.oof["aaa"], 0.8 * data.sub["aaa"]
    blend = kblend.stack(data.load_pool())
    assert get_submission_values(kblend.apply(blend, sub=data.sub, drop="aaa")).mean() == pytest.approx(
        get_submission_values(blend).mean(), abs=0.1
    )


def test_directory_scan_skips_kblend_outputs(cli):
    make_dataset().write_files()
    for _ in range(2):
        assert len(cli("avg sub -o sub/blend.csv --json")["weights"]) == 4
    assert len(cli("avg sub/aaa.csv sub/blend.csv --json")["weights"]) == 2


def test_ranks_are_scaled_by_the_new_rows():
    data = make_dataset()

    def rank_first_model(split, rows=None):
        return {
            name: rankdata(predictions[:rows]) if name == "aaa" else predictions[:rows]
            for name, predictions in split.items()
        }

    saved = kblend.stack(oof=rank_first_model(data.oof), sub=rank_first_model(data.sub, 120), labels=data.y)
    direct = kblend.stack(oof=rank_first_model(data.oof), sub=rank_first_model(data.sub), labels=data.y)
    assert get_submission_values(kblend.apply(saved, sub=rank_first_model(data.sub))) == pytest.approx(
        get_submission_values(direct)
    )
    some = {name: predictions[:30] for name, predictions in rank_first_model(data.sub).items()}
    assert get_submission_values(kblend.apply(direct, sub=some)) == pytest.approx(get_submission_values(direct)[:30])


@pytest.mark.parametrize("new_units", [np.asarray, np.expm1])
@pytest.mark.parametrize("label_units", [np.asarray, np.expm1])
def test_a_blend_of_logarithms_takes_new_rows_in_either_unit(label_units, new_units):
    data = make_dataset("regression")
    oof, sub = ({name: predictions / 3 for name, predictions in split.items()} for split in (data.oof, data.sub))
    options = {"oof": oof, "labels": label_units(data.y / 3), "inverse": "expm1"}
    saved, new = kblend.stack(**options), {name: new_units(predictions) for name, predictions in sub.items()}
    direct = get_submission_values(kblend.stack(sub=sub, **options))
    assert get_submission_values(kblend.apply(saved, sub=new)) == pytest.approx(direct)
    rmsle = np.sqrt(np.mean((np.log1p(direct) - data.y_test / 3) ** 2))
    for y_true in (data.y_test / 3, np.expm1(data.y_test / 3)):
        labels = pd.DataFrame({"week": 1, "size": 2.5, "target": y_true})
        assert kblend.monitor(saved, oof=new, labels=labels, period="week").periods[0]["blend"] == pytest.approx(rmsle)


def test_external_submissions_with_equal_file_names_are_distinct(cli):
    data = make_dataset().write_files()
    for directory, name in (("one", "aaa"), ("two", "bbb")):
        save_table(data.build_frames(name)[1].assign(y=data.sub[name] ** 2), f"{directory}/submission.csv")
    cli("avg sub --mix one/submission.csv=0.3 --mix two/submission.csv=0.1 -o out.csv")
    expected = 0.6 * np.mean(list(data.sub.values()), axis=0) + 0.3 * data.sub["aaa"] ** 2 + 0.1 * data.sub["bbb"] ** 2
    assert read_csv("out.csv")["y"].to_numpy() == pytest.approx(expected)
    cli("apply out.csv.kblend.json --sub sub --sub one --sub two -o again.csv")
    assert Path("again.csv").read_bytes() == Path("out.csv").read_bytes()


def test_save_and_apply_never_overwrite_input_tables(cli):
    data = make_dataset().write_files()
    save_table(data.build_frames("aaa")[0].drop(columns="pred_y"), "train.csv")
    assert "public.csv" in cli("stack --oof oof --save public.csv", 2)
    assert not Path("public.csv").exists()
    cli("stack --oof oof --sub sub --save blend.json")
    for path in ("train.csv", "oof/aaa.csv"):
        content = Path(path).read_bytes()
        assert path in cli(f"apply blend.json --sub sub -o {path}", 2)
        assert Path(path).read_bytes() == content


def test_equal_file_name_does_not_replace_missing_model(cli):
    data = make_dataset()
    for name, path in (("aaa", "one/lgb"), ("bbb", "two/lgb"), ("ccc", "two/cat")):
        for split, frame in zip(("oof", "sub"), data.build_frames(name)):
            save_table(frame, f"{split}/{path}.csv")
    cli("stack --oof oof --sub sub --save blend.json")
    Path("sub/two/lgb.csv").unlink()
    for dropped in ("", "--drop one/lgb"):
        assert "'two/lgb'" in cli(f"apply blend.json --sub sub {dropped}", 1)


@pytest.mark.parametrize("layout", ["sub/{name}/fold{fold}/test.csv", "sub/fold_{fold}/{name}.csv"])
def test_apply_accepts_one_directory_per_fold(cli, layout):
    data = make_dataset()
    for name in data.oof:
        oof, sub = data.build_frames(name)
        save_table(oof, f"oof/{name}.csv")
        for fold in range(3):
            save_table(sub.assign(y=sub["y"] ** (0.9 + fold / 10)), layout.format(name=name, fold=fold))
    cli("stack --oof oof --sub sub -o first.csv")
    cli("apply first.csv.kblend.json --sub sub -o again.csv")
    assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()
