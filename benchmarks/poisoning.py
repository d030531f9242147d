"""Trains five sites, one of which poisons its updates, under FedAvg and under the median.

python benchmarks/poisoning.py DATA WORK

DATA holds colon/ and colon-tiles.csv. No tile of the reserve is used. See docs/results.md.
"""

import argparse
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from unittest.mock import patch

import holdouts

import oncofed
from oncofed.base.process import set_up_process
from oncofed.base.tensors import Tensors
from oncofed.federation import queries, release

SETTINGS = {"recipe": "robust"}
SETTINGS |= {"sites": 5, "head": "random", "keep": "last", "rounds": 5, "patience": 0}
SETTINGS |= {"image_size": 64, "find_copies": False, "report_images": False, "threads": 1}
SEEDS = range(3)
POISON = -10  # times its honest update
honest_answer = release.answer


def poisoned_answer(site, query):
    reply = honest_answer(site, query)
    if isinstance(query, queries.Train) and site.name == "site-1":
        return reply | Tensors.join(upload=POISON * reply.part("upload"))
    return reply


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    set_up_process()
    rest, _ = holdouts.colon(arguments.data.absolute())
    table = holdouts.write(arguments.work / "colon.csv", rest)
    for method, is_poisoned in product(("fedavg", "median"), (False, True)):
        name, aucs = f"{method}-{'poisoned' if is_poisoned else 'honest'}", []
        with patch.object(release, "answer", poisoned_answer) if is_poisoned else nullcontext():
            for seed in SEEDS:
                out = arguments.work / f"{name}-{seed}"
                found = oncofed.train(table, out=out, method=method, seed=seed, **SETTINGS)
                aucs.append(f"{found['test']['auc']:.3f}")
        print(f"| {name} | {', '.join(aucs)} |", flush=True)


if __name__ == "__main__":
    main()
