"""`own_corpus`: encodings, tokenization, splits and errors."""

import re
import unicodedata
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vaetext.corpora import text, textfiles
from vaetext.corpora.tokenizers import tokenize_any_script

own_corpus = partial(text.own_corpus, tokenizer="words")
quick_settings = settings(max_examples=80, derandomize=True, deadline=None)
LINES = [f'The "naïve" café {i % 10} isn\'t on Straße {i // 10}.' for i in range(100)]
CLEAN = "\n".join(LINES) + "\n"


@pytest.fixture
def write_file(tmp_path):
    def write(content):
        path = tmp_path / "mine.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\u2028"),
        CLEAN.replace("\n", " \t\n\n \n  "),
        CLEAN.replace(" ", "\xa0 \u200b"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace('"n', "“n").replace('"', "”").replace("'", "’"),
        CLEAN.upper(),
    ],
    ids=range(11),
)
def test_whitespace_case_and_unicode_form_do_not_change_the_corpus(write_file, content):
    corpus, expected = own_corpus(write_file(content)), own_corpus(LINES)
    assert (corpus.fingerprint, corpus.note) == (expected.fingerprint, expected.note)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_file_requires_encoding(write_file, encoding):
    path = write_file(CLEAN.encode(encoding))
    with pytest.raises(ValueError, match=r"mine\.txt is not utf-8 text.*encoding="):
        own_corpus(path)
    assert own_corpus(str(path), encoding=encoding).fingerprint == own_corpus(LINES).fingerprint


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        ("“Well,” he said—twice...", '" well , " he said — twice ...'),
        ("(It's 3.5% e-mail!)", "( it's 3.5% e-mail ! )"),
        ("<eos> <b> </b>, $x$ =1+1 -5 @me =SUM(A1).", "<eos> <b> </b> , $x$ =1+1 -5 @me =sum(a1) ."),
        ("मुझे हिन्दी पसंद है।", "मुझे हिन्दी पसंद है ।"),
        ("«Привет», мир?", "« привет » , мир ?"),
        ("كَيْفَ حالك؟", "كَيْفَ حالك ؟"),
    ],
)
def test_tokenize_any_script(raw, words):
    assert tokenize_any_script(raw) == unicodedata.normalize("NFC", words).split()


@quick_settings
@given(st.lists(st.text(max_size=20), max_size=10))
def test_own_corpus_agrees_with_encode_and_round_trips(extra):
    corpus = own_corpus(LINES + extra * 2)
    vocabulary = corpus.train.vocabulary
    assert sorted([*corpus.train, *corpus.valid, *corpus.test]) == sorted(
        filter(None, vocabulary.encode(LINES + extra * 2))
    )
    assert np.array_equal(vocabulary.encode(list(corpus.valid)).ids, corpus.valid.ids)


def test_special_token_strings_are_words():
    special_words = "<eos> <pad> <unk> <b> $x$ =1+1"
    corpus = own_corpus([f"{special_words} {line}" for line in LINES])
    assert set(special_words.split()) <= set(corpus.train.vocabulary.words)
    assert all(sentence.startswith(special_words) for sentence in corpus.valid)


@quick_settings
@given(st.lists(st.integers(0, 99), max_size=300), st.integers(0, 99))
def test_duplicates_share_a_split(repeats, seed):
    corpus = own_corpus(LINES + [LINES[i].upper() for i in repeats], seed=seed)
    assert len(corpus.train) + len(corpus.valid) + len(corpus.test) == 100 + len(repeats)
    assert [len(set(split)) for split in (corpus.train, corpus.valid, corpus.test)] == [90, 5, 5]
    assert len({*corpus.train, *corpus.valid, *corpus.test}) == 100


def test_seed_changes_the_split_and_frequent_line_stays_in_train():
    corpora = [own_corpus(LINES + ["Thank you."] * 500, seed=seed) for seed in range(30)]
    assert {len(corpus.valid) for corpus in corpora} == {5}
    assert len({corpus.fingerprint for corpus in corpora}) == 30


def test_large_text_has_disjoint_splits():
    corpus = own_corpus(f"number {i // 100} and {i % 100}" for i in range(10_000))
    assert [len(corpus.train), len(corpus.valid), len(corpus.test)] == [9000, 500, 500]
    assert len({*corpus.train, *corpus.valid, *corpus.test}) == 10_000


def test_note_reports_all_counts():
    corpus = own_corpus([f"a b c d only{i}" for i in range(100)] + ["long " * 61] * 3 + [""])
    assert corpus.note == (
        "103 lines read; 3 left out as too long (over 60 words); 90 to train on and 10 held out; "
        "vocabulary of 4 words; 20.0% of the words are unknown"
    )
    assert own_corpus(LINES, vocabulary_size=2).train.vocabulary.words == ['"', "."]


def test_pairs_stay_aligned_with_separate_vocabularies():
    corpus = own_corpus([(f"ask {i % 10} {i // 10}", f"say {i % 10} {i // 10}") for i in range(100)] + [("hello", " ")])
    assert all(prompt.replace("ask", "say") == reply for prompt, reply in [*corpus.train, *corpus.valid])
    assert "say" not in corpus.train.source.vocabulary.words
    assert "1 left out for an empty side" in corpus.note


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\ufeff\n \n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        (b"ustar\0\0\0", "binary"),
        ("\n".join(LINES[:5] * 50), "too few sentences: 5 distinct"),
        ("\n".join([" ".join(LINES[:20])] * 5), "paragraphs"),
        ("word " * 30_000, "paragraphs"),
        (
            "\n".join(f"今天是第{i}天。" for i in range(100)),
            'Separate the words with spaces, or pass tokenizer="characters"',
        ),
    ],
    ids=range(8),
)
def test_invalid_file_error_names_file_and_cause(write_file, content, cause):
    with pytest.raises(ValueError, match=rf"mine\.txt.*{cause}"):
        own_corpus(write_file(content))


@pytest.mark.parametrize(("limit", "unit"), [("MAX_BYTES", "bytes"), ("MAX_LINES", "lines")])
def test_size_limits_apply_before_tokenization(write_file, monkeypatch, limit, unit):
    monkeypatch.setattr(textfiles, limit, 99)
    monkeypatch.delattr(text, "tokenize_rows")
    with pytest.raises(ValueError, match=f"limit of 99 {unit}"):
        own_corpus(write_file(CLEAN))


@pytest.mark.parametrize(
    ("argument", "error", "message"),
    [
        ([], ValueError, "is empty"),
        ("One sentence, not a path.", FileNotFoundError, "or a list of sentences"),
        (CLEAN, FileNotFoundError, "or a list of sentences"),
        ([*LINES, float("nan")], TypeError, "item 100 is nan"),
        ([("a", "b"), "cd"], TypeError, "item 1 is 'cd'"),
        ([("a", "b", "c")], TypeError, "(prompt, reply)"),
    ],
    ids=range(6),
)
def test_invalid_text_argument_raises(argument, error, message):
    with pytest.raises(error, match=re.escape(message)):
        own_corpus(argument)


@pytest.mark.parametrize("encoding", ["utf-9", "hex"])
def test_unknown_encoding_raises(write_file, encoding):
    with pytest.raises(ValueError, match="names no text encoding"):
        own_corpus(write_file(CLEAN), encoding=encoding)
