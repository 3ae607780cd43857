"""Assembly of the submission table from prediction columns, ids and the layout."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kblend.data.arrow import Arrow, from_numpy, from_strings
from kblend.data.cell_format import CellFormat
from kblend.data.items import ItemEncoder, join_items
from kblend.data.layout import LabelCodes, Layout
from kblend.data.long_format import LongFormat
from kblend.data.ragged import RaggedLists
from kblend.data.table import Column
from kblend.utils.arrays import Array


@dataclass(frozen=True)
class SubmissionTemplate:
    layout: Layout
    passthrough_columns: list[Column]
    """The ids, and any other columns that are copied unchanged."""
    has_mixed_labels: bool = False
    """Whether the sample submission contains several classes, as a submission of labels would."""
    item_encoder: ItemEncoder | None = None
    """Decodes list predictions."""
    long_cell_indices: Array | None = None
    """For each row of a long output, `wide_row_index * target_count + target_index`. None is the identity."""

    def decode_labels(self, columns: Mapping[str, Array | LabelCodes | RaggedLists]) -> dict[str, Arrow]:
        """Convert the label columns to text. Numeric columns are unchanged."""
        return {
            name: self._to_text(values) if isinstance(values, LabelCodes | RaggedLists) else values
            for name, values in columns.items()
        }

    def build_submission(self, prediction_columns: Mapping[str, Array | LabelCodes | RaggedLists]) -> list[Column]:
        """Return all columns of the submission, given the result of `Layout.build_columns`."""
        header, output_names = self.layout.header, list(self.layout.outputs)
        if list(prediction_columns) != output_names:
            # One label column replaces the probability columns, at the position of the first.
            label_name = next(iter(prediction_columns))
            header = [
                label_name if name == output_names[0] else name for name in header if name not in output_names[1:]
            ]
        values = {column.name: column.values for column in self.passthrough_columns}
        values |= self.decode_labels(prediction_columns)
        wide = {name: Column(name, values[name]) for name in header}
        return self._to_long_columns(wide, self.layout.long_format) if self.layout.long_format else list(wide.values())

    def _to_text(self, labels: LabelCodes | RaggedLists) -> Arrow:
        codes = labels.codes if isinstance(labels, LabelCodes) else labels
        texts = self.item_encoder.item_texts if self.item_encoder else from_strings(self.layout.label_texts)
        if len(codes) == 1 and not self.layout.cell_format:
            return texts.take(from_numpy(codes[0].astype(np.int64)))
        return join_items(self.layout.cell_format or CellFormat(), texts, codes)

    def _to_long_columns(self, wide: Mapping[str, Column], long_format: LongFormat) -> list[Column]:
        """Unpivot the target columns of `wide`, in the row order of `long_cell_indices`."""
        targets = [wide[name] for name in long_format.names]
        row_count = len(targets[0])
        cell_indices = np.arange(row_count * len(targets)) if self.long_cell_indices is None else self.long_cell_indices
        row_indices, target_indices = np.divmod(cell_indices, len(targets))
        concatenate = pa.concat_arrays if targets[0].is_text else np.concatenate
        values = Column(long_format.value, concatenate([target.values for target in targets]))
        columns = {name: column.take(row_indices) for name, column in wide.items() if name not in long_format.names}
        columns[long_format.value] = values.take(target_indices * row_count + row_indices)
        target_names = from_strings(list(long_format.names.values())).take(from_numpy(target_indices))
        if long_format.name_column:
            columns[long_format.name_column] = Column(long_format.name_column, target_names)
        else:
            ids = columns[long_format.key].text
            key_parts = (target_names, ids) if long_format.name_first else (ids, target_names)
            keys = pc.binary_join_element_wise(*key_parts, from_strings([long_format.separator])[0])
            columns[long_format.key] = Column(long_format.key, keys)
        return [columns[name] for name in long_format.header if name in columns]
