"""`load_recipe`: open a saved blend for prediction."""

from kblend.api.errors import translate_errors
from kblend.recipes.predictor import Predictor
from kblend.recipes.serialization import read_recipe
from kblend.utils.options import PathName
from kblend.utils.parsers import parse_path


@translate_errors
def load_recipe(path: PathName) -> Predictor:
    """Open a saved blend for prediction. This requires only numpy, and LightGBM if the blend contains trees.

    Parameters
    ----------
    path : str or path-like
        A recipe file, or an output file with its recipe beside it.

    Returns
    -------
    Predictor
        Its `predict` method blends new predictions.
    """
    return Predictor(read_recipe(parse_path(path, "path")))
