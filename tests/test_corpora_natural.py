"""The four natural corpora: on generated files in each format, and on the real ones if VAETEXT_DATA is set."""

import hashlib
import json
import lzma
import os
import re
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from nltk.tokenize import NLTKWordTokenizer

from vaetext.corpora import EOS, caching, corpus, natural, own_corpus, samples, sources, tokenizers
from vaetext.corpora.sentences import get_sides

DATA = os.environ.get("VAETEXT_DATA")
requires_data = pytest.mark.skipif(not DATA, reason="VAETEXT_DATA is not set")
each_corpus = pytest.mark.parametrize("name", natural.READERS)


@pytest.fixture
def write_corpus(tmp_path, monkeypatch):
    """Return a function that writes a generated corpus under a temporary VAETEXT_DATA."""
    monkeypatch.setenv("VAETEXT_DATA", str(tmp_path))
    monkeypatch.setenv("VAETEXT_CACHE", str(tmp_path / "cache"))

    def write(name):
        (tmp_path / name).mkdir()
        samples.write_sample(name, tmp_path / name)
        return sources.find_split_paths(name, tmp_path / name)

    return write


@each_corpus
def test_small_corpora_need_no_data(name, monkeypatch):
    monkeypatch.delenv("VAETEXT_DATA", raising=False)
    small = corpus(name, small=True)
    assert small.note == "generated sample"
    assert 2000 < len(small.train) <= 4000 and 200 < len(small.test) <= 400
    for side in get_sides(small.test):
        assert len(side.vocabulary) == 603 and (side.ids == side.vocabulary.unknown_id).any()
        assert np.array_equal(side.vocabulary.encode(list(side)).ids, side.ids)


@pytest.mark.parametrize(
    "text",
    ["the dog's owner can't, won't and cannot stop.", "it costs $1,200.50 at 3:30 (i'm told)...", "a t-shirt/hat?"],
)
def test_english_tokenizer_matches_nltk(text):
    assert tokenizers.tokenize_english(text) == NLTKWordTokenizer().tokenize(text)


def test_corpus_tokenizers_on_examples():
    assert " ".join(tokenizers.tokenize_cbt('"I don\'t know," said Mr. Fox.')) == "i do n t know , said mr. fox ."
    assert tokenizers.tokenize_snli('A "red/blue" hat isn\'t here!') == ["a", "red", "blue", "hat", "is", "n't", "here"]
    assert tokenizers.tokenize_dailydialog("I ’ ll take the 2nd, OK!") == [
        "i",
        "ll",
        "take",
        "the",
        "num",
        "d",
        ",",
        "ok",
    ]


def test_wiki_special_tokens_are_not_words():
    lines = ["The <unk> of the world . <eos>\n", "Too short , this <eos>\n", "word " * 31 + "<eos>\n"]
    wiki = natural.read_wiki([lines, lines, ["A b c d e <eos>\n"]])
    assert wiki.train.vocabulary.words == ["the", ".", "of", "world"]
    assert wiki.train.ids.tolist() == [[3, 2, 5, 3, 6, 4, EOS]]
    assert wiki.note == ""
    assert natural.read_wiki([["a b c d e\n"]] * 3).note == "stand-in corpus"


def test_snli_formats_agree_and_train_excludes_held_out_sentences():
    long = " ".join(f"w{i}" for i in range(25))
    pairs = [[("A dog runs.", "A cat"), ("A dog runs.", "It SITS!")], [("It sits.", long)], [("Birds.", "Fish.")]]
    header = "gold_label\tb1\tb2\tp1\tp2\tsentence1\tsentence2\tcaptionID\n"
    formats = [
        [[json.dumps({"sentence1": a, "sentence2": b}) for a, b in split] for split in pairs],
        [[header, *(f"-\t(\t(\t(\t(\t{a}\t{b}\t1\n" for a, b in split)] for split in pairs],
        [[f"{sentence}\n" for pair in split for sentence in pair] for split in pairs],
    ]
    for snli in map(natural.read_snli, formats):
        assert list(snli.train) == ["a dog runs .", "a cat"]
        assert snli.valid.whole[1] == long
        assert snli.valid.lengths[1] == 20 and snli.valid.ids[1, 20] == EOS


def test_dialogue_pairs_seen_in_train_move_to_overlap():
    test = ["Hi __eou__ New __eou__ Bye ! __eou__ Hi __eou__\n"]
    dialogue = natural.read_dailydialog([["Hi! __eou__ Bye __eou__\n"], test, test])
    assert list(dialogue.test) == [("bye", "hi")]
    assert len(dialogue.overlap) == 2


@pytest.mark.parametrize(
    ("name", "archive"), [("cbt", "CBTest.tgz"), ("snli", "snli_1.0.zip"), ("dailydialog", "ijcnlp_dailydialog.zip")]
)
def test_archive_gives_the_same_corpus_as_its_files(name, archive, write_corpus):
    paths = write_corpus(name)
    expected = natural.read_corpus(name, paths)
    archive = paths[0].with_name(archive)
    with tarfile.open(archive, "w:gz") if name == "cbt" else zipfile.ZipFile(archive, "w") as packed:
        for path in paths:
            (packed.add if name == "cbt" else packed.write)(path, f"outer/data/{path.name}")
            path.unlink()
    assert corpus(name).fingerprint == expected.fingerprint


@each_corpus
def test_cache_returns_an_equal_corpus(name, write_corpus, monkeypatch):
    paths = write_corpus(name)
    first = caching.load_corpus(name, paths)
    monkeypatch.delattr(natural, "read_corpus")
    cached = caching.load_corpus(name, paths)
    assert (cached.name, cached.note, cached.fingerprint) == (first.name, first.note, first.fingerprint)
    assert list(cached.test.target.whole) == list(first.test.target.whole)
    assert list(cached.overlap or []) == list(first.overlap or [])


def test_damaged_or_outdated_cache_is_rebuilt(write_corpus):
    paths = write_corpus("wiki")
    first = caching.load_corpus("wiki", paths)
    (file,) = sources.get_cache_directory().iterdir()
    content = file.read_bytes()
    for damaged in (b"", content[: len(content) // 2], content[:5000] + b"\x07" * 50 + content[5050:]):
        file.write_bytes(damaged)
        with pytest.warns(UserWarning, match=f"{file.name} is damaged"):
            assert caching.load_corpus("wiki", paths).fingerprint == first.fingerprint
        assert caching.deserialize_corpus(caching.read_arrays(file)).fingerprint == first.fingerprint
    paths[0].write_text(paths[0].read_text() + "one more line of text <eos>\n")
    assert len(caching.load_corpus("wiki", paths).train) == len(first.train) + 1


@each_corpus
@pytest.mark.parametrize("content", [None, b"", b"<html><body>Not found</body></html>", b"\xff\xfe\x00"])
def test_missing_or_damaged_file_error_names_the_file(name, content, write_corpus):
    path = write_corpus(name)[1]
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises((FileNotFoundError, ValueError), match=re.escape(path.name)):
        corpus(name)


def test_truncated_xz_file_raises(write_corpus):
    path = write_corpus("wiki")[0]
    path.with_suffix(".txt.xz").write_bytes(lzma.compress(path.read_bytes())[:-2000])
    with pytest.raises(ValueError, match=r"train\.txt\.xz cannot be read"):
        corpus("wiki")


@requires_data
def test_real_cbt():
    cbt = corpus("cbt")
    assert [len(cbt.train), len(cbt.valid), len(cbt.test)] == pytest.approx([191_802, 9_690, 12_280], rel=0.005)
    assert len(cbt.train.vocabulary) == 12_002
    assert cbt.test[6310] == cbt.test.vocabulary.encode("I don't expect to go.")[0] == "i do n t expect to go ."
    assert (np.diff(np.bincount(cbt.train.ids.ravel())[3:]) <= 0).all()


@requires_data
def test_real_wiki():
    train = corpus("wiki").train
    assert (len(train.vocabulary), train.lengths.min(), train.lengths.max()) == (20_001, 5, 30)


@requires_data
def test_real_ptb_has_the_published_counts_and_equals_the_users_reading():
    ptb = corpus("ptb")
    assert (len(ptb.train), len(ptb.test), ptb.test.lengths.sum()) == (42_068, 3_761, 78_669)
    paths = dict(zip(sources.SPLITS, sources.find_split_paths("ptb", Path(DATA, "ptb")), strict=True))
    assert own_corpus(paths, tokenizer="whitespace").fingerprint == ptb.fingerprint


@requires_data
def test_real_snli():
    snli = corpus("snli")
    assert (len(snli.valid), len(snli.test), snli.train.lengths.max()) == (13_134, 13_132, 20)
    assert snli.test.whole.lengths.max() > 20


@requires_data
def test_real_dailydialog_has_the_published_pairs():
    dialogue = corpus("dailydialog")
    assert [len(dialogue.train), len(dialogue.valid), len(dialogue.test)] == [76_052, 4_466, 4_095]
    assert len(dialogue.overlap) == 6_740 - 4_095 and dialogue.note == ""
    paths = sources.find_split_paths("dailydialog", Path(DATA, "dailydialog"))
    splits = natural.deduplicate_dialogue_pairs(natural.read_split_lines("dailydialog", paths))
    keys = [["|".join(re.sub("[^a-z]", "", side) for side in pair) for pair in split] for split in splits[1:3]]
    assert [hashlib.sha256("\n".join(sorted(split)).encode()).hexdigest() for split in keys] == [
        "105efb15207c2e82da0fb463d01198da1100111c0fa78e24ade847e4ca5032e0",
        "60bf08c45140075a4cae08e0592046e403a6aa62a22d5b6ddefbd208b6ddded5",
    ]
    # The entropy and Dist-1 of these replies under NLTK's tokens.
    counts = np.array(list(Counter(" ".join(dialogue.test.target.whole).split()).values()))
    probabilities = counts / counts.sum()
    assert (round(-probabilities @ np.log(probabilities), 3), round(len(counts) / counts.sum(), 4)) == (5.941, 0.0846)
