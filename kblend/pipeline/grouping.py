"""Adapts the options of a run to the group columns that were detected in its tables."""

from collections.abc import Sequence

from kblend.data.dataset import Dataset
from kblend.data.labels import normalize_name
from kblend.model_selection.groups import GroupColumn, find_group_columns, get_fold_group
from kblend.pipeline.options import BlendOptions
from kblend.pipeline.run import resolve_features
from kblend.utils.console import Notes
from kblend.utils.errors import format_list


def adapt_options_to_groups(pool: Dataset, options: BlendOptions, notes: Notes) -> BlendOptions:
    """Return `options` with folds that keep the detected groups whole, and without their columns as features.

    The changes are recorded as explicit options, because refits have no test rows to detect the groups from.
    """
    groups = find_group_columns(pool) if pool.y_true is not None else []
    if not groups:
        return options
    fold_group = get_fold_group(groups)
    if fold_group and not _has_explicit_splits(options):
        if pool.folds and not fold_group.is_nested_in(pool.folds.encode_categories()[0]):
            notes.log_warning(describe_split_groups(fold_group, pool.folds.name))
        notes.log_info(f"{fold_group.describe()} Validating with --group {fold_group.name}.")
        options = options.replace_explicit(group=fold_group.name)
    return _omit_group_features(pool, options, groups, notes)


def describe_split_groups(group: GroupColumn, fold_column_name: str) -> str:
    return (
        f"The folds of {fold_column_name!r} split the groups of {group.name!r}, but the test rows have new groups. OOF"
        " scores are too high for models that memorize a group: retrain them on grouped folds, such as GroupKFold's."
    )


def _has_explicit_splits(options: BlendOptions) -> bool:
    """Return whether an option already determines which rows are validated together."""
    has_fold_ids = not (options.folds is None or isinstance(options.folds, int))
    return has_fold_ids or any(column is not None for column in (options.group, options.time, options.per))


def _omit_group_features(
    pool: Dataset, options: BlendOptions, groups: Sequence[GroupColumn], notes: Notes
) -> BlendOptions:
    """Remove the features that a meta-model could use only to memorize a group's target.

    A measurement, such as a patient's weight, does generalize. It is kept if the folds do not reward memorizing it.
    """
    group_key, time_key = (isinstance(name, str) and normalize_name(name) for name in (options.group, options.time))
    fold_codes = next((group.codes for group in groups if group.column.key == group_key), None)

    def is_valid_feature(group: GroupColumn) -> bool:
        is_validated = options.time is not None or (fold_codes is not None and group.is_nested_in(fold_codes))
        return group.column.key == time_key or (group.column.is_fractional and is_validated)

    invalid_names = [group.name for group in groups if not is_valid_feature(group)]
    feature_names = [feature.name for feature in resolve_features(pool, options, Notes(quiet=True))]
    omitted_names = [name for name in feature_names if name in invalid_names]
    if not omitted_names:
        return options
    kept_names = [name for name in feature_names if name not in omitted_names]
    notes.log_warning(
        f"Omitted from --features: {format_list(omitted_names)}, whose values repeat in the training rows and are new"
        f" in the test rows. Remaining features: {format_list(kept_names, 6) or 'none'}."
    )
    return options.replace_explicit(features=kept_names)
