"""Building HTML in which a user's text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

# `folder.belongs_to_evaluation` knows a report by how its page starts.
_POLICY = "default-src 'none'; img-src data:; media-src 'self' file:; style-src 'unsafe-inline'"


class Html(str):
    """Markup. Any other value is text, and is escaped when it is put in a tag."""


def tag(name: str, *children: object, css: str = "", **attributes: str) -> Html:
    if css:
        attributes["class"] = css
    listed = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<{name}{listed}>{inner}</{name}>")


def page(title: str, parts: Iterable[str]) -> str:
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{tag('title', title)}<style>{style}</style></head>\n"
        f"{tag('body', tag('h1', title), *parts)}</html>\n"
    )


def muted(*children: object) -> Html:
    return tag("p", *children, css="muted")


def section(title: str, *children: object) -> Html:
    return tag("section", tag("h2", title), *children)


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], css: str = "") -> Html:
    head = tag("tr", *(tag("th", name) for name in heading))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", head, *body, css=css)
