"""Tables as LaTeX and figures as PDF."""

import random
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from pdflatex import HAS_PDFLATEX, compile_tables

from vaetext.lab import Lab
from vaetext.report import diagrams, latex, plots, tables
from vaetext.reproduce import read_outputs

requires_tex = pytest.mark.skipif(
    not (HAS_PDFLATEX and shutil.which("pdftotext")), reason="needs pdflatex and Poppler on PATH"
)
LITERAL_TEXTS = [
    r"50% of $5 & #1_a {b} ~c^^M",
    r"\input{secret} \\ \end{tabular}",
    "[1] <unk> <<a>> a|b",
    "* a--b a---b ,,c",
    'naïve café "Straße"',
]


def run_poppler(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def compile_frames(frames, directory, note=""):
    """Return TeX's log, and the text of the pages."""
    paths = [directory / f"table{index}.tex" for index in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        path.write_text(latex.format_table(frame, note), encoding="utf-8")
    log = compile_tables(paths, directory)
    return log, run_poppler("pdftotext", "-layout", directory / "tables.pdf", "-")


@requires_tex
def test_text_prints_literally_in_cells_labels_headers_and_notes(tmp_path):
    frames = [pd.DataFrame({text: [text, text]}, [text, text]) for text in LITERAL_TEXTS]
    _, printed = compile_frames([*frames, pd.DataFrame({"text": ["中 \x00"]})], tmp_path, note="100% \\note")
    assert [printed.count(text) for text in LITERAL_TEXTS] == [5] * len(LITERAL_TEXTS)
    assert printed.count("100% \\note") == len(frames) + 1
    assert "[U+4E2D] [U+0000]" in printed


@requires_tex
def test_arbitrary_text_compiles(tmp_path):
    characters = [*map(chr, range(0x500)), *map(chr, range(0x1E00, 0x2300)), *"中😀\ufeff\ud800"]
    generator = random.Random(0)
    shuffled = generator.sample(characters, len(characters))
    texts = ["".join(shuffled[start : start + 8]) for start in range(0, len(shuffled), 8)]
    texts += ["".join(generator.choices("\\{}[]*$%&#^_~-',`\n a1.(λ", k=6)) for _ in range(300)]
    texts += [latex.GREEK_SYMBOLS, " ".join(latex.GREEK_SYMBOLS), *latex.REPLACEMENTS]
    compile_frames([pd.DataFrame({"text": texts}, dtype=object), pd.DataFrame(), pd.DataFrame({"a": []})], tmp_path)


@requires_tex
def test_wide_long_and_wrapped_tables_fit_the_page(tmp_path):
    wide = pd.DataFrame(np.full((3, 30), -12.25))
    long = pd.DataFrame({"value": range(1000, 1150)})
    wrapped = pd.DataFrame(dict.fromkeys("abc", ["a sentence of many words " * 6] * 12))
    log, printed = compile_frames([wide, long, wrapped], tmp_path)
    assert "Overfull" not in log
    assert printed.count("value") > 1  # the header repeats on each page
    assert all(str(value) in printed for value in long["value"])


def test_numbers_have_equal_decimals_and_aligned_means():
    frame = pd.DataFrame({"loss": [1.5, -0.25, np.nan], "rec": ["1.0 (10.5)", "2.0 (0.5)", "3.0"]}, [*"abc"])
    lines = latex.format_table(frame).splitlines()
    assert lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")] == [
        r"a & 1.50 & 1.0 (10.5) \\",
        r"b & $-$0.25 & 2.0 \phantom{0}(0.5) \\",
        r"c &  & 3.0 \phantom{(10.5)} \\",
    ]


def test_comparison_has_the_published_layout_and_names_its_profile(tmp_path):
    lab = Lab({"out": tmp_path})
    lab.table(tables.compare_with_published(8, lab.results("toy1", recorded_profile="full")), "table")
    content = (tmp_path / "figures/table.tex").read_text()
    assert "C=4 & published &" in content and "& ours: full, 3 seeds &" in content
    assert "No run on the paper's protocol" in content
    assert list(read_outputs(tmp_path / "figures")) == ["table.csv"]  # what `refresh` commits


@requires_tex
def test_figure_is_a_reproducible_vector_pdf(tmp_path):
    lab = Lab({"out": tmp_path})
    for name in ("first", "second"):
        figure, (axes,) = plots.create_panels()
        axes.semilogy([1, 10, 1000])
        axes.set_title(r"λ costs $5 \or $6")
        lab.figure(figure, name)
    path = tmp_path / "figures/first.pdf"
    assert path.read_bytes() == path.with_stem("second").read_bytes()
    assert r"λ costs $5 \or $6" in run_poppler("pdftotext", path, "-")
    assert "TrueType" in run_poppler("pdffonts", path)
    assert b"/Subtype /Image" not in path.read_bytes()
    assert sorted(read_outputs(tmp_path / "figures")) == ["first.png", "second.png"]


@pytest.mark.filterwarnings("error")
def test_figure_without_a_layout_engine_is_written_without_a_warning(tmp_path):
    Lab({"out": tmp_path}).figure(diagrams.draw_penalties(), "diagram")
    assert (tmp_path / "figures/diagram.pdf").exists()
