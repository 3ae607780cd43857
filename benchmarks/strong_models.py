"""Models as competitors train them on large tables: boosting with native categories, target encoding, networks."""

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import linear_model, neural_network
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder


def build_strong_models(features, is_classification, model_count):
    """Return pipelines by name: eight strong models, then fast boosters with random settings up to `model_count`."""
    numeric_columns = list(features.select_dtypes("number"))
    category_dtypes = {
        column: features[column].astype("category").dtype for column in features if column not in numeric_columns
    }

    def cast_to_training_categories(column):
        dtype = category_dtypes.get(column.name)
        return column if dtype is None else column.where(column.isin(dtype.categories)).astype(dtype)

    native = FunctionTransformer(lambda table: table.apply(cast_to_training_categories))
    target_encoder = TargetEncoder(target_type="auto" if is_classification else "continuous", random_state=0)
    target_encoding = ColumnTransformer(
        [("target", target_encoder, list(features)), ("numeric", SimpleImputer(), numeric_columns)]
    )

    def build_lightgbm(seed, **options):
        defaults = {"n_estimators": 150, "learning_rate": 0.1, "colsample_bytree": 0.6, "max_bin": 127}
        estimator_class = LGBMClassifier if is_classification else LGBMRegressor
        return estimator_class(verbose=-1, n_jobs=1, random_state=seed, **defaults | options)

    def build_mlp(layers, seed):
        options = {"batch_size": 512, "learning_rate_init": 0.003, "max_iter": 6, "random_state": seed}
        if is_classification:
            return neural_network.MLPClassifier(layers, **options)
        return TransformedTargetRegressor(
            neural_network.MLPRegressor(hidden_layer_sizes=layers, **options), transformer=StandardScaler()
        )

    smoothing = {"cat_smooth": 50, "min_data_per_group": 200}
    linear = linear_model.LogisticRegression(max_iter=60) if is_classification else linear_model.Ridge()
    steps_by_name = {
        "native": (native, build_lightgbm(0, num_leaves=63, **smoothing)),
        "native_seed": (native, build_lightgbm(1, num_leaves=63, **smoothing)),
        "native_extra": (native, build_lightgbm(2, num_leaves=127, extra_trees=True, **smoothing)),
        "target_lgbm": (target_encoding, build_lightgbm(3, num_leaves=63)),
        "target_shallow": (target_encoding, build_lightgbm(4, num_leaves=15, n_estimators=250)),
        "mlp": (target_encoding, StandardScaler(), build_mlp((64, 32), 0)),
        "mlp_seed": (target_encoding, StandardScaler(), build_mlp((64, 32), 1)),
        "target_linear": (target_encoding, StandardScaler(), linear),
    }
    random = np.random.default_rng(0)
    for seed in range(len(steps_by_name), model_count):
        options = {"num_leaves": int(random.choice([7, 15, 31, 63])), "colsample_bytree": random.uniform(0.5, 1)}
        steps_by_name[f"tuned_{seed}"] = (
            native,
            build_lightgbm(seed, n_estimators=16, learning_rate=0.3, extra_trees=bool(seed % 2), **options),
        )
    return {name: make_pipeline(*steps) for name, steps in steps_by_name.items()}
