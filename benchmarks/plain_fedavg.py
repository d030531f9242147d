"""Trains by FedAvg with nothing but PyTorch, torchvision and timm. It is the baseline for speed.

    python benchmarks/plain_fedavg.py SITE... [--model NAME] [--rounds N] [--image-size PIXELS]

Each SITE holds a folder for each class. Nothing here is tuned: it reads and resizes each image at
every use, as PyTorch's tutorials do. The weights start at random, since that costs the same.
"""

import argparse
from copy import deepcopy

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import ConcatDataset, DataLoader, random_split
from torchvision import transforms
from torchvision.datasets import ImageFolder

BATCH_SIZE, LEARNING_RATE = 32, 1e-3
SHARES = 0.7, 0.1, 0.2  # for training, validation and test


def read_site(folder, side):
    steps = [transforms.Resize((side, side)), transforms.RandomHorizontalFlip()]
    steps += [
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ]
    return random_split(ImageFolder(folder, transforms.Compose(steps)), SHARES)


def weights_after_an_epoch(shared_model, images):
    model = deepcopy(shared_model).train()
    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    for pixels, labels in DataLoader(images, BATCH_SIZE, shuffle=True):
        torch.nn.functional.cross_entropy(model(pixels), labels).backward()
        adam.step()
        adam.zero_grad()
    return model.state_dict()


def weighted_mean(states, sizes):
    weighted = list(zip(states, sizes, strict=True))
    return {name: sum(s[name] * n for s, n in weighted) / sum(sizes) for name in states[0]}


def accuracy_on(sites, model):
    with torch.no_grad():
        batches = DataLoader(ConcatDataset(sites), BATCH_SIZE)
        is_right = [model.eval()(pixels).argmax(dim=1) == labels for pixels, labels in batches]
    return float(torch.cat(is_right).float().mean())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sites", nargs="+")
    parser.add_argument("--model", default="mobilenetv2_100", help="by timm's name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--image-size", type=int, default=224)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    sites = [read_site(folder, arguments.image_size) for folder in arguments.sites]
    training, validation, test = zip(*sites, strict=True)
    model = timm.create_model(arguments.model, num_classes=2)
    for number in range(1, arguments.rounds + 1):
        states = [weights_after_an_epoch(model, images) for images in training]
        model.load_state_dict(weighted_mean(states, list(map(len, training))))
        print(f"Round {number}: validation accuracy {accuracy_on(validation, model):.3f}")
    print(f"Test accuracy: {accuracy_on(test, model):.3f}")


if __name__ == "__main__":
    main()
