"""Compiling generated tables, as a reader's paper would."""

import shutil
import subprocess

HAS_PDFLATEX = bool(shutil.which("pdflatex"))
PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[T1]{fontenc}
\usepackage{array,booktabs,graphicx,longtable,lmodern}
\usepackage[margin=2.5cm]{geometry}
"""


def compile_tables(paths, directory):
    """Compile the .tex files `paths` into `directory`/tables.pdf, and return TeX's log."""
    inputs = "\n".join(rf"\input{{{path}}}\clearpage" for path in paths)
    (directory / "tables.tex").write_text(PREAMBLE + rf"\begin{{document}}{inputs}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    return process.stdout
