"""Normalization and matching of column names, class labels and model names."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from kblend.utils.errors import build_choice_error

BOOLEANS = dict.fromkeys(("true", "yes", "y", "t", "1"), "1") | dict.fromkeys(("false", "no", "n", "f", "0"), "0")


@lru_cache(maxsize=1 << 14)
def normalize_name(name: str) -> str:
    """Return `name` in lower case, without whitespace, `_` or `-` between its words."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", name.strip().casefold())


def normalize_label(label: str) -> str:
    """Strip whitespace and give numbers one format, so that `1.0` equals `1`."""
    try:
        number = float(label)
    except ValueError:
        return label.strip()
    # `float` also accepts "1_0", "nan" and "inf", which are text here.
    return label.strip() if "_" in label or not np.isfinite(number) else f"{number:.15g}"


def as_boolean(label: str) -> str | None:
    """Return "1" or "0" if `label` denotes true or false, else None."""
    return BOOLEANS.get(normalize_label(label).casefold())


def match_labels(labels: Sequence[str], classes: Sequence[str]) -> list[int] | None:
    """Return each label's index in `classes`, under the strictest normalization that matches all; None if none does."""
    for normalize in (normalize_label, lambda label: normalize_name(normalize_label(label)), as_boolean):
        indices = {normalize(name): index for index, name in enumerate(classes)}
        are_classes_distinct = None not in indices and len(indices) == len(classes)
        if are_classes_distinct and all(normalize(label) in indices for label in labels):
            return [indices[normalize(label)] for label in labels]
    return None


def sort_labels(labels: Sequence[str]) -> list[str]:
    """Sort false before true, numbers by value, and other text as scikit-learn does."""
    if all(map(as_boolean, labels)):
        return sorted(labels, key=lambda label: (as_boolean(label), label))
    try:
        return sorted(labels, key=lambda label: (float(label), label))
    except ValueError:
        return sorted(labels)


def resolve_name(text: str, names: Collection[str], noun: str = "model") -> str:
    """Return the name that equals `text`, or else the only one that starts with it. Raise `UsageError` otherwise."""
    matches = [text] if text in names else [name for name in names if text and name.startswith(text)]
    if len(matches) != 1:
        raise build_choice_error(noun, text, matches or names)
    return matches[0]
