"""Every example in the README, the manual and the docstrings runs, and every link leads somewhere."""

import doctest
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import rarekin
from rarekin import rivals, stats

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def program_of(page):
    """One Python program, so that a page's blocks share their names and their files."""
    steps = []
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            steps.append(code)
        # Setting up is what CI has just done.
        elif language == "sh" and not code.startswith(("make ", "pip ")):
            command = [shutil.which("bash"), "-e", "-c", code]
            steps.append(f"__import__('subprocess').run({command!r}, check=True)")
    return "\n".join(steps)


@pytest.mark.skipif(not shutil.which("bash"), reason="The examples need a shell")
@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    run = subprocess.run(
        [sys.executable, "-c", program_of(page)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_docstring_examples_give_what_they_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = [getattr(module, name) for module in (rarekin, rivals, stats) for name in module.__all__]
    names, runner = {item.__name__: item for item in public}, doctest.DocTestRunner()
    for item in public:
        for example in doctest.DocTestFinder().find(item, globs=names):
            runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
