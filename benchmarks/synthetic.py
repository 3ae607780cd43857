"""Large pools with the structure of real ones: families of near-duplicates, weak models, ties and rare positives."""

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, feather, parquet
from scipy.special import expit, softmax

FAMILY_SIZE = 6


class SyntheticPool:
    """Generates one model at a time, so that writing a pool never holds all of it in memory."""

    def __init__(self, task, row_count, test_row_count, model_count, output_count=1, seed=0):
        self.task, self.row_count, self.model_count, self.seed = task, row_count, model_count, seed
        random = np.random.default_rng(seed)
        self.signal = 1.4 * random.standard_normal((row_count + test_row_count, output_count), np.float32)
        train_signal = self.signal[:row_count]
        if task == "binary":
            self.labels = (random.random(row_count) < expit(train_signal[:, 0] - 3.6)).astype(np.int64)
        elif task == "multilabel":
            self.labels = (random.random(train_signal.shape) < expit(train_signal - 3.6)).astype(np.int8)
        elif task == "multiclass":
            self.labels = (train_signal + random.gumbel(size=train_signal.shape)).argmax(axis=1)
        else:
            self.labels = np.maximum(20 + train_signal[:, 0] + random.standard_t(5, row_count), 0.1)

    def generate_models(self, dtype=np.float64):
        """Yield each model's name, OOF predictions and test predictions. A family's models correlate above 0.98."""
        random = np.random.default_rng(self.seed + 1)

        def draw_noise():
            return random.standard_normal(self.signal.shape, np.float32)

        shared_noise = 0.4 * draw_noise()
        for index in range(self.model_count):
            if index % FAMILY_SIZE == 0:
                is_weak = index // FAMILY_SIZE % 4 == 3
                noise_std = 1.6 if is_weak else random.uniform(0.35, 0.6)
                # About the signal's fraction of the variance, which calibrates the margins.
                shrinkage = 2 / (2.16 + noise_std**2)
                family_margins = (self.signal + shared_noise + noise_std * draw_noise()) * shrinkage
            margins = (family_margins + random.uniform(0.06, 0.12) * draw_noise()).astype(dtype)
            has_ties = index % 7 == 5
            values = self._apply_inverse_link(margins.round(1) if has_ties else margins)
            yield f"model{index:03}", values[: self.row_count].copy(), values[self.row_count :].copy()

    def build_arrays(self):
        """Return the OOF and the test predictions, each as a dict by model name."""
        names, oof, sub = zip(*self.generate_models())
        return dict(zip(names, oof)), dict(zip(names, sub))

    def write_files(self, directory, suffix="csv", dtype=np.float64, text_ids=False, shuffled=False, long=False):
        """Write `oof/` and `sub/`, with y.npy if `suffix` is "npy", and otherwise with train.csv and test.csv."""
        ids, random = np.arange(len(self.signal)), np.random.default_rng(self.seed)
        ids = pa.array(np.char.add("row_", (ids * 7919 % 10**9).astype(str)) if text_ids else ids)
        ids_by_split = {"oof": ids[: self.row_count], "sub": ids[self.row_count :]}
        for split in ids_by_split:
            (directory / split).mkdir(parents=True, exist_ok=True)
        for name, *predictions in self.generate_models(dtype):
            for (split, split_ids), values in zip(ids_by_split.items(), predictions):
                path = directory / split / f"{name}.{suffix}"
                if suffix == "npy":
                    np.save(path, values)
                    continue
                table = self._build_prediction_table(split_ids, values, is_long=long and split == "sub")
                _write_table(table.take(random.permutation(len(table))) if shuffled else table, path)
        if suffix == "npy":
            np.save(directory / "y.npy", self.labels)
            return
        train_columns, test_columns = (_build_features(split_ids, random) for split_ids in ids_by_split.values())
        _write_table(pa.table(train_columns | self._build_output_columns(self.labels)), directory / "train.csv")
        _write_table(pa.table(test_columns), directory / "test.csv")

    def _apply_inverse_link(self, margins):
        if self.task == "multiclass":
            return softmax(margins, axis=1)
        if self.task == "multilabel":
            return expit(margins - 3.5)
        return expit(margins[:, 0] - 3.5) if self.task == "binary" else 20 + margins[:, 0]

    def _build_output_columns(self, values):
        if values.ndim == 1:
            return {"target": values}
        prefix = "tag" if self.task == "multilabel" else ""
        return {f"{prefix}{index}": column for index, column in enumerate(values.T)}

    def _build_prediction_table(self, ids, values, is_long):
        columns = self._build_output_columns(values)
        if not is_long:
            return pa.table({"id": ids, **columns})
        keys = [compute.binary_join_element_wise(ids.cast("string"), name, "_") for name in columns]
        return pa.table({"row_id": pa.concat_arrays(keys), "target": values.T.ravel()})


def _build_features(ids, random):
    row_indices = np.arange(len(ids))
    return {
        "id": ids,
        "segment": row_indices % 5,
        "feature": random.random(len(ids)),
        "query": row_indices // 50,
        "day": row_indices * 100 // len(ids),
    }


def _write_table(table, path):
    if path.suffix == ".parquet":
        parquet.write_table(table, path)
    elif path.suffix == ".feather":
        feather.write_feather(table, path)
    else:
        with pa.output_stream(path) as stream:
            csv.write_csv(table, stream, csv.WriteOptions(quoting_style="none"))
