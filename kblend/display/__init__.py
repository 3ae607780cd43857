"""Rendering of analysis results as terminal text, HTML and plots. Nothing is computed here."""

import io
import re
from collections.abc import Iterable

from kblend.display.elements import Element


def render_text(elements: Iterable[Element]) -> str:
    from kblend.display.terminal import print_elements

    stream = io.StringIO()
    print_elements(elements, stream)
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def render_template(template_name: str, **variables: object) -> str:
    """Render one of this package's Jinja templates. Its `text` filter escapes control characters."""
    from jinja2 import Environment, PackageLoader
    from markupsafe import Markup

    from kblend.utils.console import escape_control_characters

    def protect_names(text: str) -> Markup:
        # A browser would break a line inside a name, after a hyphen or a slash.
        parts = re.split(r"(?<!\S)([^\s/-]*[/-]\S*)", escape_control_characters(text))
        template = Markup('<span style="display:inline-block">{}</span>')
        return Markup().join(template.format(part) if index % 2 else part for index, part in enumerate(parts))

    environment = Environment(
        loader=PackageLoader("kblend.display", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = escape_control_characters
    environment.filters["unbroken"] = protect_names
    return environment.get_template(template_name).render(**variables)


class Renderable:
    """A mixin that provides the text and notebook representations of a result from its `_build_elements`."""

    def _build_elements(self) -> list[Element]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return render_text(self._build_elements())

    def _repr_html_(self) -> str:
        return render_template("elements.html", elements=self._build_elements())
