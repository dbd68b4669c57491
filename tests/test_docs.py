"""The README and the docs: their Python runs, their commands exist, and their link targets exist."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from vaetext import cli
from vaetext.corpora import NAMES, TOYS, corpus, samples

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
RELEASED_PAGES = sorted(ROOT.glob("tests/formats/0e38c66/docs/*.md"))  # only their Python blocks; never edit them


def parametrize_pages_containing(text):
    pages = [page for page in PAGES if text in page.read_text(encoding="utf-8")]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def find_code_blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_python_blocks(page, tmp_path, monkeypatch):
    """Run the blocks of `page` in order, with 100 sentences in mine.txt and generated files for the natural corpora."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VAETEXT_DATA", str(tmp_path / "corpora"))
    monkeypatch.setenv("VAETEXT_CACHE", str(tmp_path / "cache"))
    for name in set(NAMES) - set(TOYS):
        (tmp_path / "corpora" / name).mkdir(parents=True)
        samples.write_sample(name, tmp_path / "corpora" / name)
    Path("mine.txt").write_text("\n".join(corpus("toy2").test[:100]))
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(find_code_blocks(page, "python"), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


@parametrize_pages_containing("```python")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    run_python_blocks(page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", RELEASED_PAGES, ids=lambda page: page.name)
def test_released_python_blocks_run(page, tmp_path, monkeypatch):
    """A page's blocks share their variables, so they all run unless a current page starts with all of them."""
    released_blocks = find_code_blocks(page, "python")
    assert released_blocks
    is_unchanged = any(
        find_code_blocks(current, "python")[: len(released_blocks)] == released_blocks for current in PAGES
    )
    if not is_unchanged:
        run_python_blocks(page, tmp_path, monkeypatch)


@parametrize_pages_containing("```")
def test_commands_and_options_exist(page):
    if page.name == "commands.md":
        pytest.skip("test_commands.py runs these, on the files that they name.")
    commands, targets = typer.main.get_command(cli.app).commands, (ROOT / "Makefile").read_text()
    for block in find_code_blocks(page, "sh|bash|shell|console"):
        for name, arguments in re.findall(r"(?:^|/|-m )vaetext (\w+)(.*)", block.replace("\\\n", ""), re.MULTILINE):
            commands[name].make_context(name, shlex.split(arguments, comments=True))
        for target in re.findall(r"^make ([\w-]+)", block, re.MULTILINE):
            assert f"\n{target}:" in targets


@parametrize_pages_containing("](")
def test_link_targets_exist(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]
