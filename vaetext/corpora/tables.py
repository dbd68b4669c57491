"""Reading CSV, TSV and JSONL files as DataFrames."""

import csv
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import pandas as pd

from vaetext.corpora.layout import FINAL_PUNCTUATION_PATTERN, SAMPLE_SIZE, LayoutError
from vaetext.corpora.textfiles import MAX_BYTES, open_text, read_lines

DELIMITERS = ("\t", ";", "|", ",")  # by preference: the later ones are likelier to be part of the text
MAX_TITLE_ROWS = 20
CHUNK_SIZE = 5000  # rows; the parser holds a list for each, and many lists slow the garbage collector
NUMBER_PATTERN = re.compile(r"[-+]?\d[\d.,:/ -]*")  # or a date
LITERAL_QUOTE_PATTERN = re.compile(r'"(?!(?:[^"]|"")*+"$)')
# The C engine accepts malformed quotes, and then merges rows.
READ_CSV_OPTIONS: dict[str, Any] = {
    "engine": "python",
    "header": None,
    "skipinitialspace": True,
    "dtype": object,
    "na_filter": False,
}


def normalize_name(name: Hashable) -> str:
    return " ".join(str(name).replace("\ufeff", "").split()).casefold()


def find_column(names: Sequence[Hashable], key: Hashable, parameter: str, source_name: str) -> int:
    """Return the position of the column that `key` gives by position, by name, or by name without case and spaces."""
    if isinstance(key, Integral):
        positions = [int(key) % len(names)] if -len(names) <= int(key) < len(names) else []
    else:
        positions = [position for position, name in enumerate(names) if name == key]
        similar = [position for position, name in enumerate(names) if normalize_name(name) == normalize_name(key)]
        positions = positions or similar
    if len(positions) != 1:
        raise ValueError(
            f"{parameter}={key!r} matches {len(positions)} columns of {source_name}, which has {list(names)!r:.300}. "
            "Give one of these names, or a position from 0."
        )
    return positions[0]


def read_jsonl(path: Path, encoding: str, keys: dict[str, Hashable]) -> pd.DataFrame:
    """Return the fields in `keys` (output column -> name or position) of each record. Other fields are not kept."""
    records = map(convert_to_record, parse_json_values(path, encoding))
    first_records = list(islice(records, SAMPLE_SIZE))
    names = list(dict.fromkeys(chain.from_iterable(first_records)))
    selected = {
        output: names[find_column(names, key, "label" if output == "label" else "column", str(path))]
        for output, key in keys.items()
    }
    columns: dict[str, list] = {output: [] for output in keys}
    for record in chain(first_records, records):
        for output, name in selected.items():
            columns[output].append(record.get(name))
    return pd.DataFrame(columns, dtype=object)


def parse_json_values(path: Path, encoding: str) -> Iterator[Any]:
    """Yield the elements of a file that is one JSON array, or else the value on each line."""
    with open_text(path, encoding) as file, suppress(json.JSONDecodeError):
        if file.read(1) == "[":
            yield from json.loads("[" + file.read())
            return
    for line_number, line in enumerate(read_lines(path, encoding), 1):
        try:
            if line.strip():
                yield json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"Line {line_number:,} of {path} is not a JSON record: {error.msg}. "
                "The file must be one valid array of records, or have one record on each line."
            ) from None


def convert_to_record(value: Any) -> dict:
    if isinstance(value, dict):
        return value
    return dict(enumerate(value if isinstance(value, list) else [value]))


def read_delimited(
    path: Path, encoding: str, keys: dict[str, Hashable], header: bool | None, delimiter: str | None
) -> pd.DataFrame:
    """Return every column as strings, under the names in the header row if there is one."""
    lines = list(islice(read_lines(path, encoding), SAMPLE_SIZE))
    previous_limit = csv.field_size_limit(MAX_BYTES)  # a setting of the whole process, 128 KB by default
    try:
        delimiter = delimiter or detect_delimiter(lines)
        quoting = choose_quoting(read_lines(path, encoding), delimiter)
        rows = parse_sample(lines, delimiter, quoting)
        header_index = find_header(rows, keys, header, str(path))
        # In a table of one column, a blank line is a row with an empty cell.
        skip_blank_lines = any(len(row) > 1 for row in rows) or not rows[header_index or 0]
        options = {"sep": delimiter, "skiprows": header_index, "skip_blank_lines": skip_blank_lines}
        table = parse_table(path, encoding, quoting, options)
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a valid table with delimiter={delimiter!r}: {error}. Quote the cells that contain the "
            'delimiter or a quote, or pass another delimiter=. For one sentence per line, pass format="lines".'
        ) from None
    finally:
        csv.field_size_limit(previous_limit)
    if header_index is None:
        return table
    names = table.iloc[0].tolist()
    table = table.iloc[1:].set_axis(names, axis=1).reset_index(drop=True)
    return table[(table != names).any(axis=1)]  # concatenated files repeat their header


def parse_table(path: Path, encoding: str, quoting: Any, options: dict[str, Any]) -> pd.DataFrame:
    try:
        with open_text(path, encoding) as file:
            return pd.concat(pd.read_csv(file, quoting=quoting, chunksize=CHUNK_SIZE, **READ_CSV_OPTIONS, **options))
    except (pd.errors.ParserError, csv.Error):
        if options["sep"] != "\t" or quoting == csv.QUOTE_NONE:
            raise
        return parse_table(path, encoding, csv.QUOTE_NONE, options)  # literal quotes in one column, or below a title


def parse_sample(lines: list[str], delimiter: str, quoting: Any) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True))


def choose_quoting(lines: Iterable[str], delimiter: str) -> Any:
    """Most programs write tab-separated text without quoting, so a sentence may open a quote and never close it.

    Quotes are literal if each line is a whole row, and some cell starts with a quote but is not a quoted cell.
    """
    if delimiter != "\t":
        return csv.QUOTE_MINIMAL
    tab_counts, has_literal_quote = set(), False
    for line in filter(str.strip, lines):
        tab_counts.add(line.count("\t"))
        if '"' in line and not has_literal_quote:
            has_literal_quote = any(LITERAL_QUOTE_PATTERN.match(cell.strip()) for cell in line.split("\t"))
    return csv.QUOTE_NONE if has_literal_quote and len(tab_counts) == 1 and 0 not in tab_counts else csv.QUOTE_MINIMAL


def detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives the most rows one width: of several cells if possible, and otherwise of one."""

    def score_delimiter(delimiter: str) -> tuple[bool, float]:
        rows = parse_sample(lines, delimiter, choose_quoting(lines, delimiter))
        widths = Counter(len(row) for row in rows if row) or Counter([1])
        [(width, row_count)] = widths.most_common(1)
        multi_cell_fraction = 1 - widths[1] / widths.total()
        return width > 1 and multi_cell_fraction > 0.8, row_count / widths.total()

    return max(DELIMITERS, key=score_delimiter)


def find_header(rows: list[list[str]], keys: dict[str, Hashable], header: bool | None, source_name: str) -> int | None:
    """Return the index of the header row, which may follow title rows, or None if the table has no header."""
    if header is False:
        return None
    names = {normalize_name(key) for key in keys.values() if not isinstance(key, Integral)}
    # pandas writes the header of an index and one column as ",text", which is no title.
    filled_counts = [2 if len(row) == 2 and row[1] else sum(bool(cell.strip()) for cell in row) for row in rows]
    is_single_column = sum(count > 1 for count in filled_counts) < sum(count == 1 for count in filled_counts)
    min_filled_count = 1 if is_single_column else 2
    candidates = [index for index, count in enumerate(filled_counts[:MAX_TITLE_ROWS]) if count >= min_filled_count]
    first_index = candidates[0] if candidates else 0
    if names:
        # Without a match, `find_column` reports the names in the first row.
        return next((index for index in candidates if names <= set(map(normalize_name, rows[index]))), first_index)
    text_position = cast(int, next(iter(keys.values())))
    if header:
        return first_index
    verdict = is_header(rows[first_index:], text_position, source_name)
    if verdict is None:
        raise LayoutError(
            f"The first row of {source_name}, {rows[first_index]!r:.200}, may be a header. "
            "Pass header=True or header=False."
        )
    if verdict and len(candidates) > 1 and is_header(rows[candidates[1] :], text_position, source_name):
        raise LayoutError(
            f"The second row of {source_name}, {rows[candidates[1]]!r:.200}, may be a header too. "
            "Give column= as a name in that row or, if the row is data, pass header=True."
        )
    return first_index if verdict else None


def is_header(rows: list[list[str]], text_position: int, source_name: str) -> bool | None:
    """Whether the first row names the columns, or None if the columns do not show it."""
    first_row = [cell.strip() for cell in rows[0]]
    other_rows = [row for row in rows[1:] if len(row) == len(first_row) and any(row)]
    text = first_row[find_column(first_row, text_position, "column", source_name)]
    if FINAL_PUNCTUATION_PATTERN.search(text) and not text.endswith("?"):
        return False
    verdicts = set()
    for name, *cells in zip(first_row, *other_rows, strict=True):
        if not name:  # an unnamed column, or a missing value
            continue
        values = [cell.strip() for cell in cells if cell.strip()]
        if values and all(map(NUMBER_PATTERN.fullmatch, values)):
            verdicts.add(not NUMBER_PATTERN.fullmatch(name))
        elif len(set(values)) <= len(values) / 5 and values:  # a column of labels
            verdicts.add(name not in values)
        elif name == text and normalize_name(name) in ("text", "sentence"):
            verdicts.add(True)
    return verdicts.pop() if len(verdicts) == 1 else None
