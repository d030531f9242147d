"""Writes settings.md, metrics.schema.json and the tables of messages.md from the code."""

import json
import re
from pathlib import Path

from oncofed.cli.flags import names_inherited_last
from oncofed.federation.queries import QUERIES
from oncofed.privacy.settings import ProtectionKind
from oncofed.runs.results import json_schema
from oncofed.study.describing import default_of, help_of
from oncofed.study.grids import GRIDS, WorkerSettings
from oncofed.study.reproduction import AnyReproduction
from oncofed.study.schema import SECTIONS, Study

OPENING = """# Settings

<!-- Written by generate.py. -->

Each setting is a flag (`--local-epochs 2`), a Python keyword, and a key in a *study file*
(`local_epochs = 2`). A study file is TOML, and you give it as `--config`. Flags overrule it, and
its paths start from its own folder. `oncofed new` writes one for you to edit.

The defaults below are those of `--recipe robust`. `train` and a real federation use
[the recipe auto](methods.md#the-recipe-auto), which changes a few. [The glossary](glossary.md)
explains the terms.
"""


def settings_page():
    lines = [OPENING]
    sections = [(title, Study, names) for title, names in SECTIONS.items()]
    workers = list(WorkerSettings.model_fields)
    sections.append(("For folds, compare, tune and reproduce", WorkerSettings, workers))
    for command, own in GRIDS.items():
        sections.append(
            (f"Only for {command}", own, [n for n in names_inherited_last(own) if n not in workers])
        )
    own = [n for n in names_inherited_last(AnyReproduction) if n not in workers]
    sections.append(("Only for reproduce", AnyReproduction, sorted(own)))
    for title, schema, names in sections:
        lines += [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{n}` | {default_of(schema, n)} | {help_of(schema, n)} |" for n in names]
        lines.append("")
    return "\n".join(lines)


def studies_with(query):
    """Says in which of the tables of messages.md a query stands."""
    kinds = query.answered_under
    if not (kinds and query.is_summed):
        return "all"
    return "exact" if kinds & ProtectionKind.WITHOUT_NOISE else "private"


def messages_page():
    def table(match):
        rows = ["| Query | When | Parts | What they are |", "|---|---|---|---|"]
        for query in QUERIES:
            notice = query.notice
            if studies_with(query) == match[2]:
                parts = ", ".join(f"`{part}`" for part in notice.parts.split())
                rows.append(f"| `{query.__name__}` | {notice.when} | {parts} | {notice.meaning} |")
        return match[1] + "\n".join(rows) + "\n"

    page = Path(__file__).with_name("messages.md").read_text(encoding="utf-8")
    return re.sub(r"(<!-- The queries of (\w+) studies.*\n\n)(?:\|.*\n)+", table, page)


def generated():
    schema = json.dumps(json_schema(), indent=1, ensure_ascii=False) + "\n"
    return {
        "settings.md": settings_page(),
        "metrics.schema.json": schema,
        "messages.md": messages_page(),
    }


if __name__ == "__main__":
    for name, text in generated().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
