"""The inputs of one inference run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kblend.data.layout import Layout
from kblend.data.plan import Names, PartialPlan
from kblend.data.task import Task
from kblend.loading.alignment import MatchCache
from kblend.loading.diagnostics import IGNORED, Diagnostics
from kblend.loading.inputs import InputFile, NamePatterns
from kblend.loading.questions import Questionnaire
from kblend.loading.tables import TableCache


@dataclass(frozen=True)
class InferenceRequest:
    """What the user stated, and where inference reports to. Inference never changes what is stated."""

    stated: PartialPlan
    files: Sequence[InputFile]
    """The inputs that may contain predictions."""
    cache: TableCache
    tables: Mapping[str, InputFile] = field(default_factory=dict)
    """The stated "labels", "sample", "train", "test" and "folds" tables."""
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    questionnaire: Questionnaire = field(default_factory=Questionnaire)
    matches: MatchCache = field(default_factory=dict)
    included: NamePatterns = field(default_factory=NamePatterns)
    excluded: NamePatterns = field(default_factory=NamePatterns)
    search_directories: Sequence[Path] = ()
    """Where the competition's own tables may be."""
    referenced_columns: Names = ()
    """Columns that other options name, and that are therefore not predictions."""
    test_columns: Names = ()
    """Those of them that the test rows need too."""
    positive: object = None
    metric: str | None = None
    """The built-in metric's name, "" for a custom metric, or None if no metric is stated."""
    is_scale_free: bool = False
    """Whether the metric depends only on the order of the predictions, so that their units do not matter."""
    requires_target: bool = True
    requires_train_table: bool = False
    """Whether any column of the training table may be read, as by a custom metric."""
    keeps_file_stems: bool = False
    """Whether models are named by their whole file stems, as for `avg FILES`."""
    keeps_incomplete_rows: bool = False
    task: Task | None = None
    """Set if a recipe or a loaded pool has fixed it; likewise `layout`."""
    layout: Layout | None = None

    def ignore(self, file: str, column: str, reason: str) -> None:
        self.diagnostics.assign_role(file, column, IGNORED, reason)
