"""The source files of a model's predictions."""

from dataclasses import dataclass, field

from kblend.utils.codec import json_key


@dataclass(frozen=True)
class Origin:
    """Where one model's predictions for one split were read from."""

    files: list[str] = field(metadata=json_key("files"))
    column: str = field(default="", metadata=json_key("column"))
    """The model's name within a file of several models."""
    reordered: bool | None = field(default=None, metadata=json_key("reordered", omit_none=True))
    """Whether the file has named columns in a different order than the task's outputs."""
