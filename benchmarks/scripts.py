"""The fastest common blending scripts: polars, numpy and scikit-learn. Run: python benchmarks/scripts.py JOB DIRECTORY

JOB is `pearson`, `spearman`, `mean`, `rank` or `stack`. The scripts assume that all files have the same row order, and
parse the ids of only one.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl


def read_predictions(directory):
    paths = sorted(directory.glob("*.csv"))
    queries = [pl.scan_csv(path).select(pl.col("target").alias(path.stem)) for path in paths]
    return pl.DataFrame([frame.to_series() for frame in pl.collect_all(queries)])


def write_submission(directory, values):
    ids = pl.read_csv(min((directory / "sub").glob("*.csv")), columns=["id"])
    ids.with_columns(target=values).write_csv(directory / "script.csv")


def compute_logits(predictions):
    clipped = np.clip(predictions.to_numpy(), 1e-6, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))


def write_stacked_submission(directory):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    oof, test = (compute_logits(read_predictions(directory / split)) for split in ("oof", "sub"))
    labels = pl.read_csv(directory / "train.csv", columns=["target"]).to_series().to_numpy()
    model, folds = LogisticRegression(solver="newton-cholesky"), StratifiedKFold(5, shuffle=True, random_state=0)
    print(cross_val_score(model, oof, labels, cv=folds, scoring="roc_auc").mean())
    write_submission(directory, model.fit(oof, labels).predict_proba(test)[:, 1])


def main(job, directory):
    if job == "stack":
        write_stacked_submission(directory)
        return
    predictions = read_predictions(directory / "sub")
    if job in ("rank", "spearman"):
        predictions = predictions.select(pl.all().rank() / pl.len())
    if job in ("mean", "rank"):
        write_submission(directory, predictions.mean_horizontal())
    else:
        print(np.corrcoef(predictions.to_numpy(), rowvar=False))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
