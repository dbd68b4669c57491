"""The tokenizers of `own_corpus`, and models that use them."""

import math
from functools import partial
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vaetext
from vaetext import evaluation, storage
from vaetext.corpora import own_corpus, village
from vaetext.corpora.layout import LayoutError
from vaetext.corpora.tokenizers import tokenize_whitespace

pytestmark = pytest.mark.filterwarnings("ignore::vaetext.fitting.CollapseWarning")
LINES = village.sentences()[:100]
CHINESE = [f"{a}{b}，{c}看书。" for a, b, c in product(["我们", "今天", "喜欢", "朋友"], repeat=3)]
SMILES = [f"{a}({b}){c}" for a, b, c in product(["CC", "c1ccccc1", "[NH3+]", "C(=O)O"], repeat=3)]
TOKENIZED = [f"mr. <unk> 's firm in the u.s. sold N item{index} at {index % 7}" for index in range(60)]
fit_tiny = partial(vaetext.fit, hidden=8, latent=2, epochs=0.5, device="cpu", quiet=True)


@pytest.mark.parametrize("tokenizer", ["subwords", "characters"])
@pytest.mark.parametrize("lines", [LINES, CHINESE, SMILES], ids=["english", "chinese", "smiles"])
def test_pieces_round_trip_held_out_and_unseen_text(tokenizer, lines):
    corpus = own_corpus(lines, tokenizer=tokenizer)
    vocabulary = corpus.train.vocabulary
    assert list(corpus.test) == list(corpus.test.rows["text"])
    assert (vocabulary.encode(list(corpus.test)).ids == corpus.test.ids).all()

    @settings(max_examples=30, derandomize=True, deadline=None)
    @given(st.text(st.characters(exclude_characters="▁"), max_size=20))
    def check_round_trip(text):
        text = " ".join(tokenize_whitespace(f"<unk> <0x41> Ǆ🙂{text}", lowercase=False))
        assert list(vocabulary.encode(text)) == [text]

    check_round_trip()


@pytest.mark.parametrize("extra_lines", [[], ["ends▁ with ▁ the ▁mark"]])
def test_corpus_ids_equal_those_of_encode(extra_lines):
    corpus = own_corpus([*LINES, "Zoë 🙂  x", *extra_lines], tokenizer="subwords")
    for split in (corpus.train, corpus.valid, corpus.test):
        assert (split.vocabulary.encode(split.rows["text"]).ids == split.ids).all()


def test_characters_are_one_token_each_and_subwords_are_fewer():
    characters = own_corpus(SMILES, tokenizer="characters").train
    assert characters.lengths.tolist() == list(map(len, characters))
    subwords = own_corpus(LINES, tokenizer="subwords", vocabulary_size=150).train
    assert len(subwords.vocabulary.words) == 150 + 256
    assert subwords.lengths.sum() < sum(map(len, subwords)) / 2


@pytest.mark.parametrize("lines", [LINES, SMILES, CHINESE])
def test_default_tokenizer_round_trips_held_out_text(lines):
    test = own_corpus(lines).test
    assert test.vocabulary.unknown_id is None and list(test) == list(test.rows["text"])


@pytest.mark.parametrize(
    ("tokenizer", "lowercase", "expected"),
    [
        ("words", None, "the cook ."),
        ("words", False, "The cook ."),
        ("whitespace", None, "The cook."),
        ("whitespace", True, "the cook."),
        ("subwords", True, "the cook."),
        ("characters", None, "The cook."),
    ],
)
def test_lowercase(tokenizer, lowercase, expected):
    corpus = own_corpus([*LINES, *["The cook."] * 9], tokenizer=tokenizer, lowercase=lowercase)
    assert corpus.train.vocabulary.encode("The cook.")[0] == expected


def test_whitespace_keeps_tokenized_text_and_its_unknown_token(tmp_path):
    path = tmp_path / "tokenized.txt"
    path.write_text("\n".join(TOKENIZED))
    with pytest.raises(LayoutError, match='tokenizer="whitespace"'):
        own_corpus(path)
    train = own_corpus(path, tokenizer="whitespace").train
    assert list(train) == list(train.rows["text"])
    assert (train.ids == train.vocabulary.unknown_id).sum() == len(train)


@pytest.mark.parametrize(
    ("tokenizer", "version"), [("words", 1), ("whitespace", 2), ("subwords", 2), ("characters", 2)]
)
def test_model_file_holds_its_tokenizer_and_perplexity_is_per_input_word(tmp_path, tokenizer, version):
    model = fit_tiny(LINES, tokenizer=tokenizer, out=tmp_path)
    assert fit_tiny(LINES, tokenizer=tokenizer, out=tmp_path).to_bytes() == model.to_bytes()
    assert storage.read_model_file(tmp_path / storage.MODEL_FILE)[0]["format"] == version
    texts = list(model.corpus.test.rows["text"])
    scores = vaetext.load(tmp_path).evaluate(texts, samples=2)
    assert scores.equals(model.evaluate(model.corpus.test, samples=2))
    token_count = len(" ".join(texts).split()) + len(texts)
    assert scores["ppl_iw"] == pytest.approx(math.exp(scores["nll_iw"] * len(texts) / token_count))


def test_bleu_of_characters_counts_words(monkeypatch):
    model = fit_tiny(LINES, tokenizer="characters")
    output_ids = torch.from_numpy(model.vocabulary.encode("The cook fed the hen").ids).int()
    monkeypatch.setattr(evaluation, "decode_greedy_batches", lambda *_: [output_ids])
    bleu2 = model.evaluate("The cook fed the hens", samples=0)["bleu2"]
    assert bleu2 == pytest.approx(100 * math.sqrt(4 / 5 * 3 / 4))


def test_fit_and_evaluate_take_reader_options(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("".join(f"{index % 2}\t{line}\n" for index, line in enumerate(LINES)))
    model = fit_tiny(path, column=1, label=0, max_words=30)
    assert model.to_bytes() == fit_tiny(LINES).to_bytes()
    assert model.evaluate(path, samples=0, column=1).equals(model.evaluate(LINES, samples=0))
    with pytest.raises(LayoutError, match="column="):
        model.evaluate(path)
    with pytest.raises(ValueError, match="Pass it to own_corpus"):
        fit_tiny(model.corpus, tokenizer="subwords")
    with pytest.raises(TypeError, match="epoch"):
        fit_tiny(LINES, epoch=1)


@pytest.mark.parametrize("options", [{}, {"beam": 3}, {"temperature": 1.0}])
def test_sample_excludes_unknown_token_by_default(options):
    model = fit_tiny(LINES, tokenizer="words", vocabulary_size=3, epochs=3)
    assert "<unk>" in " ".join(model.sample(10, allow_unknown=True, beam=1))
    assert "<unk>" not in " ".join(model.sample(10, **options))
