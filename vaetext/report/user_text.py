"""Drawing a user's text, such as labels, in a figure."""

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from vaetext.report import style

COLORS = (*style.PALETTE, style.BLACK, "#882255", "#7f4f24", "#332288", "#999933", "#ee3377")
MAX_ENTRY_LENGTH = 60  # characters; a longer entry would leave no width for the axes


def prepare_text(strings: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Return `strings`, and the `Text` properties that draw them literally: no mathtext, no LaTeX, and fallback fonts.

    A character that no installed font has is written as its escape sequence, where matplotlib would draw a box.
    """
    strings = [re.sub(r"[\t-\r]", " ", string) for string in strings]
    families, missing_characters = find_font_families("".join(strings))
    if missing_characters:
        warnings.warn(
            f"No font that matplotlib knows has {min(missing_characters)!r}, so the figure shows escape sequences. "
            "Install one, such as Noto Sans CJK for Chinese, and delete matplotlib's font cache.",
            stacklevel=2,
        )
    escapes = {ord(character): character.encode("unicode_escape").decode() for character in missing_characters}
    properties = {"fontfamily": families, "parse_math": False, "usetex": False}
    return [string.translate(escapes) for string in strings], properties


def finish_figure(figure: Figure, handles: Sequence[Artist], labels: Iterable[object]) -> Figure:
    """Add a legend that shows `labels` literally, and close `figure`, or a notebook would show it twice."""
    entries, properties = prepare_text([str(label) for label in labels])
    placeholders = ["entry"] * len(entries)  # matplotlib treats a leading underscore as "hide"
    legend = figure.legend(handles, placeholders, loc="outside right center", frameon=False)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set(text=shorten_entry(entry), **properties)
    plt.close(figure)
    return figure


def shorten_entry(entry: str) -> str:
    half_length = MAX_ENTRY_LENGTH // 2
    return entry if len(entry) <= MAX_ENTRY_LENGTH else f"{entry[:half_length]}…{entry[-half_length:]}"


def find_font_families(text: str) -> tuple[list[str], set[str]]:
    """Return the default font families followed by those that `text` needs, and the characters that none has."""

    def find_missing_characters(characters: Iterable[str], font_path: str) -> set[str]:
        font = font_manager.get_font(font_path)
        return {character for character in characters if not font.get_char_index(ord(character))}

    families = list(rcParams["font.family"])
    missing_characters = find_missing_characters(text, font_manager.findfont(font_manager.FontProperties()))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.weight != 400, font.name)):
        is_regular = font.style == "normal" and font.weight in (400, 500)
        is_placeholder = "LastResort" in font.name.replace(" ", "")  # its glyphs are boxes
        if missing_characters and is_regular and not is_placeholder and Path(font.fname).exists():
            remaining_characters = find_missing_characters(missing_characters, font.fname)
            if remaining_characters != missing_characters:
                families.append(font.name)
            missing_characters = remaining_characters
    return families, missing_characters
