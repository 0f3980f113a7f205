"""HTML from the templates beside this file. A page with no chart need not import matplotlib."""

import functools
from pathlib import Path

import jinja2

from abdomenct import __version__
from abdomenct.core.errors import legible


def render(template: str, **values: object) -> str:
    return legible(_environment().get_template(template).render(version=__version__, **values))


@functools.cache
def _environment() -> jinja2.Environment:
    """It keeps the compiled templates."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
