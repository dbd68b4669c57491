"""Functions from raw text to words. A saved vocabulary names its tokenizer by its key in `TOKENIZERS`."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import groupby

# Control characters, soft hyphens, zero-width spaces, direction marks and byte-order marks.
INVISIBLE_CODE_POINTS = [*range(9), *range(14, 28), 0x7F, 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF]
# Straightens curly quotes and deletes invisible characters.
NORMALIZATION_TABLE = str.maketrans("‘’‚‛“”„‟", "''''\"\"\"\"", "".join(map(chr, INVISIBLE_CODE_POINTS)))
INVISIBLE_PATTERN = re.compile(f"[{''.join(map(chr, INVISIBLE_CODE_POINTS))}\ud800-\udfff]")  # and lone surrogates
WORD_SYMBOLS = "#%&*-/@\\_"  # punctuation by Unicode category, but kept as part of a word

# Approximates NLTK's word tokenizer, for lower-case text.
ENGLISH_TOKEN_PATTERN = re.compile(
    r"""\w+(?=n't\b) | n't\b | '(?:s|m|d|ll|re|ve)\b          # do|n't, dog|'s
      | \bcan(?=not\b) | \b(?:gon|wan)(?=na\b) | \bgot(?=ta\b)
      | (?:[a-z]\.){2,}(?=\s+\S) | \b(?:mrs?|ms|dr|st)\.(?=\s) # abbreviations inside a sentence
      | \w+(?:(?:[-./] | [,:](?=\d) | '(?!(?:s|m|d|ll|re|ve)\b))\w+)*
      | \.{2,} | -- | \S""",
    re.VERBOSE,
)


def tokenize_english(text: str) -> list[str]:
    return ENGLISH_TOKEN_PATTERN.findall(text.lower().translate(NORMALIZATION_TABLE))


def filter_cbt_tokens(tokenized_text: str) -> list[str]:
    """Apply the dissertation's character filter to text that is already tokenized as CBT is."""
    return re.findall(r"[a-z0-9.,?!;:-]+", tokenized_text.lower())


def tokenize_cbt(text: str) -> list[str]:
    return filter_cbt_tokens(" ".join(tokenize_english(text)))


def tokenize_snli(text: str) -> list[str]:
    """Return English tokens without ASCII punctuation, except for . , ? ' - _"""
    tokenized_text = " ".join(tokenize_english(text))
    return re.sub(r"""[!"#$%&()*+/:;<=>@\[\\\]^`{|}~]""", " ", tokenized_text).split()


def clean_utterance(text: str) -> str:
    """Apply DailyDialog's cleaning. Runs of spaces stay, because the published de-duplication depends on them."""
    text = re.sub(r"[^\w\s?.,]", "", text.strip().lower()).strip()
    return re.sub(r"[a-z]*\d+.?\d*", " NUM ", text)


def tokenize_dailydialog(text: str) -> list[str]:
    return tokenize_english(clean_utterance(text))


def tokenize_any_script(text: str, lowercase: bool = True) -> list[str]:
    """Normalize and case-fold a user's text, split it at whitespace, and split off leading and trailing punctuation."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", text.translate(NORMALIZATION_TABLE))
    if lowercase:
        text = unicodedata.normalize("NFKC", text.casefold())  # case folding can decompose characters
    words = []
    for chunk in text.replace("—", " — ").split():
        if chunk.isalnum():
            words.append(chunk)
        else:
            words.extend(split_punctuation(chunk))
    return words


def tokenize_whitespace(text: str, lowercase: bool = True) -> list[str]:
    """Split at whitespace. Only invisible characters and the composition of accents are normalized."""
    if lowercase:
        text = text.lower()
    if not text.isprintable():
        text = INVISIBLE_PATTERN.sub("", text)
    return unicodedata.normalize("NFC", text).split()


@lru_cache(maxsize=2**16)
def split_punctuation(chunk: str) -> tuple[str, ...]:
    """Split runs of punctuation off both ends of `chunk`. <b>, $x$, =1+1, -5, #tag and f(x) are single words."""
    word_positions = [index for index, character in enumerate(chunk) if not is_punctuation(character)]
    start, end = (word_positions[0], word_positions[-1] + 1) if word_positions else (0, 0)
    has_open_parenthesis = chunk.count("(", start, end) > chunk.count(")", start, end)
    if has_open_parenthesis and ")" in chunk[end:]:
        end = chunk.index(")", end) + 1
    leading_tokens = ["".join(run) for _, run in groupby(chunk[:start])]
    trailing_tokens = ["".join(run) for _, run in groupby(chunk[end:])]
    return tuple(token for token in (*leading_tokens, chunk[start:end], *trailing_tokens) if token)


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in WORD_SYMBOLS


# The keys are stored in model files and hashed into corpus fingerprints, so they never change.
TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    "english": tokenize_english,
    "cbt": tokenize_cbt,
    "snli": tokenize_snli,
    "dailydialog": tokenize_dailydialog,
    "any_script": tokenize_any_script,
    "any_script_cased": partial(tokenize_any_script, lowercase=False),
    "whitespace": tokenize_whitespace,
    "whitespace_cased": partial(tokenize_whitespace, lowercase=False),
}
