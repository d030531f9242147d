"""What `oncofed new` writes."""

from importlib.resources import files
from pathlib import Path

import tomli_w

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_text

_COMMANDS = {
    "mammography": "train",
    "histopathology": "train",
    "aggregation": "compare",
    "transfer": "tune",
}


def write_preset(name: str) -> str:
    """Returns what to do next."""
    if name not in (known := [*_COMMANDS, "flower"]):
        raise OncofedError(f'"{name}" is not a preset. Choose from: {", ".join(known)}.')
    path = Path("flower-app" if name == "flower" else f"{name}.toml")
    if path.exists():
        raise OncofedError(f"{path} already exists. Rename or delete it first.")
    if name != "flower":
        write_text(path, _text_of(name))
        command = f"oncofed {_COMMANDS[name]} DATA... --config {path} --out runs/{name}"
        return f"Wrote {path}. Next: {command}"
    places = {"study": path / "study.toml", "out": Path("runs/flower")}
    config = tomli_w.dumps({key: str(place.absolute()) for key, place in places.items()})
    write_text(path / "pyproject.toml", _text_of("flower-app") + config)
    write_text(places["study"], _text_of("flower-study"))
    return f"Wrote {path}/. Its pyproject.toml says how to start the sites and the run."


def _text_of(name: str) -> str:
    return (files("oncofed") / "presets" / f"{name}.toml").read_text("utf-8")
