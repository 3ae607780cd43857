"""`distill`: train one student model to replace a blend."""

from kblend.api.blend import Blend
from kblend.api.errors import translate_errors
from kblend.training.distillation import Distillation, distill_blend
from kblend.utils.options import UserInput


@translate_errors
def distill(
    blend: Blend, student: UserInput, X: UserInput, *, holdout: tuple[UserInput, UserInput, UserInput] | None = None
) -> Distillation:
    """Train a student model on the blend's soft predictions.

    Parameters
    ----------
    blend : Blend
        The teacher.
    student : estimator
        A scikit-learn regressor, or a classifier that accepts `sample_weight`.
    X : array-like or DataFrame
        The features of the OOF rows, in the order of `blend.oof`.
    holdout : tuple, optional
        `(X, y, predictions)` for rows on which no model was trained, with `predictions` as for `Blend.predict`.
        Without it the student is not scored.

    Returns
    -------
    Distillation
        The fitted student, with a `predict` method, and the scores.
    """
    return distill_blend(blend.result, student, X, holdout)
