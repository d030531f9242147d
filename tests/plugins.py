"""A researcher's own method, as docs/own-method.md writes it."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs/own-method.md").read_text(encoding="utf-8")
FAIR, PROGRAM = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
# Leaves a file beside itself when it is imported.
TELLING = f"{FAIR}\nopen(__file__ + '.imported', 'w').close()\n"


def install(folder, module, **entry_points):
    """As pip would, into a folder on the path."""
    (record := folder / f"{module}-1.0.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
    lines = [f"{name} = {place}" for name, place in entry_points.items()]
    (record / "entry_points.txt").write_text("\n".join(["[oncofed.methods]", *lines]))
