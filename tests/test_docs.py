"""The examples in the docs run, and the docs match the commands."""

import glob
import re
import shlex
import shutil
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

import kblend
from kblend.cli import main
from kblend.metrics.names import METRIC_ALIASES
from tests.pools import read_csv

ROOT_DIRECTORY = Path(__file__).parent.parent
SAMPLE_DIRECTORY = ROOT_DIRECTORY / "sample_submissions"
PAGE_PATHS = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]
PAGES = {path: path.read_text(encoding="utf-8") for path in PAGE_PATHS}
README = PAGES[ROOT_DIRECTORY / "README.md"]
EXAMPLE_PAGE_PATHS = [path for path, text in PAGES.items() if re.search(r"```(python|sh\nkblend)", text)]
# click's own option, and options of pip and the Kaggle client.
EXTERNAL_OPTIONS = {"--csv", "--help", "--no-deps", "--no-index"}
DECIMAL_PATTERN = re.compile(r"\d+\.\d+%?")


def find_code_blocks(text, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def expand_globs(line):
    """Return the command line as a shell would pass it on: without its comment, and with `*` expanded."""
    words = []
    for word in shlex.split(line, comments=True):
        words += sorted(glob.glob(word)) if "*" in word else [word]
    return shlex.join(words)


@pytest.mark.parametrize("page", EXAMPLE_PAGE_PATHS, ids=lambda page: page.name)
def test_examples_run(cli, page):
    shutil.copytree(
        SAMPLE_DIRECTORY, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.kblend.json", "blend_*")
    )
    for line in re.findall(r"(?m)^kblend (.*)", "".join(find_code_blocks(PAGES[page], "sh"))):
        assert cli(expand_globs(line))
    exec("\n".join(find_code_blocks(PAGES[page], "python")), {})


def mask_decimals(line):
    return DECIMAL_PATTERN.sub("<decimal>", line).split()


def parse_decimal(text):
    """Return a pair of the value and its tolerance, which allows for differences between library versions."""
    if text.endswith("%"):
        return float(text.removesuffix("%")), 2.0
    return float(text), 30 * 10 ** -len(text.partition(".")[2])


def test_first_readme_commands_print_the_documented_output(cli):
    shutil.copytree(SAMPLE_DIRECTORY, SAMPLE_DIRECTORY.name)
    examples = re.findall(r"\.venv/bin/kblend (.*)\n((?:# .*\n)+)", README)
    assert [command.split()[0] for command, _ in examples] == ["auto", "check", "select"]
    for command, excerpt in examples:
        output = cli(command)
        for expected_line in re.findall(r"(?m)^# (.*)", excerpt):
            lines = [line for line in output.splitlines() if mask_decimals(line) == mask_decimals(expected_line)]
            assert lines, output
            for actual, expected in zip(DECIMAL_PATTERN.findall(lines[0]), DECIMAL_PATTERN.findall(expected_line)):
                expected_value, tolerance = parse_decimal(expected)
                assert parse_decimal(actual)[0] == pytest.approx(expected_value, abs=tolerance)
    assert list(read_csv("blend_auto.csv")) == ["id", "slow"]


def test_sample_blend_beats_the_best_model_on_the_test_labels():
    y_test = read_csv(SAMPLE_DIRECTORY / "solution.csv")["slow"]
    best_score = max(roc_auc_score(y_test, read_csv(path)["slow"]) for path in SAMPLE_DIRECTORY.glob("sub/*.csv"))
    blend = kblend.stack(oof=SAMPLE_DIRECTORY / "oof", sub=SAMPLE_DIRECTORY / "sub")
    assert roc_auc_score(y_test, blend.submission["slow"]) > best_score + 0.002


def test_documented_options_match_the_command_line():
    text = "".join(text for page, text in PAGES.items() if page.name != "benchmarks.md")
    documented_flags = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))
    parameters = [parameter for command in main.commands.values() for parameter in command.params]
    alias_lists = [parameter.opts for parameter in parameters if parameter.opts[0].startswith("-")]
    assert [aliases for aliases in alias_lists if not documented_flags & set(aliases)] == []
    assert documented_flags - {flag for aliases in alias_lists for flag in aliases} == EXTERNAL_OPTIONS


def test_every_metric_is_documented():
    text = PAGES[ROOT_DIRECTORY / "docs" / "metrics.md"]
    assert [name for name in METRIC_ALIASES if not re.search(rf"`{name}[`@]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target_text = (page.parent / file if file else page).read_text(encoding="utf-8")
        anchors = [heading.lower().replace(" ", "-") for heading in re.findall(r"(?m)^#+ (.*)", target_text)]
        assert not anchor or anchor in anchors
