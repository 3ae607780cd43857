import json
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from typing import override

import pytest

import kblend
from tests.helpers import MARKUP_MODEL_NAMES, load_markup_pool
from tests.pools import make_dataset


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    @override
    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    @override
    def handle_data(self, data):
        self.text += data


def test_model_names_are_escaped_in_text_and_html():
    pool = load_markup_pool()
    blend = kblend.climb(pool)
    for text in (repr(pool), repr(blend)):
        assert all(name in text for name in MARKUP_MODEL_NAMES[:3])
        assert "\x1b" not in text
    for html in (pool._repr_html_(), blend._repr_html_(), blend.report("report.html").read_text(encoding="utf-8")):
        page = ParsedPage(html)
        assert "script" not in page.tags
        assert all(name in page.text for name in MARKUP_MODEL_NAMES[:3])
        assert "{{7*7}}" in page.text


def test_report_is_self_contained_and_its_command_reproduces_the_submission(cli):
    make_dataset().write_files()
    score = cli("auto --oof oof --sub sub --pin aaa=0.1 -o out.csv --report report.html --json")["cv_score"]
    page = ParsedPage(Path("report.html").read_text(encoding="utf-8"))
    assert page.tags.count("svg") >= 5
    assert all(link.startswith(("#", "data:")) for link in page.links)
    fragments = ("Submit out.csv", f"{score:.5f}", "Validation findings", "Plots", "Methods on", "Weights,")
    offsets = [page.text.index(fragment) for fragment in fragments]
    assert offsets == sorted(offsets)
    expected = Path("out.csv").read_bytes()
    Path("out.csv").unlink()
    cli(re.search(r"kblend (auto .*)", page.text)[1])
    assert Path("out.csv").read_bytes() == expected


@pytest.mark.parametrize(
    "command", ["avg sub/aaa.csv sub/bbb.csv", "apply blend.json --sub sub", "stack --oof oof --folds 0"]
)
def test_report_is_written_without_cross_validation(cli, command):
    make_dataset("multiclass").write_files()
    cli("stack --oof oof --save blend.json")
    cli(f"{command} --report report.html")
    assert f"kblend {shlex.split(command)[0]}" in ParsedPage(Path("report.html").read_text(encoding="utf-8")).text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("width", [1200, 500])
def test_report_does_not_overflow_the_browser_window(width, tmp_path):
    html = kblend.auto(load_markup_pool()).report("report.html").read_text(encoding="utf-8")
    probe = "<script>document.title = JSON.stringify([document.documentElement.scrollWidth, innerWidth])</script>"
    Path("probe.html").write_text(re.sub(r"<meta http-equiv[^>]*>", "", html) + probe, encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--window-size={width},900",
        "--dump-dom",
        Path("probe.html").resolve().as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    content_width, window_width = json.loads(re.search(r"<title>(\[.*?\])</title>", dom)[1])
    assert content_width <= window_width
