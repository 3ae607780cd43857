"""The dataset of a command: a pool that was passed, or one loaded from the options."""

import os
from dataclasses import replace
from pathlib import Path

from kblend.api.pool_editing import replace_blends_by_submissions
from kblend.data.dataset import Dataset
from kblend.data.labels import resolve_name
from kblend.data.options import InputOptions
from kblend.loading import Diagnostics, NamePatterns, load_dataset
from kblend.pipeline.options import AvgOptions, ConstraintOptions, PoolOptions
from kblend.utils.errors import UsageError, build_choice_error, format_list
from kblend.utils.options import Options, format_flag, is_path


def resolve_dataset(
    options: PoolOptions, split: str, diagnostics: Diagnostics | None = None, requires_target: bool = True
) -> Dataset:
    """Return the command's dataset. Positional predictions are read as the option `split`: "oof" or "sub"."""
    pool = _load_or_reuse_dataset(options, split, diagnostics, requires_target)
    option_paths = _list_option_paths(options)
    return replace(pool, input_paths=(*pool.input_paths, *option_paths)) if option_paths else pool


def _list_option_paths(options: Options) -> list[Path]:
    """Return the files, other than predictions and their tables, that `options` name as inputs."""
    values = [*options.get_referenced_columns(), getattr(options, "lb", None)]
    return [Path(value) for value in values if is_path(value) and os.path.isfile(value)]


def _load_or_reuse_dataset(
    options: PoolOptions, split: str, diagnostics: Diagnostics | None, requires_target: bool
) -> Dataset:
    if isinstance(options.pool, Dataset):
        return _exclude_models(options.pool, options)
    options, is_positional_only = assign_positional_files(options, split)
    options = options.replace_parsed(sub=replace_blends_by_submissions(options.sub))
    excluded_sources = (
        [submission.source for submission in options.mix] if isinstance(options, ConstraintOptions) else []
    )
    excluded_sources += [options.lb] if isinstance(options, AvgOptions) and is_path(options.lb) else []
    return load_dataset(options, diagnostics or Diagnostics(), is_positional_only, excluded_sources, requires_target)


def assign_positional_files(options: PoolOptions, split: str) -> tuple[PoolOptions, bool]:
    """Move positional predictions to the option `split`.

    Also return whether they are the only predictions, in which case models keep their full file names.
    """
    if options.pool is None or (isinstance(options.pool, list) and not options.pool):
        return options, False
    if split in options.explicit:
        raise UsageError(f"Pass the predictions either by position or as --{split}, not both.", "option_conflict")
    return options.replace_explicit(**{split: options.pool}), options.oof is None and options.sub is None


def _exclude_models(pool: Dataset, options: InputOptions) -> Dataset:
    """Apply `exclude` and `models` to a loaded pool, and reject the input options that can no longer take effect."""
    if unused_names := options.get_explicit_names(InputOptions) - {"exclude", "models", "force"}:
        raise UsageError(
            f"{format_list(map(format_flag, sorted(unused_names)))} cannot be applied to a loaded pool."
            " Pass input options to kblend.load.",
            "option_conflict",
        )
    excluded = set()
    for pattern in options.exclude:
        excluded |= {name for name in pool.models if NamePatterns((pattern,)).match(name)} or {
            resolve_name(pattern, pool.models)
        }
    if options.models:
        included = NamePatterns(options.models)
        excluded |= {name for name in pool.models if not included.match(name)}
        if included.unmatched:
            raise build_choice_error("model", included.unmatched[0], pool.models)
    if excluded == set(pool.models):
        raise UsageError("--exclude matches every model. Pass a narrower pattern.", "invalid_value")
    return pool.select_models([name for name in pool.models if name not in excluded]) if excluded else pool
