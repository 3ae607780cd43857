"""File name suffixes of the supported formats."""

from pathlib import Path

RECIPE_SUFFIX = ".kblend.json"
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")
FEATHER_SUFFIXES = (".feather", ".ftr", ".arrow", ".arrows", ".ipc")
ARCHIVE_SUFFIXES = (".zip", ".npz")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
GZIP_SUFFIXES = (".gz", ".gzip")
INPUT_SUFFIXES = (
    *TEXT_SUFFIXES,
    *PARQUET_SUFFIXES,
    *FEATHER_SUFFIXES,
    *ARCHIVE_SUFFIXES,
    *PICKLE_SUFFIXES,
    ".npy",
    *GZIP_SUFFIXES,
)


def split_file_name(name: str) -> tuple[str, str]:
    """Return the stem and the innermost known suffix: `a.csv.gz` gives `a` and `.csv`."""
    suffix = ""
    while (last_suffix := Path(name).suffix.lower()) in INPUT_SUFFIXES:
        name, suffix = name[: -len(last_suffix)], last_suffix
    return name, suffix


def get_recipe_path(output: Path) -> Path:
    """Return the path of the recipe that is written with the submission `output`."""
    return output.with_name(output.name + RECIPE_SUFFIX)
