"""Filling in a report's template."""

from pathlib import Path

import jinja2

from abdomenct import __version__
from abdomenct.core.errors import legible


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return legible(environment.get_template(template).render(version=__version__, **values))
