"""Box-and-arrow diagrams. Lengths are in inches, and text may contain $mathtext$."""

from itertools import pairwise
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from vaetext.report.style import BLACK, BLUE, GREEN, GREY, ORANGE, RED, WIDTH

ENCODER, LATENT, DECODER, LOSS = BLUE, ORANGE, GREEN, RED
ARROWHEAD_LENGTH = 0.07
Point = tuple[float, float]


class Box(NamedTuple):
    """The midpoint of each side of a box."""

    left: Point
    right: Point
    top: Point
    bottom: Point


class Diagram:
    """An empty full-width `figure`, with the origin at the bottom left."""

    def __init__(self, height: float) -> None:
        self.figure = plt.figure(figsize=(WIDTH, height), layout="none")
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, height))
        self.axes.set_axis_off()

    def add_text(self, x: float, y: float, text: str, color: str = BLACK, size: float = 9.5, **options: Any) -> None:
        defaults: dict[str, Any] = {"ha": "center", "va": "center", "linespacing": 1.45, "parse_math": True}
        self.axes.text(x, y, text, color=color, fontsize=size, **defaults | options)

    def add_box(self, x: float, y: float, text: str, color: str = GREY, width: float = 1.2, height: float = 0.7) -> Box:
        """Draw a tinted box centered on (x, y)."""
        left, bottom = x - width / 2, y - height / 2
        tint = 0.86 + 0.14 * np.array(to_rgb(color))
        shape = "round,pad=0,rounding_size=0.07"
        self.axes.add_patch(FancyBboxPatch((left, bottom), width, height, shape, fc=tint, ec=color, lw=1.3, zorder=2))
        self.add_text(x, y, text, size=10.5)
        return Box((left, y), (left + width, y), (x, bottom + height), (x, bottom))

    def add_arrow(self, *points: Point, color: str = BLACK, dashed: bool = False) -> None:
        """Draw a polyline through `points`. The arrowhead at its end is a separate patch, so it is never dashed."""
        (x0, y0), (x1, y1) = points[-2:]
        fraction = ARROWHEAD_LENGTH / np.hypot(x1 - x0, y1 - y0)
        head_start = (x1 + fraction * (x0 - x1), y1 + fraction * (y0 - y1))
        xs, ys = zip(*points[:-1], head_start, strict=True)
        self.axes.plot(xs, ys, "--" if dashed else "-", color=color, lw=1.1, zorder=1)
        options: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 11, "shrinkA": 0, "shrinkB": 0, "zorder": 3}
        self.axes.add_patch(FancyArrowPatch(head_start, points[-1], color=color, lw=1.1, **options))

    def connect_boxes(self, *boxes: Box) -> None:
        """Draw an arrow from each box to the next, from left to right."""
        for first, second in pairwise(boxes):
            self.add_arrow(first.right, second.left)


def draw_penalties(dialogue: bool = False) -> Figure:
    """Draw the Wasserstein paper's network, and the tensor on which each penalty acts."""
    source_label, target_label = ("prompt", "reply") if dialogue else ("sentence", "same sentence")
    vae, wae = ("VED", "WED") if dialogue else ("VAE", "WAE")
    diagram = Diagram(3.3)
    y = 1.65
    source = diagram.add_box(0.55, y, source_label, width=1)
    encoder = diagram.add_box(1.95, y, "encoder", ENCODER, 1)
    posterior = diagram.add_box(3.45, y, "posterior\n$\\mathcal{N}(\\mu, \\sigma^2)$", LATENT)
    latent = diagram.add_box(5.1, y, "latent vector\n$z$", LATENT)
    decoder = diagram.add_box(6.65, y, "decoder", DECODER, 1)
    target = diagram.add_box(8.25, y, target_label, width=1.35)
    diagram.connect_boxes(source, encoder, posterior, latent, decoder, target)

    kl_label = vae + ": KL to $\\mathcal{N}(0, I)$\neach sentence on its own"
    auxiliary_label = wae + "-S: KL to $\\mathcal{N}(\\mu, I)$\neach sentence's variance alone"
    mmd_label = f"{wae}-D and {wae}-S" + ": MMD to $\\mathcal{N}(0, I)$\nthe batch's latent vectors together"
    kl = diagram.add_box(2.3, 2.85, kl_label, LOSS, 2.9)
    auxiliary = diagram.add_box(3.45, 0.45, auxiliary_label, LOSS, 2.9)
    mmd = diagram.add_box(6.4, 2.85, mmd_label, LOSS, 3.3)
    for start, end in ((posterior.top, kl.bottom), (posterior.bottom, auxiliary.top), (latent.top, mmd.bottom)):
        diagram.add_arrow(start, (start[0], end[1]), color=LOSS, dashed=True)
    diagram.add_text(7.1, 0.45, "A deterministic encoder has $\\sigma = 0$, so $z = \\mu$.")
    return diagram.figure
