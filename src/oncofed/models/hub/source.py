"""Gets a published encoder's files, from its folder or from the Hub. None is ever run."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors, hf_hub_download

from oncofed.base.errors import OncofedError
from oncofed.base.files import digest_of, read_text
from oncofed.base.tensor_file import read_tensors
from oncofed.base.tensors import Tensors
from oncofed.models.hub.names import CONFIG, hub_name, is_folder

PREPROCESSING = "preprocessor_config.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_AGAIN = "Copy or download it again."
_MOST_BYTES = 2**23


def read_config(model: str, name: str = CONFIG) -> dict[str, Any] | None:
    if (path := _file(model, name)) is None:
        return None
    try:
        return dict(json.loads(read_text(path, _MOST_BYTES)))
    except (ValueError, TypeError, RecursionError) as error:
        raise OncofedError(f"{path} is not a model's settings in JSON. {_AGAIN}") from error


def licence_on_card(model: str) -> str | None:
    """Returns the licence on the model's card. A config.json may still hold an earlier one."""
    path = _file(model, "README.md")
    heading = re.match(r"(?s)\s*---(.*?)\n---", read_text(path, _MOST_BYTES) if path else "")
    pattern = r"(?m)^(license(?:_name)?):[\s\"'-]*([\w .-]{1,80})"
    stated = dict(re.findall(pattern, heading[1] if heading else ""))
    return stated.get("license_name", stated.get("license", "")).strip() or None


def read_weights(model: str) -> Tensors:
    path = _weights_file(model)
    if path.suffix == ".safetensors":
        return read_tensors(path, _AGAIN)[0]
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        return Tensors({name: tensor.detach() for name, tensor in stored.items()})
    except Exception as error:  # a damaged archive raises many types
        raise OncofedError(
            f"{path} is damaged, or holds more than weights, and oncofed runs no code of a "
            f"model's. {_AGAIN}"
        ) from error


def digest_of_folder(model: str) -> str:
    """Returns a digest of the encoder's files, which is the same wherever its folder lies."""
    check_encoder_exists(model)
    files = _weights_file(model), _file(model, CONFIG), _file(model, PREPROCESSING)
    return "".join(_digest(path, path.stat().st_ctime_ns)[:8] for path in files if path)


def check_encoder_exists(model: str) -> None:
    if _file(model, CONFIG):
        return
    if is_folder(model):
        cause = f"holds no {CONFIG}" if Path(model).is_dir() else "is not a folder"
        raise OncofedError(
            f'--model "{model}" {cause}. Give the folder that `hf download OWNER/NAME '
            "--local-dir FOLDER` makes. A file of weights goes with --weights."
        )
    raise OncofedError(
        f'--model "{model}" is no folder, and could not be downloaded from the Hugging Face Hub. '
        f"Check its name and the connection. If it is gated: {_how_to_get_access(model)}"
    )


@cache
def _digest(path: Path, _changed: int) -> str:
    return digest_of(path)


def _weights_file(model: str) -> Path:
    for name in _WEIGHTS:
        if path := _file(model, name):
            return path
    cure = _AGAIN if is_folder(model) else "Check the connection, or choose another --model."
    raise OncofedError(f'--model "{model}" gave neither {" nor ".join(_WEIGHTS)}. {cure}')


def _file(model: str, name: str) -> Path | None:
    if is_folder(model):
        return path if (path := Path(model, name)).is_file() else None
    return _downloaded(model, name)


@cache
def _downloaded(model: str, name: str) -> Path | None:
    repository, _, revision = str(hub_name(model)).partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except errors.GatedRepoError as error:
        raise OncofedError(f'--model "{model}" is gated. {_how_to_get_access(model)}') from error
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError):
        return None
    except OSError as error:
        raise OncofedError(
            f'--model "{model}" could not be downloaded ({error}). Check the connection and the '
            "room on the disk."
        ) from error


def _how_to_get_access(model: str) -> str:
    repository = str(hub_name(model)).partition("@")[0]
    return (
        f"Ask for access at https://huggingface.co/{repository}, and once you have it, run "
        "`hf auth login` or set HF_TOKEN. With no internet, give --model a folder with a copy."
    )
