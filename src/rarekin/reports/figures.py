"""The look that all figures share, and their way into a page."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

P = ParamSpec("P")

# The same colours as in page.css. Orange against blue stays apart for colour-blind readers.
INK, MUTED, LINE = "#1c2530", "#5d6b7a", "#dde3ea"
RARE, COMMON = "#d1541d", "#2b6cb0"
PALETTE = [COMMON, RARE, "#2f855a", "#805ad5", "#b7791f", "#0e8a9a", "#b83280", "#718096"]

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": LINE,
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "grid.color": LINE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "svg.fonttype": "none",  # Text stays text, and the browser finds a font for any script.
    "svg.hashsalt": "rarekin",  # The same figure gives the same bytes.
    "text.color": INK,
    "text.parse_math": False,  # A `$` in a user's label is a dollar sign.
    "text.usetex": False,
    "xtick.color": LINE,
    "xtick.labelcolor": MUTED,
    "ytick.color": LINE,
    "ytick.labelcolor": MUTED,
}


def inline_svg(draw: Callable[P, Figure]) -> Callable[P, Markup]:
    """Run a function that builds a `Figure` in the shared style, and give the `<svg>` element instead."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> Markup:
        svg = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Glyph .* missing from")
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*args, **kwargs).savefig(svg, format="svg", transparent=True, metadata=no_metadata)
        return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])

    return drawn


def shortened(text: str, most: int = 24) -> str:
    """A user's text, cut to fit beside an axis."""
    return text if len(text) <= most else text[: most - 1] + "…"
