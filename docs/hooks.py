"""Gives MkDocs the pages that lie above docs/, and mends the links to and from them."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
ABOVE = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "LICENSE": "LICENSE.txt"}
ABOVE["CHANGELOG.md"] = "changelog.md"


def on_files(files, config):
    for name, place in ABOVE.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown, **_):
    for name, place in ABOVE.items():
        markdown = markdown.replace(f"](../{name}", f"]({place}").replace(f"]({name}", f"]({place}")
    return markdown.replace("](docs/", "](")
