"""Writes the presets of `oncofed new`."""

from pathlib import Path

import tomli_w

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_text
from oncofed.study.file import PRESETS, preset_file


def write_preset(name: str) -> str:
    """Writes a preset into the working folder, and returns what to do next."""
    if name not in (known := [*PRESETS, "flower"]):
        raise OncofedError(f'"{name}" is not a preset. Choose from: {", ".join(known)}.')
    path = Path("flower-app" if name == "flower" else f"{name}.toml")
    if path.exists():
        raise OncofedError(f"{path} already exists. Rename or delete it first.")
    if name != "flower":
        write_text(path, _text_of(name))
        command = f"oncofed {PRESETS[name]} DATA... --config {path} --out runs/{name}"
        return f"Wrote {path}. Next: {command}"
    paths = {"study": path / "study.toml", "out": Path("runs/flower")}
    config = tomli_w.dumps({key: str(target.absolute()) for key, target in paths.items()})
    write_text(path / "pyproject.toml", _text_of("flower-app") + config)
    write_text(paths["study"], _text_of("flower-study"))
    return f"Wrote {path}/. Its pyproject.toml says how to start the sites and the run."


def _text_of(name: str) -> str:
    return preset_file(name).read_text("utf-8")
