"""A JupyterLab widget that encodes a typed sentence and decodes it again as sliders change its latent vector."""

import math
import textwrap
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure

from vaetext.model import Model, Text
from vaetext.report import style
from vaetext.report.user_text import prepare_text

SLIDER_LIMIT = 4.0  # in standard deviations of the prior
MAX_LISTED_WORDS = 500
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"

# JupyterLab gets three outputs: this style sheet, the widget and a snapshot. A live widget hides the snapshot.
# A reopened notebook has no widget state, so its second output holds only an error message, which is hidden instead.
STYLE_SHEET = """<style class="vaetext-explorer-style">
.jp-OutputArea-child:has(.vaetext-explorer) + .jp-OutputArea-child,
.jp-OutputArea-child:has(.vaetext-explorer-style) + .jp-OutputArea-child:not(:has(.vaetext-explorer)) {display: none}
</style>"""


class Explorer:
    """`sentences` determine which dimensions get a slider. The initial text is `sentence`, or else their first."""

    def __init__(self, model: Model, sentences: Text, sentence: str | None = None) -> None:
        self.model = model
        sources = model.tokenize_sources(sentences)
        dimensions, self.dimension_kind = model.informative_dimensions(sources)
        self.z = model.encode(sources[:1]).mean[0]
        self.decoded_text = ""
        self._is_updating_sliders = False

        layout = {"width": "95%"}
        initial_text = sources[0] if sentence is None else sentence
        self.text_box = widgets.Text(initial_text, description="Sentence", layout=layout)
        self.status = widgets.HTML(description="Read as", layout=layout)
        self.output = widgets.HTML(description="Decoded", layout=layout)
        self.output.add_class("vaetext-decoded")
        self.known_words = widgets.HTML(format_known_words(model.source_vocabulary.words))
        self.sliders = {}
        for dimension in dimensions:
            slider = widgets.FloatSlider(min=-SLIDER_LIMIT, max=SLIDER_LIMIT, step=0.01)
            slider.description = f"Dim {dimension + 1}"
            slider.observe(self.decode_latent, "value")
            self.sliders[dimension] = slider
        slider_panel = widgets.Box(list(self.sliders.values()), layout={"flex_flow": "row wrap"})
        caption = widgets.HTML(self.caption)
        self.widget = widgets.VBox([self.text_box, self.status, self.output, caption, slider_panel, self.known_words])
        self.widget.add_class("vaetext-explorer")
        self.text_box.observe(self.encode_text, "value")
        self.encode_text()

    @property
    def caption(self) -> str:
        if self.sliders:
            return f"Sliders: the {self.dimension_kind}."
        return f"The model has no {self.dimension_kind}, so there is no slider."

    def encode_text(self, _change: Any = None) -> None:
        """Set `z` and the sliders to the posterior mean of the typed sentence, and decode it."""
        text = self.text_box.value
        try:
            sources = self.model.tokenize_sources([text])
        except ValueError as error:  # the text is too long, or has a word that a vocabulary without <unk> lacks
            self.show_error(str(error))
            return
        if not sources[0]:
            self.show_error("The sentence is empty. Type at least one word.")
            return

        status = sources[0]
        vocabulary = self.model.source_vocabulary
        unknown_words = [word for word in text.split() if vocabulary.unknown_id in vocabulary.encode(word).ids]
        if unknown_words:
            status += f" (not in the vocabulary: {', '.join(dict.fromkeys(unknown_words))})"
        self.status.value = escape(status)

        self.z = self.model.encode(sources).mean[0]
        self._is_updating_sliders = True  # decode once, not once per slider
        for dimension, slider in self.sliders.items():
            value = float(self.z[dimension])
            slider.min = min(-SLIDER_LIMIT, math.floor(value))
            slider.max = max(SLIDER_LIMIT, math.ceil(value))
            slider.value = value
            slider.disabled = False
        self._is_updating_sliders = False
        self.decode_latent()

    def show_error(self, message: str) -> None:
        """Show `message` in place of a decoding, and disable the sliders."""
        self.status.value = escape(message)
        self.decoded_text = ""
        self.output.value = ""
        for slider in self.sliders.values():
            slider.disabled = True

    def decode_latent(self, _change: Any = None) -> None:
        """Copy the sliders' values into `z`, and show its greedy decoding."""
        if self._is_updating_sliders:
            return
        for dimension, slider in self.sliders.items():
            self.z[dimension] = slider.value
        (self.decoded_text,) = self.model.decode(self.z)
        self.output.value = f"<b>{escape(self.decoded_text)}</b>"

    def render_snapshot(self) -> bytes:
        """Return the widget's current state as a PNG."""
        lines = [f"Sentence:  {self.text_box.value}", f"Decoded:  {self.decoded_text}", self.caption]
        lines, text_properties = prepare_text(lines)
        title = "\n".join(textwrap.fill(line, 110, max_lines=3) for line in lines)
        figure = Figure((style.WIDTH, 1.5 + 0.2 * len(self.sliders)), layout="constrained")
        axes = figure.subplots()
        for index, slider in enumerate(self.sliders.values()):
            axes.hlines(index, slider.min, slider.max, "#dddddd", linewidth=4)
            axes.plot(slider.value, index, "o", color=style.BLUE, markersize=8)
        axes.set_yticks(range(len(self.sliders)), [slider.description for slider in self.sliders.values()])
        axes.set(ylim=(len(self.sliders), -1), xlabel="value of z", frame_on=False)
        axes.set_title(title, loc="left", fontsize=10, linespacing=1.6, **text_properties)
        axes.grid(False)
        return style.encode_png(figure)

    def _ipython_display_(self) -> None:
        # papermill and nbval allow no input, so they get only the snapshot.
        request = getattr(get_ipython(), "parent_header", {})
        if request.get("content", {}).get("allow_stdin"):
            display({"text/html": STYLE_SHEET, "text/plain": ""}, raw=True)
            view = self.widget._repr_mimebundle_()[WIDGET_MIME_TYPE]
            display({WIDGET_MIME_TYPE: view, "text/plain": ""}, raw=True)
        display({"image/png": self.render_snapshot(), "text/plain": f"<explorer: {self.decoded_text}>"}, raw=True)


def format_known_words(words: list[str]) -> str:
    """Return a collapsed HTML list of the first `MAX_LISTED_WORDS` of `words`, which are ordered by frequency."""
    summary = f"The model knows {len(words):,} words"
    if len(words) > MAX_LISTED_WORDS:
        summary += f"; these are the {MAX_LISTED_WORDS} most frequent"
    return f"<details><summary>{summary}</summary>{escape(' '.join(sorted(words[:MAX_LISTED_WORDS])))}</details>"
