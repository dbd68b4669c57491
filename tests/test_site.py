"""`make site`'s output in Chromium, served from a subdirectory on loopback as GitHub Pages would serve it."""

import json
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from docs.site.__main__ import render_template
from docs.site.walk import ModelWalk, SentenceWalk, Slider
from vaetext.experiments.record import load_shipped_model, load_shipped_record
from vaetext.report import scorecard
from vaetext.reproduce import find_notebooks

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
ROOT = Path(__file__).parents[1]
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
DISPLAYS = [(DESKTOP, "light"), (DESKTOP, "dark"), (PHONE, "dark"), (PHONE, "light")]
RAW_LATEX_PATTERN = r"\\[a-zA-Z]{2,}|\\[(\[]|\$\$|\$[^\s\d$][^$]*\$"

# The article's text, without code, cell outputs and typeset equations.
READ_PROSE = """() => {
    const article = document.querySelector("article").cloneNode(true);
    article.querySelectorAll("pre, code, .cell_output, mjx-container, script").forEach(element => element.remove());
    return article.textContent;
}"""
# Elements that extend past the article's right edge, outside any container that scrolls.
FIND_CLIPPED = """() => {
    const article = document.querySelector("article");
    const edge = Math.min(article.getBoundingClientRect().right, innerWidth) + 1;
    const isScrollable = element => element !== article
        && (/auto|scroll/.test(getComputedStyle(element).overflowX) || isScrollable(element.parentElement));
    return [...article.querySelectorAll("table, img, pre, code, select, input, mjx-container > svg")]
        .filter(element => element.getBoundingClientRect().right > edge && !isScrollable(element.parentElement))
        .map(element => element.outerHTML.slice(0, 200));
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server") / "project"
    command = [sys.executable, "-m", "docs.site", "--out", directory]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return directory


@pytest.fixture(scope="module")
def site_url(site_directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site_directory.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site_directory.name}/"
        server.shutdown()


@pytest.fixture
def page(site_url):
    """A page that fails its test on a script error, a failed request or a request outside the site."""
    errors = []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page = browser.new_page(base_url=site_url, reduced_motion="reduce")
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(f"{page.url}: {error}"))
        page.on("response", lambda response: response.status < 400 or errors.append(response.url))
        # ERR_ABORTED is a request that a navigation cancelled.
        page.on("requestfailed", lambda request: "ABORTED" in request.failure or errors.append(request.url))
        yield page
    assert not errors


def set_display(page, viewport, theme):
    page.set_viewport_size(viewport)
    page.emulate_media(color_scheme=theme)
    expect(page.locator("html")).to_have_attribute("data-theme", theme)


def test_every_page_is_typeset_fits_the_screen_and_has_working_links(page, site_directory, site_url):
    paths = [path.relative_to(site_directory).as_posix() for path in sorted(site_directory.rglob("*.html"))]
    paths = [path for path in paths if not path.startswith("_") and path != "search.html"]
    sources = [*find_notebooks(None), *ROOT.glob("docs/*.md")]
    assert {f"{source.parent.name}/{source.stem}.html" for source in sources} <= set(paths)

    links, anchors, equation_count = set(), set(), 0
    for path in paths:
        page.goto(path)
        page.evaluate("window.MathJax?.startup.promise.then(() => null)")
        assert page.locator(".math mjx-container").count() == page.locator(".math").count(), path
        equation_count += page.locator(".math").count()
        assert not page.locator("[data-mml-node=merror], [data-mml-node=mtext][fill=red]").count(), path
        assert not re.findall(RAW_LATEX_PATTERN, page.evaluate(READ_PROSE)), path
        for viewport, theme in DISPLAYS:
            set_display(page, viewport, theme)
            assert not page.evaluate(FIND_CLIPPED), (path, viewport, theme)
            assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"], (path, theme)
        links |= set(page.evaluate("[...document.links].map(link => link.href)"))
        anchors |= {f"{page.url}#{name}" for name in page.evaluate("[...document.all].map(element => element.id)")}
    assert equation_count > 50

    broken_links = []
    for link in links:
        url, fragment = urldefrag(unquote(link))
        if url.startswith("http://127.0.0.1"):
            is_file = url.startswith(site_url) and (site_directory / url.removeprefix(site_url)).is_file()
            if not is_file or (fragment and f"{url}#{fragment}" not in anchors):
                broken_links.append(link)
    assert not broken_links


def test_front_page_agrees_with_the_committed_verdicts_and_leads_to_the_runs(page, site_directory):
    claims, cells = pd.read_csv(ROOT / "figures/claims.csv"), pd.read_csv(ROOT / "figures/scorecard.csv")
    page.goto((site_directory / "index.html").as_uri())  # reading needs no server
    expect(page.locator(".headline")).to_have_text(str(scorecard.compute_headline(cells)))
    assert page.locator("img.scorecard").evaluate("image => image.naturalWidth")
    shown_texts, shown_statuses = (page.locator(name).all_text_contents() for name in (".claim-text", ".claim .status"))
    assert dict(zip(shown_texts, shown_statuses, strict=True)) == dict(claims[["claim", "status"]].to_numpy())
    expect(page.locator("table.report tbody tr")).to_have_count(cells["table"].nunique())

    page.locator("table.report").get_by_role("link", name="Table 13").click()
    rows = page.locator("table.report tbody tr:not(.continued)")
    expect(rows).to_have_count(len(cells.query("table == '13'")))
    row = rows.filter(has_text="toy2/C=16").first
    column, _, ours, *_ = row.locator("td").all_text_contents()
    run_paths = [site_directory / "tables" / link.get_attribute("href") for link in row.get_by_role("link").all()]
    values = [json.loads(path.read_text())["results"][column.split()[0]] for path in run_paths]
    assert float(ours.split()[0]) == pytest.approx(np.mean(values), abs=0.0051)

    page.get_by_role("link", name="Notebook 4").click()
    expect(page.locator(":target + .cell")).to_contain_text('"dissertation/table_13"')


def test_search_and_the_phone_menu_lead_to_a_chapter(page):
    page.goto("search.html?q=Wasserstein")
    expect(page.locator("#search-results a[href*='05_swae_snli.html']").first).to_be_visible()
    page.goto("index.html")
    set_display(page, PHONE, "dark")
    page.locator(".primary-toggle:visible").click()
    page.locator("nav a[href*='03_toy1.html']:visible").click()
    expect(page).to_have_url(re.compile("notebooks/03_toy1.html"))


def test_sliders_show_the_models_decodings_from_the_keyboard(page):
    page.goto("walk.html")
    for walk_index, name in enumerate(["toy2/C=16", "cbt64/C=15"]):
        model, dimensions = load_shipped_model(name), load_shipped_record(name).results["signal"]
        walk = page.locator(".walk").nth(walk_index)
        for viewport, theme in DISPLAYS:
            set_display(page, viewport, theme)
            previous_sentence = walk.locator("select").input_value()
            walk.locator("select").press("ArrowDown")
            sentence = walk.locator("select").input_value()
            assert sentence != previous_sentence
            decodings = walk.locator("form:visible .walk-decoding")
            reconstructions = model.reconstruct([sentence]) * len(dimensions)
            assert decodings.all_text_contents() == reconstructions

            page.keyboard.press("Tab")  # the reset button
            for index, dimension in enumerate(dimensions):
                for key in ("Tab", "Home", "ArrowRight"):
                    page.keyboard.press(key)
                value = float(page.locator(":focus").get_attribute("aria-valuetext"))
                assert -4 <= value < -3.5
                assert [decodings.nth(index).text_content()] == model.walk(sentence, dimension, [value])
            assert decodings.locator("mark").count()
            walk.get_by_role("button", name="Reset").press("Enter")
            assert decodings.all_text_contents() == reconstructions


def test_walk_shows_markup_as_text(page, site_directory):
    text = """<b>bold</b> <unk> &amp; 'a' "b" </script> $x$"""
    sentence_walk = SentenceWalk(text, text, [Slider(0, [0.0], [text], 0)])
    markdown = render_template("walk", walks=[ModelWalk("Title", "", "run", [sentence_walk])])
    page.set_content(markdown)
    page.add_script_tag(path=site_directory / "_static/walk.js")
    assert page.locator("option, .walk-reconstruction, .walk-decoding").all_text_contents() == [text] * 3
    assert not page.locator("b, unk, mark").count()
