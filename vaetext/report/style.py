"""The colors, markers and matplotlib settings that every notebook shares."""

import io
import zlib
from typing import Any

import seaborn as sns
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullFormatter
from PIL import Image

WIDTH = 9  # inches: the width of a notebook's text column
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"  # Okabe-Ito
GREY, BLACK = "#999999", "#222222"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
PROFILE_COLORS = {"paper": RED, "full": BLUE, "quick": GREEN}

# A color, a marker and the KL targets that use them. No two targets of one table share an entry.
KL_TARGET_STYLES = (
    (BLUE, "o", (3, 4)),
    (GREEN, "s", (8, 15)),
    ("#b8860b", "^", (12, 50, 64)),
    ("#cc3311", "D", (16, 100)),
    ("#882299", "v", (2, 32, 200)),
)
OTHER_KL_TARGET_COLORS = ("#ee3377", "#7f4f24", "#332288")
ROW_MARKERS = {
    **{f"C={target}": marker for _, marker, targets in KL_TARGET_STYLES for target in targets},
    **dict.fromkeys(["DAE", "DED"], "x"),
    **dict.fromkeys(["VAE", "VED"], "o"),
    **dict.fromkeys(["WAE-D", "WAE-D λ=3", "WED-D"], "s"),
    **dict.fromkeys(["WAE-S", "WAE-S λ=0.01", "WED-S"], "^"),
    **{"WAE-D λ=10": "D", "WAE-S λ=0": "v", "WAE-S λ=0.1": "P"},
}
ROW_COLORS = {
    **{f"C={target}": color for color, _, targets in KL_TARGET_STYLES for target in targets},
    **dict.fromkeys(["collapse", "corpus", "test set"], GREY),
    **dict.fromkeys(["AE", "DAE", "DED"], BLACK),
    **dict.fromkeys(["VAE", "VED"], RED),
    **dict.fromkeys(["WAE-D", "WAE-D λ=3", "WED-D"], BLUE),
    **dict.fromkeys(["WAE-S", "WAE-S λ=0.01", "WED-S"], GREEN),
    **{"WAE-D λ=10": SKY, "WAE-S λ=0": ORANGE, "WAE-S λ=0.1": PURPLE},
}


def get_color(row: str) -> str:
    """Return the color of the label `row`. A label outside `ROW_COLORS` gets one that depends only on its hash."""
    palette = OTHER_KL_TARGET_COLORS if row.startswith("C=") else PALETTE
    return ROW_COLORS.get(row, palette[zlib.crc32(row.encode()) % len(palette)])


def get_marker(row: str) -> str:
    """Return the marker of the label `row`, which distinguishes a table's rows without color."""
    return ROW_MARKERS.get(row, ".")


def apply_style() -> None:
    """Set matplotlib's defaults. Labels are not parsed as mathtext, since they may contain a user's text."""
    settings = {
        "figure.figsize": (WIDTH, 3.4),
        "figure.constrained_layout.use": True,
        "font.sans-serif": ["DejaVu Sans"],  # bundled with matplotlib, so the same on every machine
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#ebebeb",
        "legend.frameon": False,
        "lines.markersize": 5,
        "pdf.fonttype": 42,  # TrueType: publishers reject the default, Type 3
        "text.parse_math": False,
    }
    sns.set_theme("notebook", "whitegrid", list(PALETTE), font_scale=0.9, rc=settings)


def encode_figure(figure: Figure, file_format: str, **save_options: Any) -> bytes:
    """Return `figure` as a file's content, cropped, with plain numbers on logarithmic axes in place of mathtext."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatter):
                axis.set_major_formatter("{x:g}")
            if isinstance(axis.get_minor_formatter(), LogFormatter):
                axis.set_minor_formatter(NullFormatter())
    file = io.BytesIO()
    # Otherwise savefig leaves the default layout engine on a figure that had none, and the next savefig warns.
    with rc_context({"figure.constrained_layout.use": False, "svg.hashsalt": "vaetext"}):  # the salt fixes SVG ids
        figure.savefig(file, format=file_format, bbox_inches="tight", **save_options)
    return file.getvalue()


def encode_pdf(figure: Figure) -> bytes:
    """Return `figure` as a vector PDF with embedded fonts. It has no date, so equal figures give equal bytes."""
    return encode_figure(figure, "pdf", dpi=300, pad_inches=0.02, metadata={"CreationDate": None})


def encode_png(figure: Figure) -> bytes:
    """Return `figure` as a 256-color PNG, which is about a third the size of an RGB one."""
    rgb_file = io.BytesIO(encode_figure(figure, "png", dpi=110))
    image = Image.open(rgb_file).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
    palette_file = io.BytesIO()
    image.save(palette_file, "png", optimize=True)
    return palette_file.getvalue()
