"""Detecting text that is not one sentence per line, and splitting running text into sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

SAMPLE_SIZE = 1000
MIN_SAMPLE_SIZE = 3
CJK = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"

# A line number or a numeric label, as in "12. ", "(12) ", "12)Text" and "-1 "; or fastText's labels.
PREFIX_PATTERN = re.compile(
    r"\s*(?:[(\[#]?(?P<number>[-+]?\d+(?:\.\d+)?)(?:[.):\]、,;]+(?!\d)|\s+[-–:|](?=\s)|(?=\s))"
    r"|(?P<label>__label__\S+(?:\s+__label__\S+)*))\s*"
)
# A tab, a bar, or a comma or semicolon that is neither followed by a space nor inside a number.
DELIMITER_PATTERN = re.compile(r"""\S\s*\t\s*\S|\||(?<!\d)[,;](?!["'”’]*(?:\s|$))|[,;](?![\s\d"'”’]|$)|\d[,;]"\w""")
FIRST_FIELD_PATTERN = re.compile(r"^([\w-]+)\s*[,;:]\s")
LAST_FIELD_PATTERN = re.compile(r"(?:[,;]|[.!?]\s)\s*([\w-]+)$")
JSON_PATTERN = re.compile(r"""^\[?\s*\{\s*["']|^\[\s*"|^"[^"]*"\s*:|^[\[\]{}],?$""")
INNER_SENTENCE_END_PATTERN = re.compile(r"""\w{3} ?[.!?।؟]["'”’)]*\s+\S|[。！？]\w""")
FINAL_PUNCTUATION_PATTERN = re.compile(r"""[.!?…。！？।؟]["'”’»)」]*$""")

SENTENCE_END_PATTERN = re.compile(r"""(?<![.!?…।؟])[.!?…।؟]+["'”’»)\]]*(?= )|[。！？]+[”’」』）]*""")
ABBREVIATION_PATTERN = re.compile(
    r"(?:\b(?i:mrs?|ms|dr|prof|st|jr|sr|mt|vs|cf|fig|gen|col|capt|lt|rev|al)|\b[A-HJ-Z]|\.[^\W\d_])\.$"
)
# A line break after a hyphen, or between CJK characters, does not stand for a space.
SPACELESS_BREAK_PATTERN = re.compile(rf"(?<=\w-)\n|(?<=[{CJK}])\n(?=[{CJK}])")


class LayoutError(ValueError):
    """The text does not look like one sentence per line. The message names the option that reads it."""


def sample_texts(texts: Sequence[str]) -> list[str]:
    """Return the non-blank texts among about `SAMPLE_SIZE` evenly spaced ones, stripped."""
    stride = len(texts) // SAMPLE_SIZE | 1  # odd, so that double spacing does not hide every line
    return list(filter(None, map(str.strip, texts[::stride])))


def compute_match_fraction(pattern: re.Pattern[str], texts: list[str]) -> float:
    return sum(bool(pattern.search(text[:2000])) for text in texts) / max(1, len(texts))


def validate_plain_lines(lines: list[str], source_name: str, allow_wrapping: bool) -> None:
    """Raise LayoutError if `lines` seem to have columns, labels, line numbers or hard wrapping."""
    sample = sample_texts(lines)
    if len(sample) < MIN_SAMPLE_SIZE:
        return
    if compute_match_fraction(JSON_PATTERN, sample) > 0.6:
        problem = 'JSON. If each line is a record, pass format="jsonl" and column=, the key of the text'
    elif compute_match_fraction(DELIMITER_PATTERN, sample) > 0.6:
        problem = "columns. Pass column=, the name of the text's column or its position from 0"
    elif sum(bool(PREFIX_PATTERN.match(line)) for line in sample) > 0.6 * len(sample):
        problem = 'line numbers or labels. Pass format="prefixed" to remove them, and label=0 to keep them as labels'
    elif has_label_field(FIRST_FIELD_PATTERN, sample) or has_label_field(LAST_FIELD_PATTERN, sample):
        problem = "a label in each line. Pass delimiter= and column=, the position of the text from 0"
    elif not allow_wrapping and is_hard_wrapped(lines):
        problem = "hard-wrapped running text. Pass segment=True to split it into sentences"
    else:
        return
    raise LayoutError(
        f"{source_name} seems to contain {problem}. If its lines are plain sentences, such as "
        f'{sample[len(sample) // 2]!r:.80}, pass format="lines".'
    )


def has_label_field(pattern: re.Pattern[str], sample: list[str]) -> bool:
    """Whether `pattern` finds a field in nearly every line, and that field has few distinct values."""
    values = [match[1] for line in sample if (match := pattern.search(line[:2000]))]
    return len(values) > 0.9 * len(sample) and 1 < len(set(values)) <= len(values) / 5


def is_hard_wrapped(lines: list[str]) -> bool:
    """Whether many lines stop in mid-sentence at a common width, while sentences end inside the lines."""
    start = max(0, (len(lines) - SAMPLE_SIZE) // 2)
    sample = list(filter(None, map(str.strip, lines[start : start + SAMPLE_SIZE])))
    if len(sample) < 10 or compute_match_fraction(INNER_SENTENCE_END_PATTERN, sample) < 0.15:
        return False
    width = sorted(map(len, sample))[int(0.9 * len(sample))]
    wrapped_count = 0
    for line, next_line in pairwise(sample):
        is_full = len(line) + len(next_line.split()[0]) >= 0.9 * width
        wrapped_count += is_full and not FINAL_PUNCTUATION_PATTERN.search(line[-10:])
    return wrapped_count > 0.4 * len(sample)


def reject_numbers(texts: Sequence[str], source_name: str) -> None:
    """Raise LayoutError if `texts` seem to be ids, dates or scores, from the wrong column of a table."""
    sample = sample_texts(texts)
    if compute_match_fraction(re.compile(r"^[\W\d]+$"), sample) > 0.9:
        raise LayoutError(
            f"{source_name} has no letters in nearly every row, such as {sample[0]!r:.60}. "
            'Pass another column=, or tokenizer="characters" to train on these rows.'
        )


def reject_tokenized_text(texts: Sequence[str], source_name: str) -> None:
    """Raise LayoutError if `texts` seem to be a benchmark's tokens, whose counts another tokenizer would change."""
    sample = sample_texts(texts)
    has_unknown_tokens = compute_match_fraction(re.compile(r"(?<!\S)<unk>(?!\S)"), sample) > 0.1
    if has_unknown_tokens and compute_match_fraction(re.compile(r"\w[.!?]$"), sample) < 0.1:
        raise LayoutError(
            f'{source_name} seems to be tokenized already: it contains <unk>. Pass tokenizer="whitespace" to keep '
            'its tokens, or tokenizer="subwords" to tokenize it again with <unk> as ordinary text.'
        )


def segment_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each sentence with the index of its paragraph's first line. Blank lines separate paragraphs."""
    for is_text, group in groupby(enumerate(map(str.strip, lines)), lambda item: bool(item[1])):
        if is_text:
            indices, paragraph_lines = zip(*group, strict=True)
            paragraph = SPACELESS_BREAK_PATTERN.sub("", "\n".join(paragraph_lines))
            for sentence in split_sentences(" ".join(paragraph.split())):
                yield indices[0], sentence


def split_sentences(paragraph: str) -> Iterator[str]:
    """Split at final punctuation, except after an abbreviation or, in cased text, before a lower-case letter."""
    is_cased = not paragraph.islower()
    start = 0
    for match in SENTENCE_END_PATTERN.finditer(paragraph):
        end = match.end()
        continues = is_cased and paragraph[end + 1 : end + 2].islower()
        if not continues and not ABBREVIATION_PATTERN.search(paragraph, max(start, end - 6), end):
            yield paragraph[start:end].strip()
            start = end
    if remainder := paragraph[start:].strip():
        yield remainder
