"""The explorer, without a browser."""

import html
import json
from pathlib import Path

import vaetext
from vaetext.report.explorer import Explorer

MODEL_DIRECTORY = Path(__file__).parent / "formats" / "1"
SENTENCES = json.loads((MODEL_DIRECTORY / "expected.json").read_text())["sentences"]


def test_text_sets_sliders_and_sliders_set_decoding():
    model = vaetext.load(MODEL_DIRECTORY)
    explorer = Explorer(model, SENTENCES)
    assert list(explorer.sliders) == model.signal_dimensions(SENTENCES) != []
    explorer.text_box.value = SENTENCES[1]
    assert [explorer.decoded_text] == model.reconstruct(SENTENCES[1])
    dimension, slider = next(iter(explorer.sliders.items()))
    for value in (-3, 3):
        slider.value = value
        assert [explorer.decoded_text] == model.walk(SENTENCES[1], dimension, [value])


def test_explorer_escapes_html():
    explorer = Explorer(vaetext.load(MODEL_DIRECTORY), SENTENCES, r"<b> $\nonsense{$")
    assert explorer.status.value.startswith("&lt;b&gt;")
    assert explorer.render_snapshot().startswith(b"\x89PNG")


def test_explorer_falls_back_to_active_units():
    model = vaetext.load(MODEL_DIRECTORY)
    model.objective = vaetext.KLTarget(0)
    explorer = Explorer(model, SENTENCES)
    assert list(explorer.sliders) == model.active_units(SENTENCES) and "active units" in explorer.caption


def test_empty_sentence_shows_an_error_until_a_word_is_typed():
    explorer = Explorer(vaetext.load(MODEL_DIRECTORY), SENTENCES)
    for text in ("", "  "):
        explorer.text_box.value = text
        assert "empty" in explorer.status.value
        assert explorer.output.value == ""
        assert all(slider.disabled for slider in explorer.sliders.values())
    explorer.text_box.value = SENTENCES[0]
    assert explorer.output.value
    assert not any(slider.disabled for slider in explorer.sliders.values())


def test_explorer_lists_known_words_and_names_unknown_ones():
    model = vaetext.load(MODEL_DIRECTORY)
    words = model.source_vocabulary.words
    explorer = Explorer(model, SENTENCES, f"{words[0]} zebra")
    assert explorer.status.value.endswith("vocabulary: zebra)")
    assert all(html.escape(word) in explorer.known_words.value for word in words)
