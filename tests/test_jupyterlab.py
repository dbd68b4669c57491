"""The notebooks' equations and the explorer, in JupyterLab in a real browser."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

import vaetext
from vaetext.reproduce import find_notebooks

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
MODEL_DIRECTORY = Path(__file__).parent / "formats" / "1"
SENTENCES = json.loads((MODEL_DIRECTORY / "expected.json").read_text())["sentences"]
CELL = f"""import vaetext
from vaetext.report.explorer import Explorer
Explorer(vaetext.load({str(MODEL_DIRECTORY)!r}), {SENTENCES!r})"""


@contextmanager
def open_in_jupyterlab(cell, tmp_path):
    """A browser page that shows the cell in a JupyterLab on loopback, with no user's settings and nothing to fetch."""
    notebook = nbformat.v4.new_notebook(cells=[cell])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    directories = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    environment = os.environ | directories | {"IPYTHONDIR": str(tmp_path), "JUPYTER_TOKEN": secrets.token_hex()}
    command = [
        sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0",
        "--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly", "--LabApp.expose_app_in_browser=True",
    ]  # fmt: skip
    server = subprocess.Popen(command, cwd=tmp_path, env=environment)
    try:
        while not (started := list(tmp_path.glob("RUNTIME/jpserver-*-open.html"))):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        server_info = json.loads(Path(str(started[0]).replace("-open.html", ".json")).read_text())
        expect.set_options(timeout=120_000)
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_default_timeout(120_000)
            page.goto(f"{server_info['url']}lab/tree/explore.ipynb?token={server_info['token']}")
            yield page
    finally:
        server.terminate()
        server.wait()


def test_every_equation_of_the_notebooks_is_typeset(tmp_path):
    cells = [cell for path in find_notebooks(None) for cell in nbformat.read(path, 4).cells]
    prose = "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    equations = re.findall(r"\$\$.+?\$\$|\$.+?\$", re.sub(r"(?s)```.*?```|`.*?`", "", prose), re.DOTALL)
    # GitHub refuses that macro, reads <x as a tag and * as emphasis, and ends inline mathematics at a line's end.
    assert not [text for text in equations if re.search(r"\\operatorname|<[a-zA-Z]|\*|^\$[^$\n]*(?<=[^$])\n", text)]
    with open_in_jupyterlab(nbformat.v4.new_markdown_cell(prose), tmp_path) as page:
        expect(page.locator(".jp-RenderedMarkdown mjx-container")).to_have_count(len(equations))
        assert not page.locator("mjx-merror, mjx-mtext[style*='red']").all_text_contents()


def test_explorer_responds_and_reopens_as_a_snapshot(tmp_path):
    model = vaetext.load(MODEL_DIRECTORY)
    with open_in_jupyterlab(nbformat.v4.new_code_cell(CELL), tmp_path) as page:
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        decoded, snapshot = page.locator(".vaetext-decoded .widget-html-content"), page.locator(".jp-RenderedImage img")
        expect(decoded).to_have_text(model.reconstruct(SENTENCES[0])[0])
        expect(snapshot).to_be_attached()
        expect(snapshot).to_be_hidden()

        page.locator(".vaetext-explorer input").fill(SENTENCES[1])
        (before,) = model.reconstruct(SENTENCES[1])
        assert "<b>" in before
        expect(decoded).to_have_text(before)  # so the tag is shown as text

        dimensions = model.signal_dimensions(SENTENCES)
        expect(handles := page.locator(".vaetext-explorer .noUi-handle")).to_have_count(len(dimensions))
        ends = {(i, key): model.walk(SENTENCES[1], dimension, [value])[0] for i, dimension in enumerate(dimensions)
                for key, value in (("Home", -4), ("End", 4))}  # fmt: skip
        (index, key), after = next(end for end in ends.items() if end[1] != before)
        handles.nth(index).press(key)
        expect(decoded).to_have_text(after)

        page.evaluate("jupyterapp.commands.execute('docmanager:save')")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")  # discards the widget's state
        page.reload()
        error_message = page.get_by_text("Error displaying widget")
        expect(error_message).to_be_attached()
        expect(error_message).to_be_hidden()
        expect(snapshot).to_be_visible()
    outputs = nbformat.read(tmp_path / "explore.ipynb", 4).cells[0].outputs
    assert any("image/png" in output.get("data", {}) for output in outputs)
