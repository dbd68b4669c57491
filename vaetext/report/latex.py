"""Tables as booktabs LaTeX, in which any text compiles with pdfLaTeX."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from vaetext.report.render import find_group_starts, has_labels

MAX_PAGE_LINES = 45  # a table with more lines becomes a longtable
MAX_UNWRAPPED_CHARACTERS = 40  # a table wraps only if it has a longer cell
MIN_WRAP_CHARACTERS = 20  # a column without a longer cell never wraps
LINE_CHARACTERS = 100  # of \small text in a 16 cm line
NUMBER_PATTERN = re.compile(r"-?[\d.,]+( \([\d.]+\))?")  # "-1.5" or "1.5 (0.2)"

GREEK_SYMBOLS = "αβγδεζηθκλμνξπρστφχψωΓΔΘΛΠΣΦΨΩ"  # those for which LaTeX has a macro
REPLACEMENTS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[*"},  # at the start of a row they are arguments of \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "→": r"$\to$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "⅓": "1/3",
}

# pdfLaTeX stops at a character that the document has not set up, so the macro prints its code point instead.
FILE_HEADER = r"""% Requires \usepackage{array,booktabs,graphicx,longtable}, and \usepackage[T1]{fontenc} in pdfLaTeX.
\providecommand{\vaetextchar}[2]{\ifdefined\Umathcode#1\else\ifcsname u8:\detokenize{#1}\endcsname#1\else[#2]\fi\fi}
\begingroup\small\frenchspacing\setlength{\tabcolsep}{4pt}"""


def escape_text(text: str) -> str:
    """Return LaTeX that prints `text` literally, on one line. A Greek letter outside a Greek word is a symbol."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    parts = []
    for index, character in enumerate(text):
        neighbors = text[index - 1 : index] + text[index + 1 : index + 2]
        code_point = f"U+{ord(character):04X}"
        if character in REPLACEMENTS:
            parts.append(REPLACEMENTS[character])
        elif character in GREEK_SYMBOLS and not re.search("[Ͱ-Ͽ]", neighbors):
            name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
            parts.append(f"$\\{name.title() if character.isupper() else name}$")
        elif not character.isprintable():
            parts.append(f"{{[}}{code_point}]")
        elif not character.isascii():
            parts.append(rf"\vaetextchar{{{character}}}{{{code_point}}}")
        else:
            parts.append(character)
    return re.sub(r"([-',])(?=\1)", r"\1\\kern0pt{}", "".join(parts))  # --, '' and ,, are ligatures


def format_column(values: list[Any]) -> list[str]:
    """Return `values` as text. All floats get the number of decimals of the longest, and missing values are empty."""
    floats = [value for value in values if isinstance(value, float)]
    decimal_counts = [len(np.format_float_positional(value).partition(".")[2]) for value in floats]
    texts = []
    for value in values:
        if pd.isna(value) is True:
            texts.append("")
        elif isinstance(value, float):
            texts.append(f"{value:.{max(decimal_counts)}f}")
        else:
            texts.append(str(value))
    return texts


def format_labels(index: pd.Index) -> list[list[str]]:
    """Return the labels of `index`, as one list per level. An outer label is written once per group."""
    levels = [format_column(index.get_level_values(level).tolist()) for level in range(index.nlevels)]
    labels = list(zip(*levels, strict=True))
    for level, texts in enumerate(levels[:-1]):
        for position in range(1, len(labels)):
            if labels[position][: level + 1] == labels[position - 1][: level + 1]:
                texts[position] = ""
    return levels


def format_numbers(cells: list[str]) -> list[str]:
    """Return right-aligned LaTeX in which the means line up, whether or not a standard deviation follows them."""
    parts = [cell.partition(" ") for cell in cells]
    widest_std = max((std for _, _, std in parts), key=len, default="")
    formatted = []
    for mean, _, std in parts:
        text = mean.replace("-", "$-$")
        if std:
            text += " " + r"\phantom{0}" * (len(widest_std) - len(std)) + std
        elif mean and widest_std:
            text += rf" \phantom{{{widest_std}}}"
        formatted.append(text)
    return formatted


def get_wrap_width(columns: list[list[str]]) -> int:
    """Return the width in characters above which a column wraps. The long columns share what the others leave."""
    widths = [max(map(len, column), default=0) for column in columns]
    if max(widths, default=0) <= MAX_UNWRAPPED_CHARACTERS:
        return MAX_UNWRAPPED_CHARACTERS
    fixed_widths = [width + 2 for width in widths if width <= MIN_WRAP_CHARACTERS]
    wrapped_count = len(columns) - len(fixed_widths)
    return max((LINE_CHARACTERS - sum(fixed_widths)) // wrapped_count - 2, MIN_WRAP_CHARACTERS)


def format_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def format_table(frame: pd.DataFrame, note: str = "") -> str:
    """Return a file for `\\input`: a tabular that shrinks to the line width, or a longtable, with `note` under it."""
    label_columns = format_labels(frame.index) if has_labels(frame) else []
    label_names = [str(name or "") for name in frame.index.names][: len(label_columns)]
    columns = label_columns + [format_column(column.tolist()) for _, column in frame.items()]
    *outer_headers, inner_header = format_labels(frame.columns)
    headers = [[""] * len(label_names) + header for header in outer_headers] + [label_names + inner_header]

    wrap_width = get_wrap_width(columns)
    alignments, latex_columns = "", []
    line_counts = np.ones(len(frame), int)  # an estimate for each row
    for index, column in enumerate(columns):
        is_numeric = index >= len(label_columns) and all(NUMBER_PATTERN.fullmatch(cell) for cell in column if cell)
        latex_columns.append(format_numbers(column) if is_numeric else list(map(escape_text, column)))
        if max(map(len, column), default=0) > wrap_width:
            alignments += rf">{{\raggedright\arraybackslash}}p{{{wrap_width / LINE_CHARACTERS:.2f}\linewidth}}"
            line_counts = np.maximum(line_counts, [len(cell) // wrap_width + 1 for cell in column])
        else:
            alignments += "r" if is_numeric else "l"

    head = [r"\toprule", *(format_row(map(escape_text, header)) for header in headers), r"\midrule"]
    body = [format_row(row) for row in zip(*latex_columns, strict=True)]
    is_mostly_wrapped = 2 * (line_counts > 1).sum() > len(body)
    for index in range(1, len(body)) if is_mostly_wrapped else find_group_starts(frame):
        body[index] = "\\addlinespace\n" + body[index]
    if line_counts.sum() > MAX_PAGE_LINES:
        opening = rf"\begin{{longtable}}{{{alignments}}}"
        lines = [opening, *head, r"\endhead", r"\bottomrule\endfoot", *body, r"\end{longtable}"]
    else:
        resize = r"{\centering\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        opening = rf"\begin{{tabular}}{{{alignments or 'l'}}}"
        lines = [resize, opening, *head, *body, r"\bottomrule", r"\end{tabular}}\par}"]
    if note:
        lines.append(rf"\nopagebreak\smallskip\noindent\footnotesize {escape_text(note)}\par")
    return "\n".join([FILE_HEADER, *lines, r"\endgroup", ""])
