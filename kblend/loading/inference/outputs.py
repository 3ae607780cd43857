"""Which columns are named after which class or target, and for which model."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from kblend.data.labels import as_boolean, normalize_label, normalize_name
from kblend.data.table import Column
from kblend.io.vocabulary import LABEL_TOKENS, list_model_tokens, split_tokens, strip_role_tokens
from kblend.loading.inference.statistics import is_probability, is_sum_one, sample_column, to_floats

MAX_TESTED_RUNS = 100


def get_output_key(name: str) -> str:
    """Return what `true_height`, `height_pred` and `Height` have in common."""
    return "".join(token for token in list_model_tokens(name) if token not in LABEL_TOKENS)


def strip_shared_role_tokens(names: Sequence[str]) -> tuple[str, ...]:
    """Return `cat` and `dog` for `prob_cat` and `prob_dog`."""
    stripped = tuple(map(strip_role_tokens, names))
    return stripped if all(stripped) and len(set(map(normalize_name, stripped))) == len(names) else tuple(names)


def match_outputs(
    columns: Sequence[Column], outputs: Sequence[str], allows_numbers: bool = False
) -> dict[str, list[Column]]:
    """Return the columns in the order of `outputs`, for each model that the rest of their names stands for.

    A column is named after its output with any prefix or suffix or, if `allows_numbers`, after the output's number.
    """
    spellings = [
        list(outputs),
        [normalize_label(output) for output in outputs],
        ["_".join(token for token in split_tokens(output) if token not in LABEL_TOKENS) for output in outputs],
    ]
    if len(outputs) == 2 and all(map(as_boolean, outputs)):
        spellings += [["no", "yes"], ["false", "true"], ["neg", "pos"]]
    if allows_numbers:
        spellings.append([re.sub(r"^\D+", "", output) for output in outputs])
        spellings += [[str(index + first) for index in range(len(outputs))] for first in (0, 1)]
    for names in spellings if len(columns) >= len(outputs) else ():
        if len(set(names)) == len(outputs) and all(names) and (groups := _group_by_affix(columns, names)):
            return groups
    return {}


def _group_by_affix(columns: Sequence[Column], names: Sequence[str]) -> dict[str, list[Column]]:
    """Return every complete set of columns. Other columns, such as a confidence, are in no set."""
    exact_indices = {name: index for index, name in enumerate(names)}
    if len(columns) == len(names) and {column.name for column in columns} == set(names):
        return {"": sorted(columns, key=lambda column: exact_indices[column.name])}
    longest_first = sorted(enumerate(names), key=lambda item: -len(item[1]))
    alternatives = "|".join(
        f"(?P<o{index}>" + r"[\s_-]*".join(map(re.escape, re.split(r"(?<=\w)[\s_-]+", name))) + ")"
        for index, name in longest_first
    )
    for form in (rf"(?i)(?P<affix>.*?)(?<!\d)(?:{alternatives})(?:\.0)?", rf"(?i)(?:{alternatives})(?P<affix>[\W_].*)"):
        pattern = re.compile(form)
        groups: dict[str, dict[int, Column]] = defaultdict(dict)
        for column in columns:
            if column.name in exact_indices:
                groups[""][exact_indices[column.name]] = column
            elif match := pattern.fullmatch(column.name.strip()):
                index = next(int(key[1:]) for key, text in match.groupdict().items() if text and key != "affix")
                groups[match["affix"].strip("_-. ")][index] = column
        complete = {
            affix: [group[index] for index in range(len(names))]
            for affix, group in groups.items()
            if len(group) == len(names)
        }
        if complete and not _has_further_numbers(complete, columns):
            return complete
    return {}


def _has_further_numbers(groups: Mapping[str, list[Column]], columns: Sequence[Column]) -> bool:
    """`p0` and `p1` are not a complete set beside `p2`."""
    used = {column for group in groups.values() for column in group}
    patterns = {re.sub(r"\d+", "0", column.name) for column in used if re.search(r"\d", column.name)}
    return any(re.sub(r"\d+", "0", column.name) in patterns for column in columns if column not in used)


def find_probability_run(columns: Sequence[Column]) -> list[Column]:
    """Return the longest run of adjacent columns that sums to 1, or none."""
    probabilities = [column for column in columns if is_probability(column)]
    if len(probabilities) < 2 or is_sum_one(probabilities):
        return probabilities if len(probabilities) > 1 else []
    # Columns that sum to 1 in every row also do on average, which leaves few runs to test.
    means = [np.nanmean(np.append(to_floats(sample_column(column)), 0)) for column in probabilities]
    totals = np.cumsum([0, *means])
    starts, stops = np.nonzero(np.abs(totals - totals[:, None] - 1) < 0.5)
    runs = (probabilities[start:stop] for start, stop in sorted(zip(starts, stops), key=lambda run: run[0] - run[1]))
    return next((run for run in islice(runs, MAX_TESTED_RUNS) if is_sum_one(run)), [])
