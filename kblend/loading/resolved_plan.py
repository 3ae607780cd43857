"""The resolved plan: everything that execution needs, with no field left open."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kblend.data.layout import Layout
from kblend.data.plan import AS_IS, BY_ID, BY_POSITION, SPLITS, Names, PartialPlan, Source
from kblend.data.task import Task
from kblend.data.transforms import ModelTransform


@dataclass(frozen=True)
class TableSpec:
    """How to obtain a table with one row for each id. The fields are those of `Source`."""

    files: Names
    id: Names = ()
    is_transposed: bool = False
    where: Names = ()
    pivot: str = ""
    long: Names = ()
    has_repeats: bool = False
    targets: Names = ()

    @classmethod
    def from_source(cls, source: Source) -> "TableSpec":
        return cls(
            source.files,
            source.id or (),
            bool(source.is_transposed),
            source.where or (),
            source.pivot or "",
            source.long or (),
            bool(source.has_repeats),
            source.targets or (),
        )

    def to_source(self) -> Source:
        return Source(
            self.files,
            id=self.id,
            is_transposed=self.is_transposed or None,
            where=self.where or None,
            pivot=self.pivot or None,
            long=self.long or None,
            has_repeats=self.has_repeats or None,
            targets=self.targets or None,
        )


@dataclass(frozen=True)
class ResolvedSource:
    tables: tuple[TableSpec, ...]
    """Several tables are averaged."""
    columns: Names
    order: str
    transform: ModelTransform
    has_unfilled_zeros: bool

    @classmethod
    def from_source(cls, source: Source, split: str) -> "ResolvedSource":
        spec = TableSpec.from_source(source)
        return cls(
            (spec,) if split == "oof" else tuple(replace(spec, files=(file,)) for file in spec.files),
            source.columns or (),
            source.order or (BY_ID if source.id else BY_POSITION),
            ModelTransform(source.scale or AS_IS, source.divisor or 1.0, source.offset or 0.0, source.levels or ()),
            source.zeros == "unfilled",
        )


@dataclass(frozen=True)
class ResolvedPlan:
    task: Task
    models: Mapping[str, Mapping[str, ResolvedSource]]
    """By split, then by model."""
    tables: Mapping[str, ResolvedSource]
    """By role: those of "labels", "train", "folds", "sample" and "test" that exist."""
    layout: Layout | None
    """The output's header and label spelling; None without test predictions."""
    stored: PartialPlan
    """The same decisions in the form that plan files and recipes store."""

    @classmethod
    def from_decisions(cls, plan: PartialPlan, task: Task, layout: Layout | None) -> "ResolvedPlan":
        """Close a plan in which every decision is made, so that an omitted field has its default value."""
        models = {
            split: {
                name: ResolvedSource.from_source(model.by_split[split], split)
                for name, model in sorted(plan.models.items())
                if split in model.by_split
            }
            for split in SPLITS
        }
        sources = {
            "labels": plan.labels and replace(plan.labels, columns=plan.target),
            "train": plan.train,
            "folds": plan.folds,
            "sample": plan.sample,
            "test": plan.test,
        }
        tables = {role: ResolvedSource.from_source(source, "oof") for role, source in sources.items() if source}
        return cls(task, models, tables, layout, plan)
