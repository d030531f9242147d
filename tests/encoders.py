"""Small published encoders with random weights, in folders as their own libraries save them."""

import json

import timm
import torch
from safetensors.torch import save_file

SMALL = {"patch_size": 8, "embed_dim": 32, "depth": 4, "num_heads": 2}
MEAN, STD = [0.7, 0.5, 0.6], [0.2, 0.3, 0.1]


def shaken(model, seed=0):
    """Every tensor is given values of its own, so that none can stand in for another."""
    random = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=random)
            tensor += 0.05 * (noise.abs() if "running_var" in name else noise)
    return model.eval()


def timm_folder(folder, seed=0, architecture="vit_tiny_patch16_224", unstated=(), **arguments):
    """unstated: arguments that its config.json leaves out."""
    arguments = arguments or SMALL | {"img_size": 48}
    torch.manual_seed(seed)
    model = shaken(timm.create_model(architecture, **arguments, **dict(unstated)), seed)
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    trained = {"mean": MEAN, "std": STD, "license": "cc-by-nc-4.0"}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": trained}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def normalised(pixels):
    return ((pixels / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
