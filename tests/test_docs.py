"""The examples in the README and the docs run as they stand, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from silvics.cli import main, parser
from silvics.flows.job import read_job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
# A job sets up Prefect for its whole process, so `run` is left to the shell.
PLAIN_COMMAND = re.compile(r"silvics (?!run )[^|&;<>$`*?~(){}]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    code: str
    line: int
    runs: bool


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [Block(m[2], m[3], text.count("\n", 0, m.start(3)), not m[1]) for m in BLOCK.finditer(text)]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def status(line):
    try:
        return main(shlex.split(line, comments=True)[1:])
    except SystemExit as stop:
        return stop.code


def run_shell(code):
    """A block of nothing but plain `silvics` commands runs in this process, to save a start-up for each."""
    lines = [line for line in code.replace("\\\n", " ").splitlines() if line.strip()]
    if all(PLAIN_COMMAND.fullmatch(QUOTED.sub("", line)) for line in lines):
        for line in lines:
            assert status(line) == 0, line
    else:
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)


def check_job(code):
    """An example may show only some sections, and take the data for granted."""
    data = "" if re.search(r"^\[data\]", code, re.MULTILINE) else '[data]\npath = "rows"\ntarget = "late"\n'
    Path("example.toml").write_text(f"{code}\n{data}", encoding="utf-8")
    read_job("example.toml")


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / ".prefect"))
    for name in ("SILVICS_STORE", "PREFECT_API_URL"):
        monkeypatch.delenv(name, raising=False)


@each_page
def test_examples_run_in_order(page, empty_folder):
    names = {}
    for block in blocks(page):
        if block.language == "python":
            compiled = compile(
                "\n" * block.line + block.code, page, "exec"
            )  # so that a traceback shows the page's line
            if block.runs:
                exec(compiled, names)
        elif block.language == "sh" and block.runs:
            run_shell(block.code)
        elif block.language == "toml" and block.runs:
            check_job(block.code)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = prose(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def flags_of(command):
    for action in command._actions:
        yield from action.option_strings
        for inner in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from flags_of(inner)


@each_page
def test_every_flag_in_the_prose_exists(page):
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", prose(page)))
    of_benchmarks = "".join(script.read_text(encoding="utf-8") for script in (ROOT / "benchmarks").glob("*.py"))
    assert {flag for flag in named - set(flags_of(parser())) if f'"{flag}"' not in of_benchmarks} == set()
