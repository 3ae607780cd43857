import json
import shlex

import pytest
from click.testing import CliRunner

from kblend.cli import main


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    """Run each test in an empty directory. Its parent is empty too, because the loader also searches there."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture(scope="session", autouse=True)
def session_cache_directory(tmp_path_factory):
    """Keep fixtures of every scope out of the user's cache directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("KBLEND_NO_CACHE", raising=False)
        yield


@pytest.fixture
def cli():
    """Return a function that runs a command line and asserts its exit status.

    The function returns the parsed stdout if the line has `--json`, and otherwise stderr followed by stdout.
    """

    def run_command(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.stderr + result.stdout
        return json.loads(result.stdout) if "--json" in line else result.stderr + result.stdout

    return run_command
