"""HTML and SVG in which all text is escaped, unless it is `Markup` already."""

from html import escape

from gpuc.cli.terminal import printable


class Markup(str):
    pass


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """An attribute's trailing `_` is dropped, and any other is a `-`."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"' for key, value in attributes.items())
    content = "".join(child if isinstance(child, Markup) else _text(child) for child in children)
    return Markup(f"<{name}{pairs}>{content}</{name}>")


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else escape(printable(str(value)))
