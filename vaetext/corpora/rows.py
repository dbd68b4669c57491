"""Reading any of a user's inputs as a DataFrame of rows: `text`, or `prompt` and `reply`; and `label` if requested."""

import os
import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vaetext.corpora import layout, tables, textfiles
from vaetext.corpora.layout import LayoutError

FORMATS = ("lines", "prefixed", "csv", "jsonl")
SUFFIX_FORMATS = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".feather")
JSON_START_PATTERN = re.compile(r'\[?\s*\{\s*"|\[\s*"|\[$')


@dataclass(frozen=True)
class ReaderOptions:
    """How to get rows from an input. docs/data.md describes each option."""

    encoding: str = "utf-8"
    format: str | None = None
    column: Any = None  # a name or a position, or two of them for pairs
    label: Hashable = None
    header: bool | None = None
    delimiter: str | None = None
    segment: bool = False
    parse_labels: bool = True  # False keeps the labels of a file as they are written

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {self.format!r}.")
        if isinstance(self.column, tuple | list) and len(self.column) != 2:
            raise ValueError(f"column must be a name, a position, or two of them for pairs, not {self.column!r}.")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"delimiter must be one character, not {self.delimiter!r}.")
        if self.header is not None and not isinstance(self.header, bool):
            raise ValueError(f"header must be True, False or None, not {self.header!r}.")

    def get_keys(self, default_column: int | None = None) -> dict[str, Hashable]:
        """Map each output column to its name or position in the input."""
        column = default_column if self.column is None else self.column
        keys = {"prompt": column[0], "reply": column[1]} if isinstance(column, tuple | list) else {"text": column}
        return keys if self.label is None else keys | {"label": self.label}

    def reject_columns(self, source_name: str) -> None:
        if self.column is not None or self.label is not None:
            raise ValueError(f"{source_name} has no columns, so column= and label= do not apply. Pass a table.")


def get_source_name(text: Any) -> str:
    if isinstance(text, str | os.PathLike):
        return str(text)
    return "The DataFrame" if isinstance(text, pd.DataFrame) else "The list"


def get_text_columns(rows: pd.DataFrame) -> list[list[str]]:
    """Return the sentences, or the prompts and the replies."""
    return [rows[name].tolist() for name in rows.columns if name != "label"]


def read_rows(text: Any, options: ReaderOptions) -> pd.DataFrame:
    """Return the rows of a path, a DataFrame or an iterable, indexed as in the input. Blank rows are kept."""
    source_name = get_source_name(text)
    if isinstance(text, str | os.PathLike):
        return read_file(Path(text).expanduser(), options)
    if isinstance(text, pd.DataFrame):
        if options.column is None and text.shape[1] != 1:
            raise LayoutError(f"The DataFrame has the columns {list(text)!r:.300}. Pass column= to select the text.")
        rows = select_columns(text, options.get_keys(0), source_name)
    else:
        options.reject_columns(source_name)
        rows = convert_items(text)
    return prepare_texts(rows, options, source_name)


def read_file(path: Path, options: ReaderOptions) -> pd.DataFrame:
    textfiles.validate_file(path)
    suffix = textfiles.get_content_suffix(path)
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{path} is not a text file. Save it as CSV, or in Python pass the DataFrame.")
    file_format = options.format or SUFFIX_FORMATS.get(suffix)
    if file_format == "lines" or (file_format is None and options.column is None):
        return read_plain_text(path, options)
    first_line = next(filter(str.strip, textfiles.read_lines(path, options.encoding)), "").strip()
    if not first_line:
        raise ValueError(f"{path} is empty: it contains no sentences.")
    if file_format == "prefixed":
        rows = select_columns(read_prefixed_lines(path, options.encoding), options.get_keys(1), str(path))
    elif options.column is None:
        raise LayoutError(
            f"{path} is a table that starts with {first_line!r:.200}. Pass column=, the name of the text's column "
            'or its position from 0. If its lines are plain sentences, pass format="lines".'
        )
    elif file_format == "jsonl" or (file_format is None and JSON_START_PATTERN.match(first_line)):
        file_format = "jsonl"
        rows = tables.read_jsonl(path, options.encoding, options.get_keys())
    else:
        table = tables.read_delimited(path, options.encoding, options.get_keys(), options.header, options.delimiter)
        rows = select_columns(table, options.get_keys(), str(path))
    if "label" in rows and options.parse_labels:
        rows["label"] = rows["label"].infer_objects() if file_format == "jsonl" else parse_labels(rows["label"])
    return prepare_texts(rows, options, str(path))


def read_plain_text(path: Path, options: ReaderOptions) -> pd.DataFrame:
    file_lines = textfiles.read_lines(path, options.encoding)
    lines = [line for file_line in file_lines for line in file_line.splitlines()]  # at Unicode line separators too
    if options.format is None:
        layout.validate_plain_lines(lines, str(path), allow_wrapping=options.segment)
    options.reject_columns(str(path))
    if not options.segment:
        return pd.DataFrame({"text": lines}, dtype=object)
    segments = list(layout.segment_lines(lines))
    sentences = [sentence for _, sentence in segments]
    return pd.DataFrame({"text": sentences}, [index for index, _ in segments], dtype=object)


def read_prefixed_lines(path: Path, encoding: str) -> pd.DataFrame:
    """Return each line's leading number or label, which may be missing, and the rest of the line."""
    prefixes, texts = [], []
    for line in textfiles.read_lines(path, encoding):
        match = layout.PREFIX_PATTERN.match(line)
        prefixes.append((match["number"] or match["label"].replace("__label__", "")) if match else None)
        texts.append(line[match.end() if match else 0 :].rstrip("\n"))
    return pd.DataFrame({0: prefixes, 1: texts}, dtype=object)


def parse_labels(cells: pd.Series) -> pd.Series:
    """Strip the cells, read the empty ones as missing, and convert them to numbers if all are numbers."""
    label_indices, distinct_cells = pd.factorize(cells, use_na_sentinel=False)
    labels = pd.Series(distinct_cells, dtype=object).str.strip()
    labels = labels.mask(labels == "")
    with suppress(ValueError):
        labels = pd.to_numeric(labels)
    return labels.iloc[label_indices].set_axis(cells.index)


def select_columns(table: pd.DataFrame, keys: dict[str, Hashable], source_name: str) -> pd.DataFrame:
    positions = [
        tables.find_column(list(table.columns), key, "label" if output == "label" else "column", source_name)
        for output, key in keys.items()
    ]
    return table.iloc[:, positions].set_axis(list(keys), axis=1)


def convert_items(text: Iterable) -> pd.DataFrame:
    """Convert sentences or pairs to rows. The first item decides which all of them must be."""
    if isinstance(text, Mapping) or not isinstance(text, Iterable):
        raise TypeError(f"Give a path, a DataFrame, or a list of sentences or pairs, not a {type(text).__name__}.")
    if isinstance(text, pd.Series):
        text = text.dropna()
    items = sorted(text, key=str) if isinstance(text, set | frozenset) else list(text)  # set order varies by process
    has_pairs = bool(items) and isinstance(items[0], tuple | list | np.ndarray)
    for index, item in enumerate(items):
        if not (is_text_pair(item) if has_pairs else isinstance(item, str)):
            raise TypeError(f"Give only sentences, or only (prompt, reply) pairs; item {index:,} is {item!r:.60}.")
    columns = {"text": items}
    if has_pairs:
        columns = {"prompt": [item[0] for item in items], "reply": [item[1] for item in items]}
    return pd.DataFrame(columns, text.index if isinstance(text, pd.Series) else None, dtype=object)


def is_text_pair(item: Any) -> bool:
    is_pair = isinstance(item, tuple | list | np.ndarray) and len(item) == 2
    return is_pair and isinstance(item[0], str) and isinstance(item[1], str)


def prepare_texts(rows: pd.DataFrame, options: ReaderOptions, source_name: str) -> pd.DataFrame:
    """Convert the text cells to strings. With `segment`, repeat each row once for each of its sentences."""
    for name in rows.columns.drop("label", errors="ignore"):
        cells = [cell if isinstance(cell, str) else convert_cell(cell, source_name) for cell in rows[name].tolist()]
        rows[name] = pd.Series(cells, rows.index, dtype=object)
    if not options.segment:
        return rows
    if "text" not in rows:
        raise ValueError("segment=True does not apply to (prompt, reply) pairs.")
    documents = [[sentence for _, sentence in layout.segment_lines(text.splitlines())] for text in rows["text"]]
    rows["text"] = pd.Series([sentences or [""] for sentences in documents], rows.index, dtype=object)
    return rows.explode("text")


def convert_cell(cell: Any, source_name: str) -> str:
    if pd.isna(cell) is True:
        return ""
    if not isinstance(cell, Number):
        raise TypeError(f"{source_name} has {cell!r:.60} in its text column. Pass a column= that contains strings.")
    return str(cell)
