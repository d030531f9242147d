"""Writes settings.md from the schema."""

from pathlib import Path

from oncofed.cli.flags import default_of, help_of
from oncofed.study import SECTIONS, Study

OPENING = """# Settings

<!-- Written by make_settings.py. -->

Each setting is a key in a study file (`local_epochs = 2`), a flag (`--local-epochs 2`) and a Python
keyword. Flags override the file. A study file is TOML without sections, and its paths are relative
to it. Defaults are those of `--recipe robust`.
"""


def page():
    lines = [OPENING]
    for title, names in SECTIONS.items():
        lines += [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{n}` | {default_of(Study, n)} | {help_of(Study, n)} |" for n in names]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
