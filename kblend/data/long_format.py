"""The long format of a submission: one row per id and target, instead of one column per target."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from kblend.utils.codec import json_key

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class LongFormat:
    header: list[str] = field(metadata=json_key("header"))
    key: str = field(metadata=json_key("key"))
    """The name of the id column."""
    value: str = field(metadata=json_key("value"))
    """The name of the prediction column."""
    names: dict[str, str] = field(metadata=json_key("names"))
    """For each column of the wide table, its target name in the long table."""
    separator: str = field(default="", metadata=json_key("separator"))
    """The text between the id and the target name, if `key` contains both."""
    name_first: bool = field(default=False, metadata=json_key("name_first"))
    """Whether the target name precedes the id in `key`."""
    name_column: str | None = field(default=None, metadata=json_key("name_column"))
    """The column of target names, if they are not part of `key`."""

    def to_long_frame(self, wide: "pd.DataFrame", id_column: str) -> "pd.DataFrame":
        """Unpivot the target columns of `wide`. Its other columns are repeated for each target."""
        target_columns = list(self.names)
        target_names = np.tile(list(self.names.values()), len(wide))
        row_indices = np.repeat(np.arange(len(wide)), len(target_columns))
        long = wide.drop(columns=target_columns).take(row_indices).reset_index(drop=True)
        ids = long.pop(id_column)
        if self.name_column:
            long.insert(0, self.name_column, target_names)
        else:
            id_texts = np.array(ids, str)
            prefixes, suffixes = (target_names, id_texts) if self.name_first else (id_texts, target_names)
            ids = np.char.add(np.char.add(prefixes, self.separator), suffixes)
        long.insert(0, self.key, ids)
        return long.assign(**{self.value: wide[target_columns].to_numpy().ravel()})
