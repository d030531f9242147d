"""Makes a blueprint from a published encoder's files, and loads its weights.

It has been tried with the real weights of facebook/dinov2-small, google/vit-base-patch16-224,
microsoft/resnet-50, timm/vit_small_patch14_dinov2.lvd142m and timm/resnet18.a1_in1k.
"""

import inspect
from functools import cache
from typing import Any, get_args

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.tensors import Tensors
from oncofed.base.wording import listed, some_of
from oncofed.models.hub import source, transformers_format
from oncofed.models.hub.blueprint import Argument, Blueprint
from oncofed.models.hub.known import known_encoder
from oncofed.models.hub.names import CONFIG, DEFAULT_ENCODER

# Arguments of timm's that we set ourselves, or that leave the features as they are.
_IGNORED = {"img_size", "dynamic_img_size", "dynamic_img_pad", "strict_img_size", "num_classes"}
_IGNORED |= {"in_chans", "drop_rate", "drop_path_rate"}
_HEADS = ("fc.", "classifier.", "head.", "head_dist.")
# What its config says. A coordinator so needs no network until it knows that sites hold images.
_OF_THE_DEFAULT = Blueprint(
    architecture="vit_base_patch16_224",
    arguments={
        "patch_size": 14,
        "embed_dim": 384,
        "depth": 12,
        "num_heads": 6,
        "qkv_bias": True,
        "init_values": 1.0,
        "mlp_ratio": 1536.5 / 384,
    },
    norm_eps=1e-6,
    mean=IMAGENET_DEFAULT_MEAN,
    std=IMAGENET_DEFAULT_STD,
    licence="apache-2.0",
)


def blueprint_of(model: str) -> Blueprint:
    return _OF_THE_DEFAULT if model == DEFAULT_ENCODER else read_blueprint(model)


def read_blueprint(model: str) -> Blueprint:
    source.check_encoder_exists(model)
    config, encoder = source.read_config(model) or {}, known_encoder(model)
    known = encoder.layers if encoder else {}
    try:
        if config.get("auto_map"):
            raise ValueError("it needs code of its own, which oncofed never runs")
        if "architecture" in config:
            fields = _of_timm(config)
        else:
            fields = _of_transformers(model, config, is_normalised="mean" in known)
        fields |= known | {"arguments": fields["arguments"] | known.get("arguments", {})}
        return Blueprint(**fields | {"licence": source.licence_on_card(model) or fields["licence"]})
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = str(error) if type(error) is ValueError else f"its {CONFIG} is not complete"
        raise OncofedError(
            f'--model "{model}" cannot be used: {cause}. Choose another, or a copy in timm\'s '
            "format, as under timm/ on the Hub."
        ) from error


def load_published(backbone: Any, model: str) -> None:
    """Loads every tensor, or refuses."""
    stored, expected = source.read_weights(model), Tensors(backbone.state_dict())
    try:
        if "architecture" not in (source.read_config(model) or {}):
            stored = transformers_format.rename_for_timm(stored, backbone)
        # timm's own step, which fits tables of positions to the size of image.
        elif fitted := getattr(inspect.getmodule(type(backbone)), "checkpoint_filter_fn", None):
            stored = Tensors(fitted(dict(stored), backbone))
    except (KeyError, RuntimeError, AssertionError, AttributeError) as error:
        raise _unfit(model, ["their positions or their attention"]) from error
    unfit = [
        n for n, t in expected.items() if t.ndim and (n not in stored or stored[n].shape != t.shape)
    ]
    unfit += [name for name in stored if name not in expected and not name.startswith(_HEADS)]
    if unfit:
        raise _unfit(model, unfit)
    if not stored.is_finite():
        raise OncofedError(f'--model "{model}" holds weights that are not finite. Use another.')
    backbone.load_state_dict(
        {name: stored[name] for name in expected if name in stored}, strict=False
    )


def _unfit(model: str, names: list[str]) -> OncofedError:
    return OncofedError(
        f'The weights of --model "{model}" do not fit its {CONFIG}: they differ in '
        f"{some_of(names, 3)}. Give its folder the model's own name, such as UNI2-h, or add the "
        f'arguments on its card to "model_args" in {CONFIG}, with a layer by its name, as in '
        '"mlp_layer": "SwiGLUPacked".'
    )


def _of_timm(config: dict[str, Any]) -> dict[str, Any]:
    if not timm.is_model(architecture := config["architecture"]):
        raise ValueError(f"this timm has no {architecture!a:.80}")
    stated = {"global_pool": config.get("global_pool")} | (config.get("model_args") or {})
    arguments = {k: v for k, v in stated.items() if k not in _IGNORED and v not in (None, "")}
    swiglu = str(arguments.get("mlp_layer")).endswith("SwiGLUPacked")
    if swiglu:
        del arguments["mlp_layer"]
        if not str(arguments.pop("act_layer", "silu")).lower().endswith("silu"):
            raise ValueError("oncofed builds SwiGLUPacked only with SiLU")
    if unknown := sorted(arguments.keys() - set(get_args(Argument))):
        raise ValueError(f"oncofed does not pass on its {some_of(unknown, 3)}")
    trained = config.get("pretrained_cfg", config)
    return {
        "architecture": architecture,
        "arguments": arguments,
        "swiglu": swiglu,
        "mean": trained["mean"],
        "std": trained["std"],
        "licence": trained.get("license"),
    }


def _of_transformers(model: str, config: dict[str, Any], *, is_normalised: bool) -> dict[str, Any]:
    if (kind := config["model_type"]) not in transformers_format.TYPES:
        read = listed(transformers_format.TYPES)
        raise ValueError(f"it is a {kind!a:.80}, and of transformers' models oncofed reads {read}")
    usual = ((0.5,) * 3,) * 2 if kind == "vit" else (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    if (steps := source.read_config(model, source.PREPROCESSING)) is None and not is_normalised:
        _warn_once(
            f"{model} has no {source.PREPROCESSING}, so pixels are scaled as usual for {kind}."
        )
    steps = steps or {}
    if steps.get("do_normalize") is False:
        steps = {"image_mean": 0, "image_std": 1}
    mean, std = (
        values if isinstance(values, list | tuple) else [values] * 3
        for values in (steps.get("image_mean", usual[0]), steps.get("image_std", usual[1]))
    )
    return transformers_format.layers_of(config) | {"mean": mean, "std": std, "licence": None}


@cache
def _warn_once(warning: str) -> None:
    log.warning(warning)
