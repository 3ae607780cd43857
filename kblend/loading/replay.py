"""Loading predictions for a task that is already fixed: for a saved blend, or to add to a dataset."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.layout import Layout
from kblend.data.options import InputOptions
from kblend.data.origin import Origin
from kblend.data.plan import AS_IS, ORDERS, ModelSources, PartialPlan, Source
from kblend.data.table import Column, Table
from kblend.data.task import Task
from kblend.data.transforms import INVERSES, InputTransform
from kblend.io.discover import expand_address, is_kblend_output
from kblend.io.vocabulary import is_sample_name, strip_score
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.execution import Execution
from kblend.loading.inference.profiles import get_names
from kblend.loading.inputs import InputFile, get_identity, list_inputs, merge_inputs
from kblend.loading.loader import run_request
from kblend.loading.plan_reader import find_plan_path, read_plan
from kblend.loading.rebinding import FileMatcher, build_missing_model_error, find_model_columns, restate_source
from kblend.loading.request_builder import build_stated_request
from kblend.loading.resolved_plan import ResolvedPlan
from kblend.loading.tables import TableCache
from kblend.loading.targets import decode_target_columns
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError, format_list
from kblend.utils.options import UserInput

FITTED_ROWS = "the rows of the fit"


@dataclass(frozen=True)
class StoredModels:
    """What a recipe records about how its models were read."""

    task: Task
    layout: Layout | None
    plan: PartialPlan
    origins: Mapping[str, Sequence[Origin]]
    transforms: Mapping[str, InputTransform]
    test_ids: Sequence[Column]
    """The ids of the fit's output."""
    required_names: Collection[str]
    required_columns: Collection[str]

    def get_source(self, name: str, split: str, address: str) -> Source:
        """New predictions are made as the test predictions were, even if they are scored like OOF predictions."""
        model = self.plan.models.get(name, ModelSources())
        is_fitted_oof = model.oof is not None and split == "oof" and address in model.oof.files
        if source := model.oof if is_fitted_oof else model.sub or model.oof:
            is_same_kind = split == "sub" and model.sub is not None
            if source.scale in (*INVERSES, *INVERSES.values()) and not is_same_kind:
                # The fit has not seen such files, so `convert_to_fitted_units` compares their level with its own.
                source = replace(source, scale=AS_IS)
            return source if is_same_kind or is_fitted_oof else replace(source, order=None)
        if transform := self.transforms.get(name):
            return Source((), scale=transform.kind, divisor=transform.divisor, offset=transform.offset)
        return Source(())


def load_stored_models(
    predictions: UserInput, split: str, options: InputOptions, stored: StoredModels, diagnostics: Diagnostics
) -> Dataset:
    """Read the required models as the fit did. The other files may be missing or invalid."""
    cache = TableCache()
    plan_path = options.plan or (find_plan_path(options) if predictions is None else None)
    if plan_path:
        stated = _restate_plan(read_plan(plan_path, diagnostics), split, stored)
    else:
        files = _list_candidate_files(predictions, split, options, stored, cache)
        stated = _rebind_models(FileMatcher(files, stored.origins, split), stored, cache)
    request = build_stated_request(options, stated, cache, diagnostics)
    request = replace(
        request,
        task=stored.task,
        layout=None if "sample" in request.tables else stored.layout,
        referenced_columns=(*request.referenced_columns, *stored.required_columns),
        test_columns=tuple(stored.required_columns),
        keeps_incomplete_rows=split == "oof",
        requires_target="labels" in request.tables,
    )
    return run_request(request, options)


def _restate_plan(plan: PartialPlan, split: str, stored: StoredModels) -> PartialPlan:
    """Select the required models of a plan file. Where it states no scale, they have that of the fit."""
    counts = Counter(map(strip_score, plan.models))
    retrained = {
        strip_score(name): model
        for name, model in plan.models.items()
        if name not in stored.origins and counts[strip_score(name)] == 1
    }
    models = {}
    for name in sorted(stored.required_names):
        model = plan.models.get(name) or retrained.get(strip_score(name)) or ModelSources()
        if not (source := model.by_split.get(split)):
            raise build_missing_model_error(name, f"the plan has no `{split}` for it")
        if source.scale is None:
            fitted = stored.get_source(name, split, source.files[0])
            source = replace(
                source, scale=fitted.scale or AS_IS, divisor=fitted.divisor, offset=fitted.offset, levels=fitted.levels
            )
        models[name] = ModelSources(**{split: source})
    plan = replace(plan, inverse=None, blend_in_logs=None, models=models)
    if split == "oof":
        return replace(plan, sample=None, test=None)
    return replace(plan, labels=None, train=None, folds=None)


def _list_candidate_files(
    predictions: UserInput, split: str, options: InputOptions, stored: StoredModels, cache: TableCache
) -> list[InputFile]:
    files = merge_inputs(list_inputs(predictions, split, cache), cache)
    paths = [path for path in (options.labels, options.sample, options.test) if isinstance(path, str)]
    taken = {
        get_identity(file, cache)
        for path in paths
        for file in list_inputs(path, split, cache)
        if file.named_split != "oof" or file.stem == "train"
    }
    files = [file for file in files if get_identity(file, cache) not in taken] or files
    files = [file for file in files if file.is_explicit or not (file.path and is_kblend_output(file.path))]
    stored_files = {
        file for model in stored.plan.models.values() if split in model.by_split for file in model.by_split[split].files
    }
    # Where both splits share a directory, the other split's file must never stand in for a missing one.
    own = [
        file
        for file in files
        if file.model_name
        or file.address in stored_files
        or (file.named_split in (split, None) and not is_sample_name(file.stem))
    ]
    if not files:
        raise UsageError(f"Pass the new predictions with --{split}.")
    return own or files


def _rebind_models(matcher: FileMatcher, stored: StoredModels, cache: TableCache) -> PartialPlan:
    files = {name: matcher.find_files(name) for name in sorted(stored.required_names)}
    cache.read_all(file.address for found in files.values() for file in found)
    user_counts = Counter(found[0] for found in files.values())
    fitted_counts = Counter(source.files for model in stored.plan.models.values() for source in model.by_split.values())
    sources = {}
    for name, found in files.items():
        fitted = stored.get_source(name, matcher.split, found[0].address)
        source = restate_source(fitted, found, cache, stored.task)
        is_shared = fitted_counts[fitted.files] > 1
        column_names = [origin.column for origin in stored.origins[name] if origin.column]
        is_own_file = user_counts[found[0]] == 1 and matcher.is_named_for(name, found[0])
        table = cache.read(found[0].address)
        is_whole_file = is_own_file and not column_names
        has_selection = source.where or (source.columns and (column_names or is_shared))
        if not (is_whole_file or has_selection):
            columns = find_model_columns([*column_names, name], table, stored.task)
            if not columns and not (is_own_file and len(table.columns) <= max(len(stored.task.outputs), 2) + 1):
                raise build_missing_model_error(name, f"{table.source} has no column with that name")
            source = replace(source, columns=columns)
        sources[name] = source
    return _restore_row_order(sources, matcher.split, stored, cache)


def _restore_row_order(sources: dict[str, Source], split: str, stored: StoredModels, cache: TableCache) -> PartialPlan:
    """Return the plan with the tables that a stored `order` refers to."""
    fitted, plan = stored.plan, PartialPlan()
    renamed = {
        fitted.models[name].by_split[split].files[0]: source.files[0]
        for name, source in sources.items()
        if name in fitted.models and split in fitted.models[name].by_split
    }
    for name, source in sources.items():
        if source.order is None:
            continue
        row_count = cache.read(source.files[0]).row_count
        is_fitted_rows = split == "sub" and bool(stored.test_ids) and len(stored.test_ids[0]) == row_count
        has_ids = any(other.id for other in sources.values())
        if is_fitted_rows and not has_ids:
            cache.add_table(FITTED_ROWS, Table(FITTED_ROWS, list(stored.test_ids)))
            id_names = fitted.sample.id if fitted.sample else get_names(stored.test_ids[:1])
            plan = replace(plan, sample=Source((FITTED_ROWS,), id=id_names))
        if source.order in renamed:
            sources[name] = replace(source, order=renamed[source.order])
        elif source.order not in ORDERS:
            is_available = (
                split == "sub" and expand_address(source.order) and cache.read(source.order).row_count == row_count
            )
            if is_available:
                plan = replace(plan, test=Source((source.order,)))
            elif has_ids or is_fitted_rows:
                raise DataError(
                    f"{source.files[0]} has no ids. At the fit it had the row order of {source.order}, which does not"
                    " have these rows. Save it with ids, or state its `order` in a plan.",
                    "row_order",
                )
            else:
                sources[name] = replace(source, order=None)
    return replace(plan, models={name: ModelSources(**{split: source}) for name, source in sources.items()})


def reload_oof_dataset(plan: PartialPlan, task: Task) -> Dataset:
    """Execute the OOF split of a recipe's plan."""
    models = {name: ModelSources(model.oof) for name, model in plan.models.items() if model.oof}
    plan, diagnostics = replace(plan, sample=None, test=None, models=models), Diagnostics(notes=Notes(quiet=True))
    if all(
        model.oof and model.oof.columns and not (model.oof.long and not model.oof.pivot) for model in models.values()
    ):
        return Execution(ResolvedPlan.from_decisions(plan, task, None), TableCache(), diagnostics).build_dataset()
    options = InputOptions(force=True)
    return run_request(build_stated_request(options, plan, TableCache(), diagnostics), options)


def read_additional_model(dataset: Dataset, predictions: UserInput, name: str, split: str) -> tuple[Array, Dataset]:
    """Return one more model's values for the rows of `dataset`, and the dataset of that model alone.

    `predictions` is a file, an array or a plan's `Source`.
    """
    rows, cache, stated = dataset.oof_rows if split == "oof" else dataset.test_rows, TableCache(), PartialPlan()
    assert rows
    ids = [column.with_name(column.name or "id") for column in rows.ids]
    if split == "oof":
        y_true = rows.restore_row_order(dataset.require_labeled_oof()[1], np.arange(dataset.rows))
        target = decode_target_columns(dataset.task, y_true, dataset.item_encoder)
        role, columns, stated = "labels", target, PartialPlan(target=get_names(target))
    else:
        role, columns = "sample", [Column("prediction ", np.broadcast_to(0.5, rows.row_count))]
    address = cache.add_table("the pool", Table("the pool", [*ids, *columns]))
    stated = replace(stated, **{role: Source((address,), id=get_names(ids))})  # type: ignore[arg-type]
    if isinstance(predictions, Source):
        source = replace(predictions, order=predictions.order if predictions.order in ORDERS else None)
        stated = replace(stated, models={name: ModelSources(**{split: source})})
    options = InputOptions(force=split == "oof")
    request = build_stated_request(options, stated, cache, Diagnostics(notes=Notes(quiet=True)))
    files = request.files or list_inputs({name: predictions}, split, cache)
    if len(files) != 1:
        raise UsageError(
            f"{predictions} contains {format_list(file.address for file in files)}. Pass one model's file."
        )
    layout = dataset.template.layout if dataset.template else None
    request = replace(request, files=files, task=dataset.task, layout=layout, search_directories=())
    single = run_request(request, options, dataset.item_encoder)
    loaded = single.oof or single.test
    if not loaded or len(single.models) != 1:
        raise DataError(f"{files[0].address} contains several models. Pass a file with one.", "columns")
    values = loaded.take(single.models[0])
    if single.oof_rows:
        values = single.oof_rows.restore_row_order(values, np.arange(single.rows))
        values = values if rows.reference_indices is None else values[:, rows.reference_indices]
    return values, single
