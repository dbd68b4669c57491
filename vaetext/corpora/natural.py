"""CBT, Wiki, SNLI and DailyDialog, preprocessed as in the two papers, and the Penn Treebank.

Each reader takes the lines of the three splits, and `vocabulary_size`: the maximum number of non-special words.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path

from vaetext.corpora import sources, tokenizers
from vaetext.corpora.counting import TokenCounter, count_splits
from vaetext.corpora.sentences import Corpus, Pairs, Sentences, Vocabulary

Lines = Iterable[str]
TokenizedSplits = Iterable[Iterable[list[str]]]

CBT_TRAIN_BLOB_HASH = "4dfe7d3c6aa9dffac8eac11655f6e78cddfd5ca3"  # `git hash-object` of the official cbt_train.txt
CBT_TRAIN_BOOK_COUNT = 98
SNLI_TRAIN_SENTENCE_COUNT = 630_000
DAILYDIALOG_TRAIN_PAIR_COUNT = 76_052
WASSERSTEIN_MAX_LENGTH = 20  # in words
SMALL_VOCABULARY_SIZE = 600
MIN_SPLIT_SIZE = 50


def encode_dissertation_splits(splits: TokenizedSplits, tokenizer: str, vocabulary_size: int) -> list[Sentences]:
    """Keep the sentences of 5 to 30 words, and encode them with the most frequent words of train."""
    counters = count_splits((words for words in split if 5 <= len(words) <= 30) for split in splits)
    return encode_splits(counters, tokenizer, vocabulary_size)


def encode_splits(counters: list[TokenCounter], tokenizer: str, vocabulary_size: int) -> list[Sentences]:
    train = counters[0]
    words = [word for word in train.rank_words(train.count_words()) if word != "<unk>"]
    vocabulary = Vocabulary(words[:vocabulary_size], tokenizer)
    return [counter.to_sentences(vocabulary) for counter in counters]


def encode_wasserstein_splits(splits: TokenizedSplits, tokenizer: str, vocabulary_size: int) -> list[Sentences]:
    """Truncate the sentences, and encode them with the most frequent words of train, valid and test together."""
    counters = count_splits(splits)
    train, valid, test = counters[:3]
    # Held-out sentences count in full, because they are BLEU references without truncation.
    word_counts = train.count_words(WASSERSTEIN_MAX_LENGTH) + valid.count_words() + test.count_words()
    vocabulary = Vocabulary(train.rank_words(word_counts)[:vocabulary_size], tokenizer)
    return [counter.to_sentences(vocabulary).truncate(WASSERSTEIN_MAX_LENGTH) for counter in counters]


def describe_train_size(size: int, official_size: int, unit: str) -> str:
    """Return the `Corpus.note` of a partial train split, or an empty string for a complete one."""
    return "" if size > 0.98 * official_size else f"{size / official_size:.0%} of the train {unit}"


def describe_cbt_train(lines: list[str]) -> str:
    """Return the `Corpus.note` for the lines of CBT's train file: an empty string for the official file."""
    content = "".join(lines).encode()
    blob = b"blob %d\0%b" % (len(content), content)
    if hashlib.sha1(blob, usedforsecurity=False).hexdigest() == CBT_TRAIN_BLOB_HASH:
        return ""
    book_count = sum(line.startswith("_BOOK_TITLE_") for line in lines)
    if book_count == CBT_TRAIN_BOOK_COUNT:
        return "train file rebuilt from the same books"
    return f"{book_count} train books in place of {CBT_TRAIN_BOOK_COUNT}"


def read_cbt(splits: list[Lines], vocabulary_size: int = 11_999) -> Corpus:
    train_lines = list(splits[0])
    tokenized = (map(tokenizers.filter_cbt_tokens, lines) for lines in (train_lines, *splits[1:]))
    train, valid, test = encode_dissertation_splits(tokenized, "cbt", vocabulary_size)
    return Corpus("cbt", train, valid, test, describe_cbt_train(train_lines))


def read_wiki(splits: list[Lines], vocabulary_size: int = 19_998) -> Corpus:
    is_official = True

    def tokenize_line(line: str) -> list[str]:
        nonlocal is_official
        words = line.lower().split()
        if words[-1] == "<eos>":
            return words[:-1]
        is_official = False  # Gulordava et al. end every line with <eos>
        return words

    tokenized = (map(tokenize_line, lines) for lines in splits)
    train, valid, test = encode_dissertation_splits(tokenized, "english", vocabulary_size)
    return Corpus("wiki", train, valid, test, "" if is_official else "stand-in corpus")


def parse_snli_sentences(lines: Lines) -> Iterator[str]:
    """Yield the premises and hypotheses of either official format, or the lines of a plain list."""
    for line in lines:
        if line.startswith('{"'):
            pair = json.loads(line)
            yield from (pair["sentence1"], pair["sentence2"])
        elif line.count("\t") < 6:
            yield line
        elif not line.startswith("gold_label\t"):
            yield from line.split("\t")[5:7]


def list_snli_sentences(lines: Lines) -> list[str]:
    """Return the distinct sentences of one split, in order of first occurrence."""
    return list(dict.fromkeys(map(str.strip, parse_snli_sentences(lines))))


def count_snli_words(paths: list[Path]) -> Counter[str]:
    """Count the word tokens of all three splits' sentences, with no punctuation filter, length cap or vocabulary."""
    word_counts: Counter[str] = Counter()
    for lines in read_split_lines("snli", paths):
        for sentence in list_snli_sentences(lines):
            word_counts.update(tokenizers.tokenize_english(sentence))
    return word_counts


def get_duplicate_key(sentence: str) -> str:
    return " ".join(re.findall("[a-z0-9]+", sentence.lower()))


def read_snli(splits: list[Lines], vocabulary_size: int = 29_996) -> Corpus:
    train_sentences, *held_out = map(list_snli_sentences, splits)
    held_out_keys = {get_duplicate_key(sentence) for sentences in held_out for sentence in sentences}
    train_sentences = [sentence for sentence in train_sentences if get_duplicate_key(sentence) not in held_out_keys]
    tokenized = (map(tokenizers.tokenize_snli, sentences) for sentences in (train_sentences, *held_out))
    train, valid, test = encode_wasserstein_splits(tokenized, "snli", vocabulary_size)
    note = describe_train_size(len(train), SNLI_TRAIN_SENTENCE_COUNT, "sentences")
    return Corpus("snli", train, valid, test, note)


def parse_dialogue_pairs(lines: Lines) -> list[tuple[str, str]]:
    """Return every pair of adjacent utterances, cleaned. Each line is one dialogue."""
    pairs: list[tuple[str, str]] = []
    for line in lines:
        utterances = line.split("__eou__")[:-1]
        pairs.extend(pairwise(map(tokenizers.clean_utterance, utterances)))
    return pairs


def deduplicate_dialogue_pairs(splits: list[Lines]) -> list[list[tuple[str, str]]]:
    """Return train; valid and test without the pairs that have a prompt or reply of train; the removed test pairs."""
    train, valid, test = map(parse_dialogue_pairs, splits)
    train_prompts = {prompt for prompt, _ in train}
    train_replies = {reply for _, reply in train}

    def is_new(pair: tuple[str, str]) -> bool:
        return pair[0] not in train_prompts and pair[1] not in train_replies

    overlap = [pair for pair in test if not is_new(pair)]
    return [train, list(filter(is_new, valid)), list(filter(is_new, test)), overlap]


def read_dailydialog(splits: list[Lines], vocabulary_size: int = 19_996) -> Corpus:
    pair_splits = deduplicate_dialogue_pairs(splits)

    def encode_side(side_index: int) -> list[Sentences]:
        tokenized = ((tokenizers.tokenize_english(pair[side_index]) for pair in pairs) for pairs in pair_splits)
        return encode_wasserstein_splits(tokenized, "dailydialog", vocabulary_size)

    train, valid, test, overlap = map(Pairs, encode_side(0), encode_side(1))
    note = describe_train_size(len(train), DAILYDIALOG_TRAIN_PAIR_COUNT, "pairs")
    return Corpus("dailydialog", train, valid, test, note, overlap)


def read_ptb(splits: list[Lines], vocabulary_size: int = 9_998) -> Corpus:
    """Keep the tokens and the sentences of Mikolov et al. (2010), which every published perplexity uses."""
    counters = count_splits(map(str.split, lines) for lines in splits)
    train, valid, test = encode_splits(counters, "whitespace_cased", vocabulary_size)
    return Corpus("ptb", train, valid, test)


READERS = {"cbt": read_cbt, "wiki": read_wiki, "snli": read_snli, "dailydialog": read_dailydialog, "ptb": read_ptb}


def read_split_lines(name: str, paths: list[Path]) -> list[Lines]:
    return [sources.read_lines(name, split, path) for split, path in zip(sources.SPLITS, paths, strict=True)]


def read_corpus(name: str, paths: list[Path], small: bool = False) -> Corpus:
    """Preprocess a corpus from the files of its three splits; if `small`, from their first lines only."""
    splits = read_split_lines(name, paths)
    try:
        if small:
            line_counts = (450, 70, 70) if name == "dailydialog" else (4000, 400, 400)
            splits = [islice(lines, count) for lines, count in zip(splits, line_counts, strict=True)]
            corpus = READERS[name](splits, SMALL_VOCABULARY_SIZE)
        else:
            corpus = READERS[name](splits)
    except (json.JSONDecodeError, KeyError) as error:
        raise ValueError(f"The {name} files in {paths[0].parent} are damaged ({error!r}). Replace them.") from error
    for path, split in zip(paths, (corpus.train, corpus.valid, corpus.test), strict=True):
        if len(split) < MIN_SPLIT_SIZE:
            raise ValueError(f"{path} has only {len(split)} usable sentences, so it is not the {name} corpus.")
    return corpus
