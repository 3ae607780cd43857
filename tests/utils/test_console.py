import sys

import pytest

import kblend
from kblend.utils import console
from tests.pools import make_dataset


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_is_shown_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(console, "PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    kblend.stack(make_dataset().load_pool())
    assert ("━" in capsys.readouterr().err) == is_terminal
