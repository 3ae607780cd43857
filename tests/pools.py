"""Small seeded datasets for the five main tasks, in memory or as files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import kblend

TASKS = ("binary", "multiclass", "regression", "multilabel", "multitarget")
OUTPUTS = {
    "binary": ["y"],
    "regression": ["y"],
    "multiclass": ["ant", "bee", "cat"],
    "multilabel": ["red", "round"],
    "multitarget": ["height", "mass"],
}
FIRST_TEST_ID = 100_000
SIGNAL_STD = 1.5
REGRESSION_MEAN = 12


@dataclass
class SyntheticDataset:
    """Predictions by model name, with the targets of the OOF rows (`y`) and of the test rows (`y_test`)."""

    task: str
    oof: dict
    sub: dict
    y: np.ndarray
    y_test: np.ndarray

    @property
    def folds(self):
        return np.arange(len(self.y)) % 5

    def load_pool(self, **options):
        return kblend.load(**{"oof": self.oof, "sub": self.sub, "labels": self.y, **options})

    def build_frames(self, name):
        """Return the model's OOF frame, with ids from 1 and the target, and its test frame."""
        outputs = OUTPUTS[self.task]
        oof = pd.DataFrame(self.oof[name], columns=[f"pred_{output}" for output in outputs])
        oof.insert(0, "id", np.arange(len(oof)) + 1)
        if self.task == "multiclass":
            oof["species"] = np.array(outputs)[self.y]
        else:
            oof[outputs] = self.y.reshape(len(oof), -1)
        sub = pd.DataFrame(self.sub[name], columns=outputs)
        sub.insert(0, "id", np.arange(len(sub)) + FIRST_TEST_ID)
        return oof, sub

    def write_files(self, root=".", oof="oof/{}.csv", sub="sub/{}.csv", transform=None):
        """Write each model to the path patterns `oof` and `sub`, and return `self`.

        `transform(name, oof_frame, sub_frame)` returns the two frames to write instead.
        """
        for name in self.oof:
            frames = self.build_frames(name)
            if transform:
                frames = transform(name, *frames)
            for pattern, frame in zip((oof, sub), frames):
                save_table(frame, Path(root, pattern.format(name)))
        return self


def save_table(frame, path):
    """Write `frame` without its index, in the format of the path's suffix. Parent directories are created."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, np.asarray(frame))
    elif path.suffix == ".parquet":
        frame.reset_index(drop=True).to_parquet(path)
    elif path.suffix == ".feather":
        frame.reset_index(drop=True).to_feather(path)
    else:
        frame.to_csv(path, index=False, sep="\t" if ".tsv" in path.suffixes else ",")


def read_csv(path):
    """Read a CSV file with the pyarrow engine, which parses floats exactly."""
    return pd.read_csv(path, engine="pyarrow")


def _apply_inverse_link(task, margins):
    if task == "multiclass":
        return softmax(margins, axis=1)
    return expit(margins) if task in ("binary", "multilabel") else margins + REGRESSION_MEAN


def _draw_target(task, signal, random):
    if task == "multiclass":
        return (signal + random.gumbel(size=signal.shape)).argmax(axis=1)
    if task in ("binary", "multilabel"):
        return (random.random(signal.shape) < expit(signal)).astype(int)
    return _apply_inverse_link(task, signal) + random.normal(size=signal.shape)


def make_dataset(task="binary", row_count=600, model_count=4, seed=0, test_row_count=250):
    """Return models "aaa", "bbb", ..., which predict one signal with independent noise. The first has the lowest."""
    random, output_count = np.random.default_rng(seed), len(OUTPUTS[task])
    signal = SIGNAL_STD * random.normal(size=(row_count + test_row_count, output_count))
    y = _draw_target(task, signal, random)
    predictions = {}
    for index in range(model_count):
        noise = (0.8 + 0.1 * index) * random.normal(size=signal.shape)
        predictions[chr(ord("a") + index) * 3] = _apply_inverse_link(task, signal + noise)
    if output_count == 1:
        y, predictions = y[:, 0], {name: values[:, 0] for name, values in predictions.items()}
    oof = {name: values[:row_count].copy() for name, values in predictions.items()}
    sub = {name: values[row_count:].copy() for name, values in predictions.items()}
    return SyntheticDataset(task, oof, sub, y[:row_count], y[row_count:])


def get_submission_values(blend):
    """Return the submission's predictions, without ids."""
    return blend.submission.drop(columns="id", errors="ignore").to_numpy().squeeze()


def make_segmented_dataset(task, segmented, row_count=6000):
    """Return a blend's keywords, the test target, and the ideal blend's test predictions, for three models.

    If `segmented`, each model has low noise in one third of the range of the column "feature". The column "kind"
    names those segments, and "idle" is irrelevant.
    """
    random, total_row_count = np.random.default_rng(0), 3 * row_count
    feature, irrelevant_feature = random.random((2, total_row_count))
    signal, segments = SIGNAL_STD * random.normal(size=total_row_count), (feature * 3).astype(int)
    noise_stds = np.array([np.where((segments == index) & segmented, 0.3, 1.5) for index in range(3)])
    predictions = signal + noise_stds * random.normal(size=(3, total_row_count))
    # The posterior mean of the signal: an inverse-variance weighted average, shrunk toward the prior mean of 0.
    ideal = (predictions / noise_stds**2).sum(axis=0) / ((1 / noise_stds**2).sum(axis=0) + 1 / SIGNAL_STD**2)
    y = signal + random.normal(size=total_row_count)
    if task == "binary":
        y = (random.random(total_row_count) < expit(signal)).astype(int)
        predictions, ideal = expit(predictions), expit(ideal)
    columns = pd.DataFrame(
        {"kind": np.array(["new", "old", "vip"])[segments], "feature": feature, "idle": irrelevant_feature}
    )
    options = {
        "oof": dict(zip("abc", predictions[:, :row_count])),
        "sub": dict(zip("abc", predictions[:, row_count:])),
        "labels": columns[:row_count].assign(y=y[:row_count]),
        "target": "y",
        "test": columns[row_count:].reset_index(drop=True),
        "metric": "logloss" if task == "binary" else "rmse",
        "folds": 0,
    }
    return options, y[row_count:], ideal[row_count:]


def compute_rejection_rate(run_count, extra_noise, grouped=False, resamples=100, **options):
    """Return the fraction of runs in which `compare` finds two models different at the 5% level.

    The second model's noise is `1 + extra_noise` times the first's. If `grouped`, rows repeat in groups of 8.
    """
    rejection_count = 0
    for seed in range(run_count):
        random, groups = np.random.default_rng(seed), np.arange(400) // (8 if grouped else 1)
        signal, label_noise, first_noise, second_noise = random.normal(size=(4, 400))[:, groups]
        result = kblend.compare(
            expit(signal + first_noise),
            expit(signal + (1 + extra_noise) * second_noise),
            labels=(signal + label_noise > 0).astype(int),
            resamples=resamples,
            group=groups if grouped else None,
            **options,
        )
        rejection_count += result.p_value < 0.05
    return rejection_count / run_count


FAULTS = ("none", "the best model is shuffled", "every model is shuffled", "a member is dead")


def simulate_monitoring(task, fault, seed, rows_per_period=800, **options):
    """Return the result of `monitor` for a stack on ten new periods, with one of `FAULTS` in the last three."""
    data = make_dataset(task, row_count=3000, seed=seed, test_row_count=10 * rows_per_period)
    blend = kblend.stack(oof=data.oof, labels=data.y, **options)
    faulty_rows = slice(7 * rows_per_period, None)
    shuffled_models = {"the best model is shuffled": ["aaa"], "every model is shuffled": list(data.sub)}
    for name in shuffled_models.get(fault, []):
        np.random.default_rng([seed, ord(name[0])]).shuffle(data.sub[name][faulty_rows])
    if fault == "a member is dead":
        data.sub["bbb"][faulty_rows] = np.nan
    periods = np.arange(10 * rows_per_period) // rows_per_period
    return kblend.monitor(blend, oof=data.sub, labels=data.y_test, period=periods)
