"""`compare`: test whether the scores of two models differ."""

from pathlib import Path
from typing import override

from kblend.analysis.significance import ComparisonResult, compare_models
from kblend.api.blend import Blend
from kblend.api.candidates import build_repeated_candidate_error, pair_candidates
from kblend.api.command_decorator import command
from kblend.api.options import CompareOptions
from kblend.data.dataset import Dataset
from kblend.display import Renderable, results
from kblend.display.elements import Element
from kblend.io.formats import split_file_name
from kblend.utils.codec import JsonObject, to_json_object
from kblend.utils.options import UserInput, is_path


class Comparison(Renderable, ComparisonResult):
    """The result of `kblend.compare`.

    Attributes
    ----------
    score_a, score_b : float
        The two scores.
    difference : float
        `score_a` minus `score_b`.
    interval : tuple of float
        The 95% confidence interval of `difference`.
    p_value : float
        The p-value of the test.
    better : str or None
        The name of the better model, if `p_value` is below 0.05.
    """

    def data(self) -> JsonObject:
        """Return the object that `kblend compare --json` prints."""
        return to_json_object(self) | {"verdict": self.verdict}

    @override
    def _build_elements(self) -> list[Element]:
        return results.describe_comparison(self)


def run_compare(options: CompareOptions) -> Comparison:
    """Align the two models' held-out predictions, and run the test."""
    if isinstance(options.a, Dataset):  # compare(pool, a, b)
        options = options.replace_parsed(a=options.b, b=options.pool, pool=options.a)
    sources = dict(zip(_get_model_names(options.a, options.b), (options.a, options.b)))
    return Comparison(**vars(compare_models(pair_candidates(sources, options), options.method, options.resamples)))


@command(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Test whether the scores of models `a` and `b` differ, with a paired significance test.

    Returns
    -------
    Comparison
        The score difference, its confidence interval and the p-value.
    """
    return run_compare(options)


def _get_model_names(a: UserInput, b: UserInput) -> tuple[str, str]:
    """Return distinct names: file stems or blend commands if they differ, else full paths or "a" and "b"."""

    def get_short_name(source: UserInput, default: str) -> str:
        if is_path(source):
            return split_file_name(Path(source).name)[0].removesuffix(".json")
        return source.result.provenance.command if isinstance(source, Blend) else default

    name_a, name_b = get_short_name(a, "a"), get_short_name(b, "b")
    if name_a == name_b:
        name_a = str(a) if is_path(a) else "a"
        name_b = str(b) if is_path(b) else "b"
    if name_a == name_b:
        raise build_repeated_candidate_error(a)
    return name_a, name_b
