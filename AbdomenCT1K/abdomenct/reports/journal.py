"""One figure for a report's page and for a manuscript: as wide as a journal's two columns, in 7-point type."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from abdomenct.core.evaluation.run import SVG_FILE

WIDTH_INCH, TALLEST_INCH = 180 / 25.4, 230 / 25.4
# Text stays text, in fonts that publishers take, and the same scores give the same bytes.
_STYLE = {"font.size": 7, "axes.titlesize": 8, "pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "abdomenct"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"dpi": 220},
}


@dataclass(frozen=True)
class JournalFigure:
    files: dict[str, bytes]  # By their names.

    @classmethod
    def of(cls, draw: Callable[[], Figure], *names: str) -> "JournalFigure":
        """The SVG, which a page shows, and a file of each further name."""
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # Such a name shows only in the SVG.
            figure = draw()
            ConstrainedLayoutEngine().execute(figure)  # Once, or each file would take a layout and two drawings.
            figure.set_layout_engine(None)
            return cls({name: _saved(figure, name.rpartition(".")[2]) for name in (SVG_FILE, *names)})

    @property
    def data_uri(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.files[SVG_FILE]).decode()}"


def _saved(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, **_OPTIONS[kind])
    return content.getvalue()
