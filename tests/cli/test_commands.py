import re
import shlex
import subprocess
import sys

import pytest

from kblend.cli import main
from tests.pools import make_dataset


def get_imported_modules(command_line):
    code = (
        f"import sys\nfrom kblend.cli import main\nmain({shlex.split(command_line)!r},"
        " standalone_mode=False)\nprint(*sys.modules)"
    )
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


@pytest.mark.parametrize("command", ["", *main.commands])
def test_every_help_has_an_example(cli, command):
    assert re.search(rf"Example:\s+kblend {command}", cli(f"{command} --help"))


def test_help_and_basic_commands_avoid_slow_imports():
    make_dataset().write_files()
    assert "numpy" not in get_imported_modules("stack --help")
    for command_line in ("corr sub", "avg sub --method rank", "stack --oof oof --sub sub"):
        assert not get_imported_modules(command_line) & {"pandas", "scipy", "sklearn", "matplotlib", "lightgbm"}


def test_help_describes_common_options_and_lists_the_others(cli):
    short_help, full_help = cli("stack --help"), cli("stack --help-all")
    assert "--oof PATH" in short_help and "--half-life" in short_help and "exponentially" not in short_help
    assert "exponentially" in full_help and len(short_help.splitlines()) < len(full_help.splitlines()) / 2


@pytest.mark.parametrize(
    "arguments", ["aaa bbb --oof oof/aaa.csv oof/bbb.csv", "--oof oof/aaa.csv oof/bbb.csv aaa bbb"]
)
def test_variadic_flag_leaves_values_for_required_arguments(cli, arguments):
    make_dataset().write_files()
    result = cli(f"compare {arguments} --json")
    assert (result["a"], result["b"]) == ("aaa", "bbb")
