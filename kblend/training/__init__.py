"""Training of scikit-learn estimators: to produce prediction files, or to replace a blend with a single model."""
