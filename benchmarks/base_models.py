"""A pool of varied models for each dataset, trained once and cached outside git."""

import warnings
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, neighbors, neural_network, tree
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

import kblend
from benchmarks.datasets import load_splits
from benchmarks.strong_models import build_strong_models

CACHE_DIRECTORY = Path(__file__).parent / "cache"


def build_encoders(features, is_classification):
    """Return the feature preprocessors by name."""
    numeric_columns = list(features.select_dtypes("number"))
    categorical_columns = [column for column in features if column not in numeric_columns]

    def build_encoder(categorical_encoder, *numeric_steps):
        numeric = make_pipeline(SimpleImputer(strategy="median"), *numeric_steps)
        return ColumnTransformer(
            [("categorical", categorical_encoder, categorical_columns), ("numeric", numeric, numeric_columns)],
            sparse_threshold=0,
        )

    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=25, sparse_output=False)
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    target_encoder = TargetEncoder(target_type="auto" if is_classification else "continuous", random_state=0)
    all_columns_encoded = ("target", target_encoder, list(features))
    return {
        "scaled": build_encoder(one_hot, StandardScaler()),
        "quantile": build_encoder(one_hot, QuantileTransformer(n_quantiles=100, random_state=0), StandardScaler()),
        "splines": build_encoder(one_hot, SplineTransformer(n_knots=5)),
        "ordinal": build_encoder(ordinal),
        "target": make_pipeline(ColumnTransformer([all_columns_encoded]), StandardScaler()),
        "both": ColumnTransformer([all_columns_encoded, ("ordinal", build_encoder(ordinal), list(features))]),
    }


def build_models(features, is_classification):
    """Return 20 pipelines by name."""

    def build_estimator(classifier, regressor, **options):
        return (classifier if is_classification else regressor)(**options)

    def build_linear(penalty):
        return (
            linear_model.LogisticRegression(C=1 / penalty, max_iter=300)
            if is_classification
            else linear_model.Ridge(penalty)
        )

    def build_lightgbm(**options):
        return build_estimator(LGBMClassifier, LGBMRegressor, verbose=-1, n_jobs=1, random_state=0, **options)

    def build_mlp(layers, seed):
        options = {"early_stopping": True, "learning_rate_init": 0.003, "max_iter": 60, "random_state": seed}
        estimator = build_estimator(
            neural_network.MLPClassifier, neural_network.MLPRegressor, hidden_layer_sizes=layers, **options
        )
        return estimator if is_classification else TransformedTargetRegressor(estimator, transformer=StandardScaler())

    def build_knn(neighbor_count, weights):
        return build_estimator(
            neighbors.KNeighborsClassifier,
            neighbors.KNeighborsRegressor,
            n_neighbors=neighbor_count,
            weights=weights,
            algorithm="brute",
        )

    tree_options = {"n_estimators": 60, "random_state": 0}
    forest_classes = (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor)
    extra_trees_classes = (ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor)
    steps_by_name = {
        "linear": ("scaled", build_linear(1)),
        "linear_strong": ("quantile", build_linear(100)),
        "splines": ("splines", build_linear(1)),
        "kernel": ("quantile", Nystroem(n_components=200, random_state=0), build_linear(0.3)),
        "target_linear": ("target", build_linear(10)),
        "target_lgbm": (
            "both",
            build_lightgbm(n_estimators=150, learning_rate=0.04, num_leaves=12, colsample_bytree=0.5),
        ),
        "knn_10": ("scaled", build_knn(10, "uniform")),
        "knn_50": ("quantile", build_knn(50, "uniform")),
        "tree": (
            "ordinal",
            build_estimator(
                tree.DecisionTreeClassifier,
                tree.DecisionTreeRegressor,
                max_depth=7,
                min_samples_leaf=20,
                random_state=0,
            ),
        ),
        "forest": ("ordinal", build_estimator(*forest_classes, max_features=0.33, min_samples_leaf=2, **tree_options)),
        "forest_smooth": (
            "ordinal",
            build_estimator(*forest_classes, max_features=0.5, min_samples_leaf=12, **tree_options),
        ),
        "extra_trees": (
            "scaled",
            build_estimator(*extra_trees_classes, max_features=0.5, min_samples_leaf=3, **tree_options),
        ),
        "lgbm": ("ordinal", build_lightgbm()),
        "lgbm_stumps": ("ordinal", build_lightgbm(n_estimators=250, num_leaves=3)),
        "lgbm_slow": (
            "ordinal",
            build_lightgbm(n_estimators=250, learning_rate=0.03, num_leaves=10, colsample_bytree=0.6),
        ),
        "lgbm_deep": (
            "ordinal",
            build_lightgbm(
                n_estimators=120, learning_rate=0.05, num_leaves=63, min_child_samples=8, colsample_bytree=0.7
            ),
        ),
        "lgbm_extra": ("scaled", build_lightgbm(n_estimators=200, learning_rate=0.06, num_leaves=16, extra_trees=True)),
        "mlp": ("scaled", build_mlp((64,), 0)),
        "mlp_deep": ("quantile", build_mlp((64, 32), 1)),
    }
    if is_classification:
        steps_by_name["naive_bayes"] = ("quantile", GaussianNB(var_smoothing=0.01))
    else:
        steps_by_name["lgbm_absolute"] = ("ordinal", build_lightgbm(objective="l1", n_estimators=200, num_leaves=16))
    encoders = build_encoders(features, is_classification)
    return {name: make_pipeline(encoders[encoder], *steps) for name, (encoder, *steps) in steps_by_name.items()}


def load_predictions(dataset):
    """Return the arrays `names`, `folds`, `labels`, `test_labels`, `oof` and `test` by name.

    `oof` and `test` have the shape `(models, rows, outputs)`. The first call trains the models.
    """
    path = CACHE_DIRECTORY / f"{dataset.name}.npz"
    if not path.exists():
        arrays = train_models(dataset)
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        np.savez(path, **arrays)
    return dict(np.load(path))


def train_models(dataset):
    features, labels, test_features, test_labels = load_splits(dataset)
    is_classification = dataset.task != "regression"
    if dataset.is_large:
        models = build_strong_models(features, is_classification, dataset.model_count)
    else:
        models = build_models(features, is_classification)
    # A temporal dataset's folds are contiguous periods.
    folds = np.arange(len(labels)) * 5 // len(labels) if dataset.time_column else 5
    results = []
    for model in models.values():
        with warnings.catch_warnings(action="ignore"):
            results.append(kblend.cross_predict(model, features, labels, test_features, folds=folds))
    return {
        "names": list(models),
        "oof": [result.oof.filter(regex="^pred").to_numpy() for result in results],
        "test": [result.sub.iloc[:, 1:].to_numpy() for result in results],
        "folds": results[0].oof["fold"],
        "labels": labels,
        "test_labels": test_labels,
    }
