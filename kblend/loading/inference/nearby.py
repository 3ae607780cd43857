"""The competition's own tables, near the predictions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kblend.data.plan import Names
from kblend.io import vocabulary
from kblend.io.delimited import HEAD_BYTES
from kblend.io.discover import DiscoveredFile
from kblend.io.formats import PICKLE_SUFFIXES, TEXT_SUFFIXES, split_file_name
from kblend.io.read import list_table_files, read_table
from kblend.io.vocabulary import has_token, is_sample_name, split_tokens
from kblend.loading.inference.ids import assign_ids
from kblend.loading.inference.long_tables import pivot_output_blocks
from kblend.loading.inference.profiles import TableProfile
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.reshaping import open_profile
from kblend.loading.inputs import InputFile, describe_file
from kblend.utils.errors import DataError

DATA_DIRECTORY_PATTERNS = ("[Dd]ata*", "input*", "[Dd]ata*/*", "input*/*")
MAX_TABLE_COUNT = 6


def is_train_name(stem: str) -> bool:
    is_prediction = has_token(stem, vocabulary.PREDICTION_TOKENS | vocabulary.TEST_TOKENS)
    is_part = vocabulary.strip_fold_number(stem) != stem
    return has_token(stem, {"train"} | vocabulary.LABEL_TOKENS) and not is_prediction and not is_part


def is_test_name(stem: str) -> bool:
    return has_token(stem, {"test"}) and not has_token(
        stem, vocabulary.PREDICTION_TOKENS | vocabulary.SUBMISSION_TOKENS
    )


class NearbyTables:
    """Finds tables by name. Whether one is used is decided by its rows and values."""

    def __init__(self, request: InferenceRequest) -> None:
        self.request = request

    @cached_property
    def _paths(self) -> list[Path]:
        """The table files in the search directories and in their data directories, nearest first."""
        paths: dict[Path, Path] = {}
        for root in self.request.search_directories:
            subdirectories = (path for pattern in DATA_DIRECTORY_PATTERNS for path in sorted(root.glob(pattern)))
            unpacked = (path.parent for path in sorted(root.glob("*/[Ss]ample*[Ss]ubmission*")))
            for directory in (root, *subdirectories, *unpacked):
                with suppress(OSError):
                    for path in sorted(directory.iterdir()):
                        if split_file_name(path.name)[1] not in ("", ".txt", *PICKLE_SUFFIXES):
                            paths.setdefault(path.resolve(), path)
        return list(paths.values())

    def list_files(self, is_match: Callable[[str], bool]) -> list[InputFile]:
        """Return the files whose stems match: those named as labels first, then those with the shortest names."""
        paths = [path for path in self._paths if is_match(split_file_name(path.name)[0]) and path.is_file()]
        files = [describe_file(DiscoveredFile(list_table_files(path)[0], True), self.request.cache) for path in paths]
        files.sort(key=lambda file: (not has_token(file.stem, vocabulary.LABEL_TOKENS), len(split_tokens(file.stem))))
        return files[:MAX_TABLE_COUNT]

    def list_headers(self, is_match: Callable[[str], bool]) -> list[Names]:
        """Return the matching files' headers. Only the start of a text file is read."""
        headers = []
        for file in self.list_files(is_match):
            table_file = self.request.cache.files[file.address]
            with suppress(DataError):
                is_text = table_file.format in TEXT_SUFFIXES
                table = read_table(table_file, HEAD_BYTES) if is_text else self.request.cache.read(file.address)
                if table.has_header:
                    headers.append(tuple(table.header))
        return headers

    def iter_profiles(self, is_match: Callable[[str], bool], like: Sequence[TableProfile]) -> Iterator[TableProfile]:
        """Yield the readable matching tables, in the shape and with the ids of the tables `like`."""
        known_ids = [*dict.fromkeys(profile.table.spec.id for profile in like if profile.table.ids)] or [()]
        headers = dict.fromkeys(tuple(profile.table.table.header) for profile in like)
        used_paths = {profile.file.path.resolve() for profile in like if profile.file.path}
        for file in self.list_files(is_match):
            with suppress(DataError):
                if file.path and file.path.resolve() not in used_paths:
                    profile = pivot_output_blocks(open_profile(file, self.request), headers, False, self.request)
                    yield assign_ids([profile], self.request, known_ids)[0]

    def list_protected_paths(self) -> list[Path]:
        """Return the competition's tables, which no output may replace."""
        stems = {path: split_file_name(path.name)[0] for path in self._paths}
        return [path for path, stem in stems.items() if stem.casefold() in ("train", "test") or is_sample_name(stem)]
