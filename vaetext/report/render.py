"""Tables as CSV or HTML, with the same bytes on every machine and with text escaped."""

import re
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from vaetext.spreadsheets import escape_formula

MAX_HTML_ROWS = 200
CELL_STYLE = "text-align:left"
GROUP_RULE_STYLE = "border-top:1px solid #999999"


def round_floats(frame: pd.DataFrame, digits: int) -> pd.DataFrame:
    """Round floats to `digits` decimals. Negative zero becomes zero, since its sign is rounding noise."""

    def round_value(value: Any) -> Any:
        return round(float(value), digits) + 0.0 if isinstance(value, float | np.floating) else value

    frame = frame.copy()
    for index, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "f":
            frame.isetitem(index, np.array([round_value(value) for value in column], float))
        elif column.dtype == object:
            frame.isetitem(index, pd.array([round_value(value) for value in column], object))
    return frame


def has_labels(frame: pd.DataFrame) -> bool:
    """Return whether the index of `frame` holds more than row numbers."""
    return any(frame.index.names) or frame.index.dtype.kind != "i"


def format_csv(frame: pd.DataFrame) -> str:
    frame = frame.rename(index=escape_formula, columns=escape_formula)
    frame = frame.rename_axis(index=escape_formula, columns=escape_formula)
    for index, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            frame.isetitem(index, pd.array([escape_formula(value) for value in column], object))
    return frame.to_csv(index=has_labels(frame), lineterminator="\n")


def find_group_starts(frame: pd.DataFrame) -> set[int]:
    """Return the positions of the rows that start a group, except the first.

    A group is a run of rows with equal labels. The last level of a MultiIndex does not count.
    """
    labels = [label[:-1] if isinstance(label, tuple) else label for label in frame.index]
    starts = {index for index in range(1, len(labels)) if labels[index] != labels[index - 1]}
    is_grouped = len(starts) < len(labels) - 1
    return starts if is_grouped and len(frame) <= MAX_HTML_ROWS else set()


def format_html(frame: pd.DataFrame) -> str:
    """Return `frame` as an HTML table, with `frame.attrs["caption"]` and a rule between groups of rows."""
    table = frame.to_html(index=has_labels(frame), na_rep="", border=0, justify="left", max_rows=MAX_HTML_ROWS)
    if caption := frame.attrs.get("caption"):
        element = f'<caption style="caption-side:top;text-align:left">{escape(caption)}</caption>'
        table = table.replace("<thead>", element + "<thead>", 1)
    table = re.sub(r"[$\\]", r"<span>\g<0></span>", table)  # MathJax does not pair delimiters across elements
    table = re.sub(r"\n\s*(?=<t[dh]|</tr)", "", table)
    table = re.sub(r"<(t[dh])(?=[ >])", rf'<\1 style="{CELL_STYLE}"', table)

    header, body = table.split("<tbody>")
    prefix, *rows = body.split("<tr>")
    for index in find_group_starts(frame):
        rows[index] = rows[index].replace(f'style="{CELL_STYLE}"', f'style="{CELL_STYLE};{GROUP_RULE_STYLE}"')
    return header + "<tbody>" + "<tr>".join([prefix, *rows])
