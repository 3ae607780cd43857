"""Seeded `(X, y)` datasets of 400 rows, by task."""

from sklearn import datasets

DATASETS = {
    "binary": datasets.make_classification(400, random_state=0),
    "multiclass": datasets.make_classification(400, n_classes=3, n_informative=5, random_state=0),
    "regression": datasets.make_regression(400, 8, noise=20, random_state=0),
    "multilabel": datasets.make_multilabel_classification(400, n_classes=3, random_state=0),
    "multitarget": datasets.make_regression(400, 8, n_targets=2, noise=20, random_state=0),
}
