"""A MkDocs hook that puts CHANGELOG.md, which lies outside docs/, on the site."""

from pathlib import Path

from mkdocs.structure.files import File

CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"


def on_files(files, config):
    text = CHANGELOG.read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=text))
    return files


def on_page_markdown(markdown, **context):
    return markdown.replace("](../CHANGELOG.md", "](changelog.md")
