"""The candidates of a comparison: blends, saved outputs and recipes, model names, OOF files and arrays."""

from collections.abc import Mapping
from pathlib import Path

from kblend.api.blend import Blend
from kblend.api.options import EvaluatedPoolOptions
from kblend.api.pools import resolve_dataset
from kblend.data.dataset import Dataset
from kblend.data.options import EvaluationOptions
from kblend.loading import read_additional_model
from kblend.pipeline.baseline import is_saved_blend, load_held_out, reload_saved_dataset
from kblend.pipeline.held_out import HeldOutPredictions, build_held_out
from kblend.pipeline.pairing import PairedPredictions, build_held_out_dataset, match_task, pair_predictions
from kblend.utils.arrays import Array
from kblend.utils.errors import UsageError
from kblend.utils.options import UserInput


def pair_candidates(sources: Mapping[str, UserInput], options: EvaluationOptions) -> PairedPredictions:
    """Return the candidates' held-out predictions on their common rows, in the order of `sources`.

    A model of the pool is listed under its name in the pool. `options` may also have the input options.
    """
    pool_options = options.convert_to(EvaluatedPoolOptions).replace_parsed(sub=None)
    has_pool = any(value is not None for value in (pool_options.pool, pool_options.oof, pool_options.plan))
    pool = resolve_dataset(pool_options, "oof") if has_pool else None
    blends = {
        name: build_held_out(source.result) if isinstance(source, Blend) else load_held_out(Path(source), pool, options)
        for name, source in sources.items()
        if isinstance(source, Blend) or is_saved_blend(source)
    }
    if not pool and not blends:
        pool = resolve_dataset(pool_options.replace_parsed(oof=dict(sources), force=True), "oof")
        if set(pool.models) != set(sources):
            raise UsageError(
                f"Each candidate must be one model, but the {len(sources)} contain {len(pool.models)}.", "model_count"
            )
        return pair_predictions({name: pool.require_labeled_oof()[0].take(name) for name in sources}, pool, options)
    pool = pool or _get_blend_dataset(sources, blends, options)
    if blends:
        pool = match_task(pool, next(iter(blends.values())))
    candidates: dict[str, HeldOutPredictions | Array] = {}
    for name, source in sources.items():
        values: HeldOutPredictions | Array
        if name in blends:
            values = blends[name]
        elif isinstance(source, str) and (source in pool.models or not Path(source).is_file()):
            name = pool.resolve_model_name(source)
            values = pool.require_labeled_oof()[0].take(name)
        else:
            values = read_additional_model(pool, source, name, "oof")[0]
        if name in candidates:
            raise build_repeated_candidate_error(name)
        candidates[name] = values
    return pair_predictions(candidates, pool, options)


def build_repeated_candidate_error(name: object) -> UsageError:
    return UsageError(f"{name} is passed twice. Pass different models.", "invalid_value")


def _get_blend_dataset(
    sources: Mapping[str, UserInput], blends: Mapping[str, HeldOutPredictions], options: EvaluationOptions
) -> Dataset:
    """Return the dataset of the first blend. Its files are read only for a model name, a column or a metric."""
    if blend := next((source for source in sources.values() if isinstance(source, Blend)), None):
        return blend.result.pool
    first = next(iter(blends.values()))
    has_model_name = any(isinstance(source, str) and not Path(source).is_file() for source in sources.values())
    needs_files = has_model_name or options.get_referenced_columns() or options.has_custom_metric
    return (reload_saved_dataset(first) if needs_files else None) or build_held_out_dataset(first)
