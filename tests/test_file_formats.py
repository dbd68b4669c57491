"""Tables, prefixed lines, running text, compressed files, given splits, and the rows that a split keeps."""

import bz2
import csv
import gzip
import io
import lzma
import textwrap
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vaetext.corpora import own_corpus, village
from vaetext.corpora.inputs import read_if_path
from vaetext.corpora.layout import LayoutError, split_sentences
from vaetext.corpora.rows import ReaderOptions, read_rows

LINES = [*dict.fromkeys(village.sentences()[:100]), 'She said "café", twice; then she left.']
TABLE = pd.DataFrame({"id": range(len(LINES)), "text": LINES})
TABLE["sentiment"] = ["good" if len(line) % 2 else "bad" for line in LINES]
CSV = TABLE.to_csv(index=False)
JSONL = TABLE.to_json(orient="records", lines=True)
EXPECTED = own_corpus(LINES).fingerprint
NAMED = {"column": "text", "label": "sentiment"}


@pytest.fixture
def write_file(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def format_lines(template):
    return "".join(template.format(**row) + "\n" for row in TABLE.to_dict("records"))


def create_zip(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def concat_rows(corpus):
    return pd.concat([corpus.train.rows, corpus.valid.rows, corpus.test.rows]).sort_index()


TABLE_FILES = {
    "plain.csv": (CSV, NAMED),
    "positions.csv": (CSV, {"column": 1, "label": -1}),
    "windows.CSV": ("\ufeff" + CSV.replace("\n", "\r\n"), NAMED),
    "mac.csv": (CSV.replace("\n", "\r"), NAMED),
    "semicolons.csv": (TABLE.to_csv(sep=";").encode("cp1252"), NAMED | {"encoding": "cp1252"}),
    "excel_hint.csv": ("sep=;\n" + TABLE.to_csv(sep=";"), NAMED),
    "unicode.txt": (TABLE.to_csv(sep="\t").encode("utf-16"), NAMED | {"encoding": "utf-16"}),
    "title.csv": ("Reviews,,\n\n,,\n" + CSV.replace("text", " Text ", 1) + ",,\n", NAMED),
    "title_positions.csv": ("Reviews\n\n" + CSV, {"column": 1, "label": 2}),
    "no_header.csv": (TABLE.to_csv(index=False, header=False), {"column": 1, "label": 2}),
    "label_first.txt": (format_lines("{sentiment}\t{text}"), {"column": 1, "label": 0}),
    "bars.txt": (format_lines("{text} | {sentiment}"), {"column": 0, "label": 1}),
    "colons.txt": (format_lines("{sentiment}: {text}"), {"column": 1, "label": 0, "delimiter": ":"}),
    "fasttext.txt": (format_lines("__label__{sentiment} {text}"), {"format": "prefixed", "label": 0}),
    "records.jsonl": ("\ufeff" + JSONL + "\n", NAMED),
    "records.txt": (JSONL, NAMED),
    "array.json": (TABLE.to_json(orient="records"), NAMED),
    "indented_array.txt": (TABLE.to_json(orient="records", indent=1), NAMED),
    "lists.jsonl": ("\n".join(row.to_json(orient="values") for _, row in TABLE.iterrows()), {"column": 1, "label": 2}),
    "table.csv.gz": (gzip.compress(CSV.encode()), NAMED),
    "table.tsv.xz": (lzma.compress(TABLE.to_csv(sep="\t").encode()), NAMED),
    "records.jsonl.bz2": (bz2.compress(JSONL.encode()), NAMED),
    "table.zip": (create_zip("table.csv", CSV), NAMED),
}


@pytest.mark.parametrize("name", TABLE_FILES)
def test_table_is_refused_without_options_and_read_with_them(write_file, name):
    content, options = TABLE_FILES[name]
    path = write_file(name, content)
    with pytest.raises(LayoutError, match=r"column=|prefixed"):
        own_corpus(path, encoding=options.get("encoding", "utf-8"))
    corpus = own_corpus(path, **options)
    rows = concat_rows(corpus)
    assert corpus.fingerprint == EXPECTED
    assert list(rows.index) == list(TABLE.index)
    assert list(rows["text"].str.strip()) == LINES
    assert list(rows["label"]) == list(TABLE["sentiment"])


@pytest.mark.parametrize("template", ["{id}. {text}", "({id}) {text}", "{id}){text}", "  {id} {text}", "{id} - {text}"])
def test_line_numbers_are_refused_or_removed(write_file, template):
    path = write_file("numbered.txt", format_lines(template))
    with pytest.raises(LayoutError, match='format="prefixed"'):
        own_corpus(path)
    assert own_corpus(path, format="prefixed").fingerprint == EXPECTED


@pytest.mark.parametrize("width", [40, 72, 120])
def test_wrapped_text_is_refused_or_segmented(write_file, width):
    paragraphs = [textwrap.fill(" ".join(LINES[start : start + 8]), width) for start in range(0, len(LINES), 8)]
    path = write_file("book.txt", "\n\n".join(paragraphs))
    with pytest.raises(LayoutError, match="segment=True"):
        own_corpus(path)
    assert own_corpus(path, segment=True).fingerprint == EXPECTED


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee met J. R. Smith, e.g. Monday.", '"Why?" she asked.', "It cost 3.5 euros!", "So did I.", "No end"],
        ["this is lower case.", "so is this."],
        ["你好。", "“好吗？”", "很好！"],
    ],
)
def test_split_sentences(sentences):
    separator = "" if "你好。" in sentences else " "
    assert list(split_sentences(separator.join(sentences))) == sentences


@pytest.mark.parametrize("template", ["Well, {text}", "{text} It cost 1,200; or so.", '"Yes," he said. {text}'])
def test_prose_with_commas_is_accepted(write_file, template):
    assert len(concat_rows(own_corpus(write_file("prose.txt", format_lines(template))))) == len(LINES)


@pytest.mark.parametrize(("name", "template"), [("a.txt", "{id} {text}"), ("a.txt", "So\t{text}"), ("a.csv", "{text}")])
def test_format_lines_reads_any_file_verbatim(write_file, name, template):
    content = format_lines(template)
    assert list(concat_rows(own_corpus(write_file(name, content), format="lines"))["text"]) == content.splitlines()


def test_compressed_lines_are_read_and_truncation_is_reported(write_file):
    content = gzip.compress("\n".join(LINES).encode())
    assert own_corpus(write_file("a.txt.gz", content)).fingerprint == EXPECTED
    with pytest.raises(ValueError, match=r"a\.txt\.gz cannot be read as a \.gz file"):
        own_corpus(write_file("a.txt.gz", content[:-20]))


@pytest.mark.parametrize("repeat_count", [0, 20])
def test_unquoted_tsv_keeps_literal_quotes(write_file, repeat_count):
    texts = [*LINES * repeat_count, '" it opens', "NA", 'it closes "', *LINES]
    path = write_file("a.tsv", "".join(f"{index % 2}\t{text}\n" for index, text in enumerate(texts)))
    rows = concat_rows(own_corpus(path, column=1, label=0))
    assert list(rows["text"]) == texts
    assert list(rows["label"][:3]) == [0, 1, 0]


@pytest.mark.parametrize("options", [{"column": "text"}, {"column": -1}, {"column": -1, "header": True}])
@pytest.mark.parametrize("has_index", [False, True])
def test_single_text_column_keeps_its_row_indices(write_file, has_index, options):
    table = pd.DataFrame({"text": ["", LINES[0], "", "long " * 30_000, *LINES[1:]]})
    field_size_limit = csv.field_size_limit()
    rows = concat_rows(own_corpus(write_file("a.csv", table.to_csv(index=has_index)), **options))
    assert rows["text"].to_dict() == table["text"].drop([0, 2, 3]).to_dict()
    assert csv.field_size_limit() == field_size_limit


@pytest.mark.parametrize("content", ["text,n\n\na,1\nb\nc\nd\n\n\n\ne,\nf,2\n", "text\na\n\n\n\n\nb\n\n"])
def test_rows_do_not_depend_on_the_chunk_size(write_file, monkeypatch, content):
    path, options = write_file("a.csv", content), ReaderOptions(column="text", label=-1, delimiter=",")
    expected = read_rows(path, options)
    monkeypatch.setattr("vaetext.corpora.tables.CHUNK_SIZE", 2)
    pd.testing.assert_frame_equal(read_rows(path, options), expected)


def test_first_row_with_a_missing_label_is_not_dropped_as_a_header(write_file):
    path = write_file("a.csv", "a,,no label\n" + "".join(f"b{index},{index % 2},row {index}\n" for index in range(50)))
    with pytest.raises(LayoutError, match="header=False"):
        own_corpus(path, column=2)


@pytest.mark.parametrize("delimiter", ",;\t")
@settings(max_examples=15, derandomize=True, deadline=None)
@given(texts=st.lists(st.text('ab ,;"\t\n|', max_size=8).map("x{}y".format), min_size=1, max_size=8))
def test_quoted_cells_round_trip(tmp_path_factory, delimiter, texts):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    pd.DataFrame({"text": texts, "score": 1.5}).to_csv(path, sep=delimiter)
    assert read_if_path(path, column="text") == texts


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", CSV, {"column": "body"}, "column='body' matches 0 columns.*'sentiment'"),
        ("a.csv", CSV, {"column": "text", "label": 3}, "label=3 matches 0 columns"),
        ("a.csv", CSV + "7,one, two,good\n", NAMED, "not a valid table.*line"),
        ("a.csv", CSV + '7,"never closed,good\n8,next,bad\n', NAMED, "not a valid table"),
        ("a.csv", "my words\tyours\n" + "".join(f"a {i}\tb {i}\n" for i in range(50)), {"column": 0}, "header=True"),
        ("a.csv", "Key,Review,Review\n" + CSV, {"column": 1}, "second row .* may be a header"),
        ("a.csv", CSV, {"column": 0}, "no letters .* another column="),
        ("a.csv", "", NAMED, "is empty"),
        ("a.jsonl", "", NAMED, "is empty"),
        ("a.jsonl", JSONL + "{broken\n", NAMED, f"Line {len(LINES) + 1} .* not a JSON record"),
        ("a.xlsx", "PK", NAMED, "pass the DataFrame"),
        ("a.txt", "\n".join(LINES), {"label": 0}, "has no columns"),
        ("a.txt", "\n".join(LINES), {"format": "xml"}, "format must be"),
        ("a.txt", "\n".join(f"{line} " * 20 for line in LINES), {}, "segment=True.*larger max_words"),
    ],
    ids=range(14),
)
def test_invalid_input_error_names_the_cause(write_file, name, content, options, message):
    with pytest.raises(ValueError, match=message):
        own_corpus(write_file(name, content), **options)


def test_dataframe_rows_keep_their_index_through_drops_and_slices():
    table = TABLE.set_axis([f"row{index}" for index in TABLE.index])
    table.loc["row3", "text"] = None
    table.loc["row4", "text"] = "long " * 61
    with pytest.raises(LayoutError, match="column="):
        own_corpus(table)
    corpus = own_corpus(table, **NAMED)
    assert set(table.index) - set(concat_rows(corpus).index) == {"row3", "row4"}
    for split in (corpus.test, corpus.train[::-3], corpus.train[[5, 2]]):
        original = table.loc[split.rows.index]
        assert list(split.vocabulary.encode(original["text"])) == list(split)
        assert list(original["sentiment"]) == list(split.rows["label"])


def test_segmented_documents_repeat_their_index_and_label():
    table = pd.DataFrame({"text": [" ".join(LINES[:30]), "", " ".join(LINES[30:])], "sentiment": [1, 2, 3]})
    corpus = own_corpus(table, segment=True, **NAMED)
    assert corpus.fingerprint == EXPECTED
    assert concat_rows(corpus).groupby(level=0)["label"].sum().to_dict() == {0: 30, 2: 3 * (len(LINES) - 30)}


def test_given_splits_are_kept_and_a_missing_one_is_held_out(write_file):
    test_lines = [LINES[0], "word " * 82]
    sources = {"test": test_lines, "dev": LINES[60:], "train": write_file("train.txt", "\n".join(LINES[:60]))}
    corpus = own_corpus(sources)
    texts = [list(split.rows["text"]) for split in (corpus.train, corpus.valid, corpus.test)]
    assert texts == [LINES[:60], LINES[60:], test_lines]
    assert "1 held-out rows also occur in train" in corpus.note
    corpus = own_corpus({"train": LINES[:60], "test": LINES[60:]})
    assert [len(corpus.train), len(corpus.valid), len(corpus.test)] == [57, 3, len(LINES) - 60]
    with pytest.raises(ValueError, match='keys "train"'):
        own_corpus(dict.fromkeys(LINES, 1))
    with pytest.raises(ValueError, match="test split"):
        own_corpus({"train": LINES, "test": [" "]})


def test_pair_splits_share_no_prompt():
    table = pd.DataFrame([(line, f"reply {index}") for line in LINES for index in range(3)], columns=["q", "a"])
    corpus = own_corpus(table, column=("q", "a"))
    prompts = [set(split.rows["prompt"]) for split in (corpus.train, corpus.valid, corpus.test)]
    assert all(prompts) and sum(map(len, prompts)) == len(LINES)
    assert corpus.test.rows.to_numpy().tolist() == table.loc[corpus.test.rows.index].to_numpy().tolist()


def test_set_is_read_in_sorted_order():
    assert own_corpus(set(LINES)).fingerprint == own_corpus(sorted(LINES)).fingerprint
