"""Writes settings.md and metrics.schema.json from the code."""

import json
from pathlib import Path

from oncofed.cli.flags import default_of, help_of, own_first
from oncofed.runs.results import json_schema
from oncofed.study.grids import GRIDS, WorkerSettings
from oncofed.study.schema import SECTIONS, Study

OPENING = """# Settings

<!-- Written by generate.py. -->

Each setting is a key in a study file (`local_epochs = 2`), a flag (`--local-epochs 2`) and a Python
keyword. Flags override the file. A study file is TOML, and its paths are relative to it.
Only `custom_scenarios`, `sweep` and `space` are sections. Defaults are those of `--recipe robust`.
The options of [your own method](own-method.md) are settings too.
"""


def settings_page():
    lines = [OPENING]
    sections = [(title, Study, names) for title, names in SECTIONS.items()]
    workers = list(WorkerSettings.model_fields)
    sections.append(("For folds, compare and tune", WorkerSettings, workers))
    for command, own in GRIDS.items():
        sections.append(
            (f"Only for {command}", own, [n for n in own_first(own) if n not in workers])
        )
    for title, schema, names in sections:
        lines += [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{n}` | {default_of(schema, n)} | {help_of(schema, n)} |" for n in names]
        lines.append("")
    return "\n".join(lines)


def generated():
    schema = json.dumps(json_schema(), indent=1, ensure_ascii=False) + "\n"
    return {"settings.md": settings_page(), "metrics.schema.json": schema}


if __name__ == "__main__":
    for name, text in generated().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
