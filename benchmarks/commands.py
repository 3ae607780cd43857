"""Time every command, metric, meta-model and file format. Run: python -m benchmarks.commands [LABEL_REGEX]"""

import contextlib
import logging
import re
import shlex
import sys
import tempfile
from functools import partial
from pathlib import Path

import kblend
from benchmarks.synthetic import SyntheticPool
from benchmarks.timing import KBLEND_COMMAND, time_call, time_process

# The OOF rows, test rows and models.
SHAPES = {"small": (1000, 500, 10), "large": (500_000, 300_000, 20)}
BINARY_METRICS = ("logloss", "brier", "average_precision", "gini", "accuracy", "balanced_accuracy", "f1", "mcc")
REGRESSION_METRICS = (
    "rmse",
    "mse",
    "rmsle",
    "r2",
    "mae",
    "mape",
    "smape",
    "medae",
    "pinball@0.9",
    "pearson",
    "spearman",
)
KAGGLE_METRIC_SOURCE = """
def score(solution, submission, row_id_column_name):
    errors = (solution["target"] - submission["target"]) ** 2
    return float((errors * (1 + 4 * solution["target"] * solution["segment"])).mean())
"""
# Each entry has a pool's task and file format, then the commands to run on it with their options.
WORKLOADS = [
    (
        ("binary", {}),
        [
            *(("corr", {"method": method}) for method in ("pearson", "spearman", "kendall", "ks")),
            *(
                ("avg", {"method": method})
                for method in ("mean", "rank", "logit", "geometric", "power", "median", "minmax", "vote")
            ),
            ("score", {}),
            ("check", {}),
            *(("compare", {"method": method}) for method in ("delong", "bootstrap")),
            ("climb", {}),
            *(("climb", {"metric": metric}) for metric in BINARY_METRICS),
            ("climb", {"space": "rank"}),
            ("climb", {"bags": 10}),
            *(("climb", {"calibrate": method}) for method in ("platt", "isotonic", "temperature")),
            ("stack", {}),
            *(("stack", {"meta": meta}) for meta in ("ridge", "lasso", "nonneg", "gbm", "mlp")),
            ("stack", {"metric": "f1"}),
            ("stack", {"by": "segment"}),
            ("stack", {"gate": "feature"}),
            ("stack", {"time": "day", "half_life": 20}),
            ("stack", {"prune": True}),
            ("stack", {"contributions": True}),
            ("stack", {"stability": True}),
            ("stack", {"report": "report.html"}),
            ("auto", {}),
            ("auto", {"features": "all"}),
            ("plan", {}),
            *((command, {"per": "day"}) for command in ("score", "stack")),
            ("stack", {"metric": "ndcg@10", "per": "query"}),
            *((command, {"metric": "metric.py"}) for command in ("stack", "auto")),
            ("apply", {}),
            ("monitor", {"period": "day", "patience": 1000}),
        ],
    ),
    (
        ("regression", {}),
        [
            *(("climb", {"metric": metric}) for metric in REGRESSION_METRICS),
            ("stack", {}),
            ("stack", {"metric": "mae"}),
            ("stack", {"metric": "cindex", "force": True}),
            ("auto", {}),
        ],
    ),
    (
        ("multiclass", {}),
        [
            *(("climb", {"metric": metric}) for metric in ("logloss", "f1_macro", "qwk", "map@3")),
            ("stack", {}),
            ("auto", {}),
        ],
    ),
    (("multilabel", {"long": True}), [("stack", {})]),
    *((("binary", {"suffix": suffix}), [("stack", {})]) for suffix in ("csv.gz", "parquet", "feather", "npy")),
    (("binary", {"text_ids": True}), [("stack", {})]),
    (("binary", {"shuffled": True}), [("stack", {})]),
    (("binary", {"text_ids": True, "shuffled": True}), [("stack", {})]),
]


POSITIONAL_ARGUMENTS = {"compare": ["model000", "model007"], "apply": ["blend.json"], "monitor": ["blend.json"]}
SAMPLE_DIRECTORY = Path(__file__).resolve().parent.parent / "sample_submissions"


def format_flags(options):
    words = []
    for name, value in options.items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(str(value))
    return words


def format_label(command, options, task, file_format):
    words = [task, *(key.replace("_", " ") if value is True else value for key, value in file_format.items())]
    qualifiers = "".join(f", {word}" for word in words if word != "binary")
    return f"`{shlex.join([command, *format_flags(options)])}`{qualifiers}"


def select_input_files(command, options, files):
    """Return the entries of `files` that `command` needs on the command line."""
    if command in ("corr", "avg", "apply"):
        return {"sub": files["sub"]}
    if command in ("score", "compare", "monitor"):
        return {name: files[name] for name in ("oof", "labels")}
    needs_test_table = command == "plan" or {"by", "gate", "features"} & set(options)
    return {name: path for name, path in files.items() if name != "test" or needs_test_table}


def build_python_call(command, options, files, pool):
    function, arguments = getattr(kblend, command), POSITIONAL_ARGUMENTS.get(command, [])
    if command == "plan":
        return partial(function, **files)
    if command == "apply":
        return partial(function, *arguments, sub=files["sub"])
    if command in ("corr", "avg"):
        return partial(function, kblend.load(sub=files["sub"]), **options)
    return partial(function, *arguments, pool, **options)


def time_command(command, options, files, pool):
    """Return the seconds for the whole process, and for the Python call on a loaded pool."""
    output = {"output": "out.csv"} if command in ("avg", "climb", "stack", "auto", "apply") else {}
    flags = format_flags(select_input_files(command, options, files) | options | output)
    max_runs = 3 if pool.rows < 10_000 else 1
    process_run = time_process(
        [*KBLEND_COMMAND, command, *POSITIONAL_ARGUMENTS.get(command, []), *flags], ".", max_runs
    )
    python_run = time_call(build_python_call(command, options, files, pool), max_runs, measure_memory=False)
    return process_run.seconds, python_run.seconds


def write_inputs(task, shape, file_format):
    """Write a pool, a custom metric and a recipe in the working directory. Return the file options and the pool."""
    SyntheticPool(task, *shape, output_count=4 if task.startswith("multi") else 1).write_files(Path(), **file_format)
    Path("metric.py").write_text(KAGGLE_METRIC_SOURCE)
    tables = {"labels": "y.npy"} if Path("y.npy").exists() else {"labels": "train.csv", "test": "test.csv"}
    files = {"oof": "oof", "sub": "sub", **tables}
    pool = kblend.load(**files)
    kblend.stack(pool, folds=0, save="blend.json")
    return files, pool


def report_startup_times():
    commands = {
        "import pandas": [sys.executable, "-c", "import pandas"],
        "--help": [*KBLEND_COMMAND, "stack", "--help"],
        "corr": [*KBLEND_COMMAND, "corr", SAMPLE_DIRECTORY / "sub"],
        "avg": [*KBLEND_COMMAND, "avg", SAMPLE_DIRECTORY / "sub"],
    }
    with tempfile.TemporaryDirectory() as directory:
        for label, command in commands.items():
            print(f"On the sample files, {label}: {time_process(command, directory, max_runs=10).seconds:.2f} s")


def main(label_pattern=""):
    """Time the workloads whose label matches the regular expression `label_pattern`."""
    seconds_by_label = {}
    for shape in SHAPES.values():
        for (task, file_format), all_jobs in WORKLOADS:
            jobs = {format_label(*job, task, file_format): job for job in all_jobs}
            jobs = {label: job for label, job in jobs.items() if re.search(label_pattern, label)}
            if not jobs:
                continue
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                files, pool = write_inputs(task, shape, file_format)
                for label, (command, options) in jobs.items():
                    seconds = time_command(command, options, files, pool)
                    seconds_by_label.setdefault(label, []).extend(seconds)
                    print(label, seconds, file=sys.stderr, flush=True)
    print("\n| seconds | small: command | Python | large: command | Python |\n|---|--:|--:|--:|--:|")
    for label, seconds in seconds_by_label.items():
        print(f"| {label} |", " | ".join(f"{value:.2f}" for value in seconds), "|")
    report_startup_times()


if __name__ == "__main__":
    logging.getLogger("kblend").setLevel(logging.ERROR)
    main(*sys.argv[1:])
