"""word2vec: its update rule against autograd, what it learns, and its cache."""

import threading

import numpy as np
import pytest
import torch

from vaetext.corpora import Corpus, Pairs, Vocabulary, word2vec


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("VAETEXT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def training_calls(monkeypatch):
    calls, train_cbow = [], word2vec.train_cbow

    def record_call(*arguments):
        calls.append(arguments)
        return train_cbow(*arguments)

    monkeypatch.setattr(word2vec, "train_cbow", record_call)
    return calls


def test_epoch_is_sgd_on_the_negative_sampling_loss():
    generator = np.random.default_rng(0)
    inputs, outputs = generator.normal(0, 0.5, (2, 12, 7)).astype(np.float32)
    targets = np.array([generator.permutation(12)[:6] for _ in range(20)])
    targets[3, 2] = targets[3, 0]  # a negative that equals the word is skipped
    sentence_ids, windows = np.repeat([0, 1, 2], [9, 2, 9]), generator.integers(1, 6, 20)
    learning_rates = np.linspace(0.1, 0.05, 20)

    expected_inputs, expected_outputs = (torch.tensor(table, requires_grad=True) for table in (inputs, outputs))
    for position, (word, *negatives) in enumerate(targets):
        distances = abs(np.arange(20) - position)
        context = targets[(distances > 0) & (distances <= windows[position]) & (sentence_ids == sentence_ids[position])]
        logits = expected_outputs @ expected_inputs[context[:, 0]].mean(0)
        negative_logits = logits[[negative for negative in negatives if negative != word]]
        loss = -logits[word].sigmoid().log() - (-negative_logits).sigmoid().log().sum()
        input_gradient, output_gradient = torch.autograd.grad(loss, [expected_inputs, expected_outputs])
        expected_inputs.data -= learning_rates[position] * len(context) * input_gradient
        expected_outputs.data -= learning_rates[position] * output_gradient

    word2vec.train_epoch(inputs, outputs, targets, sentence_ids, windows, learning_rates)
    assert inputs == pytest.approx(expected_inputs.detach().numpy(), abs=1e-5)
    assert outputs == pytest.approx(expected_outputs.detach().numpy(), abs=1e-5)


def test_nearest_neighbours_share_a_topic_and_depend_only_on_the_seed():
    topics = np.repeat(np.arange(1000) % 10, 6)
    token_ids = 10 * topics + np.random.default_rng(0).integers(0, 10, len(topics))
    vectors, repeated, reseeded = (word2vec.train_cbow(token_ids, np.full(1000, 6), 16, seed) for seed in (0, 0, 1))
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    neighbours = np.argsort(-directions @ directions.T, axis=1)[:, :10]
    assert (neighbours // 10 == np.arange(100)[:, None] // 10).all()
    assert np.array_equal(vectors, repeated)
    assert not np.allclose(vectors, reseeded)


def test_training_text_is_both_sides_of_all_splits_uncut_without_special_ids():
    prompts, replies = Vocabulary(["a", "b", "unused"]), Vocabulary(["c", "b", "d"])
    texts = [("a b", "c b d"), ("b oov", "c"), ("a", "b")]
    splits = [Pairs(prompts.encode(prompt), replies.encode(reply).truncate(2)) for prompt, reply in texts]
    words, token_ids, sentence_lengths = word2vec.flatten_corpus(Corpus("pairs", *splits))
    sentences = [" ".join(words[index] for index in row) for row in np.split(token_ids, sentence_lengths.cumsum()[:-1])]
    assert sorted(words) == ["a", "b", "c", "d"]
    assert sentences == ["a b", "c b d", "b", "c", "a", "b"]


def test_concurrent_callers_train_once(tiny, training_calls):
    results = []
    threads = [threading.Thread(target=lambda: results.append(word2vec.get_word_vectors(tiny, 8))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(training_calls) == 1
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])
    assert len(results) == 3


def test_cache_key_includes_corpus_and_dimension(tiny, dialogue, training_calls):
    for corpus, dimension in [(tiny, 8), (tiny, 4), (dialogue, 8)]:
        assert word2vec.get_word_vectors(corpus, dimension)["w0"].shape == (dimension,)
    assert len(training_calls) == 3


def test_corrupt_cache_file_is_rebuilt(tiny, cache_directory):
    expected = word2vec.get_word_vectors(tiny, 8)
    (path,) = cache_directory.glob("*.npz")
    content = path.read_bytes().replace(b", 8), }", b", 4), }")  # the shape in the array's header
    assert content != path.read_bytes()
    path.write_bytes(content)
    with pytest.warns(UserWarning, match=f"{path.name} is damaged"):
        np.testing.assert_equal(word2vec.get_word_vectors(tiny, 8), expected)
    assert path.read_bytes() != content


def test_unwritable_cache_still_gives_vectors(tiny, cache_directory):
    cache_directory.write_text("a file, so that the directory cannot be created")
    assert word2vec.get_word_vectors(tiny, 8)["w0"].shape == (8,)
