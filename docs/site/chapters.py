"""The committed notebooks as chapters, with links from each table to its file, its runs and its command."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat

from vaetext.outputs import FIGURES_MANIFEST, read_manifest
from vaetext.reproduce import NOTEBOOK_RUNS


@dataclass(frozen=True)
class Chapter:
    stem: str  # "03_toy1"
    notebook: nbformat.NotebookNode
    table_cell_indices: dict[str, int]  # the cell that writes each committed table, such as "dissertation/table_08"

    @property
    def number(self) -> str:
        return self.stem[:2]

    @property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys(name.partition("/")[0] for name in NOTEBOOK_RUNS.get(self.stem, ())))


def read_chapter(path: Path, figures_directory: Path) -> Chapter:
    notebook = nbformat.read(path, 4)
    file_names = sorted(read_manifest(figures_directory / FIGURES_MANIFEST))
    table_names = [name.removesuffix(".csv") for name in file_names if name.endswith(".csv")]
    table_cell_indices: dict[str, int] = {}
    for index, cell in enumerate(notebook.cells):
        if cell.cell_type == "code" and "lab.table(" in cell.source:
            table_cell_indices |= {name: index for name in table_names if f'"{name}"' in cell.source}
    return Chapter(path.stem, notebook, table_cell_indices)


def annotate_notebook(chapter: Chapter, published_names: Mapping[str, str], macros: Any) -> nbformat.NotebookNode:
    """Return a copy of the notebook with a numbered title, and with links under its first cell and its tables.

    `published_names` maps a table's output name to its page under tables/. `macros` is templates/macros.jinja.
    """
    notebook = copy.deepcopy(chapter.notebook)
    title = notebook.cells[0].source.lstrip("#0123456789. ")
    notebook.cells[0].source = f"# {int(chapter.number)}. {title}\n\n{macros.link_chapter_sources(chapter)}"
    cells = []
    for index, cell in enumerate(notebook.cells):
        if cell.metadata.get("jupyter", {}).get("source_hidden") or "parameters" in cell.metadata.get("tags", ()):
            cell.metadata.tags = ["hide-input"]
        if cell.cell_type == "code":
            cell.metadata.mystnb = {"image": {"alt": "A figure, which the adjacent text describes"}}
        names = [name for name, cell_index in chapter.table_cell_indices.items() if cell_index == index]
        anchors = [macros.mark_table(name) for name in names]
        links = [macros.link_table_sources(chapter, name, published_names.get(name)) for name in names]
        cells += [*map(create_html_cell, anchors), cell, *map(create_html_cell, links)]
    notebook.cells = cells
    return notebook


def create_html_cell(html: str) -> nbformat.NotebookNode:
    return nbformat.v4.new_markdown_cell(str(html))
