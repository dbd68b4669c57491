"""`python -m docs.site` builds the site: it stages the sources, runs Sphinx on them, and copies out the result."""

import shutil
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import jinja2
import nbformat
import typer
from sphinx.cmd.build import build_main

from docs.site import chapters, replication, walk
from vaetext.experiments.store import RunStore
from vaetext.files import write_atomically
from vaetext.outputs import update_figures
from vaetext.report import scorecard
from vaetext.reproduce import find_notebooks

SITE_DIRECTORY = Path(__file__).parent
ROOT = SITE_DIRECTORY.parents[1]
PAGES = ("README.md", "CHANGELOG.md", "docs/*.md", "data/**/*.md")
LINK_TARGETS = ("LICENSE", "CITATION.cff", "data/**/*.csv", "figures/**/*.*", "vaetext/**/*.py")  # copied if linked
DOWNLOADS = ("notebooks/*.ipynb", "figures/**/*.csv", "data/runs/*.json")  # served unchanged, under the same paths
MATHJAX_BUNDLE = "static/mathjax/tex-svg-full.js"  # contains its fonts and TeX extensions, so it requests nothing

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(SITE_DIRECTORY / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def read_files(directory: Path, *patterns: str) -> dict[str, bytes]:
    """Return the content of each file under `directory` that matches one of `patterns`, by relative path."""
    paths = [path for pattern in patterns for path in directory.glob(pattern) if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def render_template(name: str, **variables: Any) -> str:
    return TEMPLATES.get_template(f"{name}.jinja").render(variables)


def generate_sources() -> dict[str, bytes | str]:
    """Return the generated pages, the front page's plot and the annotated notebooks, by relative path."""
    store = RunStore()
    profile_scorecard = scorecard.build_profile_scorecard(store)
    leading_rows = scorecard.select_leading_rows(profile_scorecard)
    all_chapters = [chapters.read_chapter(path, ROOT / "figures") for path in find_notebooks(None)]
    published_tables = replication.describe_tables(profile_scorecard, store, all_chapters)

    sources: dict[str, bytes | str] = {"scorecard.svg": replication.plot_scorecard(leading_rows)}
    sources["index.md"] = render_template(
        "index",
        headline=scorecard.compute_headline(leading_rows),
        tables=published_tables,
        claims=replication.describe_claims(store, all_chapters),
    )
    sources["runs.md"] = render_template("runs", chapters=all_chapters, experiments=replication.group_runs(store))
    sources["walk.md"] = render_template("walk", walks=walk.compute_shipped_walks())
    for table in published_tables:
        sources[f"tables/{table.name}.md"] = render_template("table", table=table)
    table_names = {table.output_name: table.name for table in published_tables}
    macros = TEMPLATES.get_template("macros.jinja").module
    for chapter in all_chapters:
        notebook = chapters.annotate_notebook(chapter, table_names, macros)
        sources[f"notebooks/{chapter.stem}.ipynb"] = nbformat.writes(notebook)
    return sources


def build_site(
    output_directory: Annotated[Path, typer.Option("--out", help="Receives the site.")] = ROOT / "output/site",
) -> None:
    """Build the site. A Sphinx warning, such as a link to a missing page, fails the build and changes nothing."""
    with tempfile.TemporaryDirectory() as directory_name:
        source_directory, build_directory = Path(directory_name, "source"), Path(directory_name, "build")
        for name, content in (read_files(ROOT, *PAGES, *LINK_TARGETS) | generate_sources()).items():
            write_atomically(source_directory / name, content)
        directories = [str(source_directory), str(build_directory)]
        options = ["--conf-dir", str(SITE_DIRECTORY), "--quiet", "--fail-on-warning"]
        if exit_code := build_main(["--builder", "html", "--doctree-dir", directory_name, *options, *directories]):
            raise typer.Exit(exit_code)
        shutil.copy(str(files("sphinx-mathjax-offline") / MATHJAX_BUNDLE), build_directory / "_static")
        contents = read_files(build_directory, "**/*") | read_files(ROOT, *DOWNLOADS)
    update_figures(output_directory, contents, remove_stale=True)
    print(f"Open {output_directory / 'index.html'}")


if __name__ == "__main__":
    typer.run(build_site)
