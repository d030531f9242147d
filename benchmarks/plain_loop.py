"""Trains a finished run's sites again by FedAvg, in a plain PyTorch loop, as a second opinion.

    python benchmarks/plain_loop.py RUN [--rounds N] [--local-epochs N]
    python benchmarks/plain_loop.py TUNED --trial-on 2 --lr X --batch-size N --local-epochs N

It takes the run's split, prepared pixels and settings, and nothing else of oncofed's: the model,
its new last layer, the augmentation, the optimiser and the scores come straight from timm,
torchvision, PyTorch and scikit-learn. It is for runs of the paper recipe. See docs/studies.md.
"""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn import metrics
from torchvision.transforms import v2

from oncofed.base.process import set_up_process
from oncofed.experiments.tune.trials import alone
from oncofed.runs.partition import partition, survey_for
from oncofed.study.given import given_settings
from oncofed.study.grids import Tuning


def tensors_of(examples):
    pixels = torch.from_numpy(examples.pixels(range(len(examples))))
    return pixels.permute(0, 3, 1, 2), torch.from_numpy(examples.labels)


def new_model(study):
    name = {"mobilenet_v2": "mobilenetv2_100"}.get(study.model, study.model)
    tag = {"imagenet": "", "torchvision": ".tv_in1k"}[study.weights]
    model = timm.create_model(name + tag, pretrained=True, num_classes=2)
    model.get_classifier().reset_parameters()
    config = model.pretrained_cfg
    mean, deviation = ([0], [1]) if study.scaling == "unit" else (config["mean"], config["std"])
    scale = v2.ToDtype(torch.float32, scale=True)
    return torch.nn.Sequential(scale, v2.Normalize(mean, deviation), model)


def augmentation(study):
    changes = [v2.Identity()]
    if study.rotation or study.zoom:
        changes.append(v2.RandomAffine(study.rotation, scale=(1 - study.zoom, 1 + study.zoom)))
    if study.flips in ("both", "horizontal"):
        changes.append(v2.RandomHorizontalFlip())
    if study.flips in ("both", "vertical"):
        changes.append(v2.RandomVerticalFlip())
    if study.contrast:
        changes.append(v2.ColorJitter(contrast=study.contrast))
    return v2.Compose(changes)


def trained(model, examples, study, random):
    model, change = copy.deepcopy(model).train(), augmentation(study)
    kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[study.optimizer]
    optimizer, labels = kind(model.parameters(), study.lr), torch.from_numpy(examples.labels)
    for _ in range(study.local_epochs):
        for batch in torch.randperm(len(examples)).split(study.batch_size):
            if len(batch) > 1:  # for BatchNorm
                pixels = torch.from_numpy(examples.pixels(batch.tolist(), random))
                images = torch.stack([change(image) for image in pixels.permute(0, 3, 1, 2)])
                optimizer.zero_grad()
                logits = model(images.contiguous(memory_format=torch.channels_last))
                torch.nn.functional.cross_entropy(logits, labels[batch]).backward()
                optimizer.step()
    return model.state_dict()


def scores(model, images, labels):
    with torch.no_grad():
        logits = torch.cat([model.eval()(batch) for batch in images.split(32)])
    called = logits.argmax(1)
    return (
        f"loss {torch.nn.functional.cross_entropy(logits, labels):.2g}, "
        f"accuracy {metrics.accuracy_score(labels, called):.3f}, "
        f"weighted F1 {metrics.f1_score(labels, called, average='weighted'):.3f}, "
        f"AUC {metrics.roc_auc_score(labels, logits[:, 1] - logits[:, 0]):.3f}, "
        f"{called[labels == 1].sum()} of {labels.sum()} cancers found"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("--trial-on", type=int, help="train as a search does, on this DATA alone")
    parser.add_argument("--lr", type=float)
    for name in ("--rounds", "--local-epochs", "--batch-size", "--threads"):
        parser.add_argument(name, type=int)
    flags = vars(parser.parse_args())
    source = flags.pop("trial_on")
    given = given_settings(flags.pop("run") / "study.toml", flags).without(Tuning.model_fields)
    if source:
        given = given.without(["sites", "label_skew", "size_skew"]).overridden({"rounds": 1})
    study = given.study()
    set_up_process()
    torch.set_num_threads(study.reading_threads)
    torch.manual_seed(study.seed)
    dealt, random = partition(study, survey_for(study)), np.random.default_rng(study.seed)
    if source:
        dealt = replace(alone(dealt, source - 1), leaky=[])
    sites = [own for site in dealt.sites if len(own := dealt.examples([site], "train"))]
    shares = np.array(list(map(len, sites))) / sum(map(len, sites))
    scored = {name: dealt.examples(list(dealt.sites), name) for name in ("validation", "test")}
    scored["inflated"] = dealt.served(dealt.leaky, is_held_out=True)
    model = new_model(study).to(memory_format=torch.channels_last)
    for round in range(1, study.rounds + 1):
        states = [trained(model, examples, study, random) for examples in sites]
        model.load_state_dict(
            {k: sum(s[k] * w for s, w in zip(states, shares, strict=True)) for k in states[0]}
        )
        for name, examples in scored.items():
            if len(examples) and (name == "validation" or round == study.rounds):
                print(f"Round {round}, {name}: {scores(model, *tensors_of(examples))}", flush=True)


if __name__ == "__main__":
    main()
