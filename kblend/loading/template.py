"""The columns of the output that are copied from the inputs, for a given layout."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kblend.data.layout import Layout
from kblend.data.submission import SubmissionTemplate
from kblend.data.table import Column
from kblend.loading.alignment import RowAlignment
from kblend.loading.keys import are_identical
from kblend.loading.tables import InputTable
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError


def find_common_column(name: str, alignment: RowAlignment, tables: Sequence[InputTable]) -> Column | None:
    """Return the column `name` in the reference's row order, if it is equal in all the tables that have it."""
    columns = (
        column.take(alignment.rows[table])
        for table in tables
        if table.table.has_header and (column := table.table.get_column(name))
    )
    first = next(columns, None)
    if first and all(are_identical(first, other) or first.text.equals(other.text) for other in columns):
        return first
    return None


def build_template(layout: Layout, alignment: RowAlignment, submissions: Sequence[InputTable]) -> SubmissionTemplate:
    """Fill each column of `layout` that is not predicted: from the ids, else the submissions, else the sample."""
    reference, predicted = alignment.reference, {*layout.outputs, layout.label_column}
    names = [name for name in layout.header if name not in predicted]
    columns = {}
    for name in names:
        column = reference.table.get_column(name) if reference.table.has_header else None
        if column not in reference.ids:
            common = find_common_column(name, alignment, submissions)
            if not common and any(table.table.get_column(name) for table in submissions) and reference in submissions:
                raise DataError(
                    f"The files differ in the column {name!r}, which the blend copies because it was equal in all of"
                    " them. Fit the blend again from these files.",
                    "columns",
                )
            column = common or column
        if column:
            columns[name] = column
    missing_names = [name for name in names if name not in columns]
    unused_ids = [column for column in reference.ids if column not in columns.values()]
    if len(missing_names) == len(unused_ids):
        columns |= dict(zip(missing_names, unused_ids))
    elif missing_names:
        # New rows need not have the id columns of the fit.
        columns = {column.name or "id": column for column in reference.ids}
        layout = replace(layout, header=[*columns, *(name for name in layout.header if name in predicted)])
    passthrough = [columns[name].with_name(name) for name in layout.header if name in columns]
    return SubmissionTemplate(layout, passthrough, long_cell_indices=_get_long_cell_indices(layout, reference))


def _get_long_cell_indices(layout: Layout, reference: InputTable) -> Array | None:
    """Return the reference's long row order, in terms of the layout's order of outputs."""
    if not (layout.long_format and reference.pivot and reference.pivot.cells is not None):
        return None
    names = list(layout.long_format.names.values())
    if sorted(names) != sorted(reference.spec.long):
        return None
    rows, indices = np.divmod(reference.pivot.cells, len(names))
    return rows * len(names) + np.array([names.index(name) for name in reference.spec.long])[indices]
