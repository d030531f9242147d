"""Writes settings.md from the schema."""

from pathlib import Path

from oncofed.cli.flags import default_of, help_of, own_first
from oncofed.grid_settings import GRIDS
from oncofed.study import SECTIONS, Study

OPENING = """# Settings

<!-- Written by make_settings.py. -->

Each setting is a key in a study file (`local_epochs = 2`), a flag (`--local-epochs 2`) and a Python
keyword. Flags override the file. A study file is TOML, and its paths are relative to it.
Only `custom_scenarios`, `sweep` and `space` are sections. Defaults are those of `--recipe robust`.
"""


def page():
    lines = [OPENING]
    sections = [(title, Study, names) for title, names in SECTIONS.items()]
    sections += [(f"Only for {command}", own, own_first(own)) for command, own in GRIDS.items()]
    for title, schema, names in sections:
        lines += [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{n}` | {default_of(schema, n)} | {help_of(schema, n)} |" for n in names]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
