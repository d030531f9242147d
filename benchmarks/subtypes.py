"""Measures subtypes and whole slides. Runs resume, but time only those from an empty WORK.

    python benchmarks/subtypes.py DATA WORK tcga|sites|ovarian|mosaics|reading|vast

DATA holds tcga-lung/, tcga-kidney/, ovarian/, colon/ and colon-tiles.csv. See docs/results.md.
"""

import argparse
import csv
import os
import tempfile
import time
from itertools import product
from pathlib import Path

import cv2
import holdouts
import numpy as np
import tifffile
from joining import signed
from quality import Bench, row_of, with_interval
from sklearn.metrics import roc_auc_score
from speed import watched

import oncofed
from oncofed.base.process import set_up_process
from oncofed.data.settings import SlideSettings
from oncofed.data.slides import reading
from oncofed.data.slides.tissue import tissue_of
from oncofed.runs.embedding import embedder_for, embedding_of

DINO = {"model": "facebook/dinov2-small"}
ACROSS, TISSUE, CANCERS = 10, 60, 3  # tiles of a mosaic
N_TRAINING, N_TEST = 60, 30  # mosaics
SMALL, VAST = (40, 16), (196, 70)  # tiles across a slide, and across its tissue
PARTS = ("tcga", "sites", "ovarian", "mosaics", "reading", "vast")


def write_slide(path, tile_at, across, side):
    """A JPEG pyramid of tiles of 256 µm, as an Aperio scanner would write it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"dtype": np.uint8, "compression": "jpeg", "photometric": "rgb", "metadata": None}
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for shrunk in (1, 4, 16):
            size = side // shrunk
            each = max(1, 256 // size)  # tiles across one of the file's own
            blocks = range(0, across, each)

            def block(top, left, size=size, each=each):
                rows = (
                    [tile_at(top + y, left + x, size) for x in range(each)] for y in range(each)
                )
                return np.vstack([np.hstack(row) for row in rows])

            file.write(
                (block(*place) for place in product(blocks, blocks)),
                shape=(across * size, across * size, 3),
                tile=(each * size, each * size),
                description=f"Aperio Image Library\n|MPP = {256 / side}",
                **options,
            )
    return path


def mosaic(path, pictures, across, side):
    """pictures: a file by row and column. The rest is glass."""
    known = {}

    def tile_at(row, column, size):
        if (key := (pictures.get((row, column)), size)) not in known:
            pixels = (
                cv2.imread(str(key[0]))[..., ::-1] if key[0] else np.full((1, 1, 3), 243, np.uint8)
            )
            known[key] = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
        return known[key]

    return path if path.exists() else write_slide(path, tile_at, across, side)


class Slides(Bench):
    def tcga(self):
        print(
            row_of(
                "Data", "Seed", "AUC", "Within sites", "Balanced accuracy", "Rounds kept", "Seconds"
            )
        )
        for name, seed in product(("tcga-lung", "tcga-kidney"), self.seeds):
            started = time.perf_counter()
            _, found = self.train(
                f"{name} {seed}", self.data / name / "labels.csv", classes="all", folds=5, seed=seed
            )
            scores = (
                with_interval(found, "auc"),
                f"{found['within_site_auc']:.3f}",
                with_interval(found, "balanced_accuracy"),
            )
            kept = " ".join(str(fold["selected_round"]) for fold in found["folds"])
            print(
                row_of(name, seed, *scores, kept, round(time.perf_counter() - started)), flush=True
            )

    def sites(self):
        for seed in self.seeds:
            settings = {"classes": "all", "seed": seed, "rounds": 0}
            data = self.data / "tcga-lung/labels.csv"
            _, found = self.train(f"alone {seed}", data, folds=5, baselines=True, **settings)
            within, pooled = found["baselines"]["within_sites"], found["baselines"]["pooled"]
            values = (f"{within[name]['value']:.3f}" for name in ("alone", "federated"))
            print(
                row_of(
                    seed,
                    "alone, federated",
                    *values,
                    signed(**within["gain"]),
                    "pooled",
                    with_interval(pooled, "auc"),
                )
            )
            _, found = self.train(f"unseen {seed}", data, folds="sites:5", **settings)
            print(
                row_of(
                    seed,
                    "sites held out",
                    with_interval(found, "auc"),
                    f"{found['within_site_auc']:.3f}",
                ),
                flush=True,
            )

    def ovarian(self):
        settings = {"classes": "all", "folds": 5, "sites": 4, "label_skew": 2, "rounds": 0, **DINO}
        for seed in self.seeds:
            _, found = self.train(
                f"ovarian {seed}", self.data / "ovarian", seed=seed, report_images=False, **settings
            )
            print(
                row_of(seed, *(with_interval(found, s) for s in ("balanced_accuracy", "auc"))),
                flush=True,
            )

    def mosaics(self):
        """Trains on 60 slides of colon's other tiles, and explains 30 of its holdout's."""
        rest, held = holdouts.colon(self.data)
        training, _ = self.of_mosaics("training", rest, N_TRAINING)
        test, cancers = self.of_mosaics("test", held, N_TEST)
        print(
            row_of(
                "Rounds",
                "Kept",
                "Slide AUC",
                "Tile AUC of the heat",
                "Cancer among the 3 hottest",
                "Heat on cancer",
            )
        )
        for rounds in (0, 10):
            run, found = self.train(
                f"mosaics {rounds}",
                training,
                sites=3,
                rounds=rounds,
                validation_share=0.2,
                test_share=0.1,
            )
            rows, each = (
                oncofed.load_model(run, threads=self.threads).predict(test, run / "maps"),
                [],
            )
            for row in filter(lambda row: cancers[row.path], rows):
                with row.explanation.with_suffix(".csv").open() as file:
                    tiles = list(csv.DictReader(file))
                heat = np.array([float(tile["heat"]) for tile in tiles])
                truth = np.array(
                    [(float(t["y"]) / 256, float(t["x"]) / 256) in cancers[row.path] for t in tiles]
                )
                hottest = truth[np.argsort(-heat)[:CANCERS]].mean()
                each.append([roc_auc_score(truth, heat), hottest, heat[truth].sum() / heat.sum()])
            auc = roc_auc_score(
                [bool(cancers[row.path]) for row in rows], [row.probability for row in rows]
            )
            print(
                row_of(
                    rounds, found["selected_round"], *(f"{v:.3f}" for v in (auc, *np.mean(each, 0)))
                ),
                flush=True,
            )

    def of_mosaics(self, name, rows, slides):
        """A table of slides, every other one with cancer; and each one's cancer tiles."""
        random, cancers = np.random.default_rng(slides), {}
        normal, cancer = (
            [row[0] for row in rows if kind in str(row[0])] for kind in ("colon_n", "colon_aca")
        )
        for number in range(slides):
            places = [divmod(int(at), ACROSS) for at in random.permutation(ACROSS**2)[:TISSUE]]
            count = CANCERS * (number % 2)
            files = [*random.choice(cancer, count), *random.choice(normal, TISSUE - count)]
            path = mosaic(
                self.work / name / f"{number}.svs",
                dict(zip(places, files, strict=True)),
                ACROSS,
                256,
            )
            cancers[path] = set(places[:count])
        return self.table(
            name, [(path, int(bool(own)), path.stem) for path, own in cancers.items()]
        ), cancers

    def colon_slide(self, name, across, tissue):
        """At 0.5 µm a pixel, with a square of tissue so many tiles across."""
        files = sorted((self.data / "colon/colon_n").iterdir())[:100]
        pictures = {
            place: files[number % 100]
            for number, place in enumerate(product(range(tissue), repeat=2))
        }
        return mosaic(self.work / f"{name}.svs", pictures, across, 512)

    def reading(self):
        """On one thread: opening, masking and reading every tile, against the encoder alone."""
        path = self.colon_slide("small", *SMALL)
        for settings in (DINO, {"model": "resnet50", "image_size": 224}, {}):
            study = oncofed.Study(threads=1, **settings)
            started = time.perf_counter()
            with reading.opened(path, SlideSettings()) as slide:
                tiles = [
                    slide.tile(*at, *study.width_and_height)
                    for at in tissue_of(slide).places.tolist()
                ]
            read = time.perf_counter() - started
            with embedder_for(embedding_of(study), study) as embedder:
                started = time.perf_counter()
                list(embedder.of_tiles(np.asarray, tiles, int))
            encoded = time.perf_counter() - started
            each = (f"{1e3 * seconds / len(tiles):.1f} ms" for seconds in (read, encoded))
            print(row_of(study.model, *each, f"{read / encoded:.2f}"), flush=True)

    def vast(self):
        path = self.colon_slide("vast", *VAST)
        with tempfile.TemporaryDirectory() as folder:
            os.environ["ONCOFED_CACHE"] = folder
            seen = watched("oncofed", "embed", path, model="resnet18", out=folder)
        print(
            row_of(
                f"{(512 * VAST[0]) ** 2 / 1e9:.1f} gigapixels, {VAST[1] ** 2:,} tiles",
                f"{seen['seconds']:.0f} s",
                f"{seen['memory'] / 1e6:.0f} MB",
            )
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=PARTS)
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[1, 2, 3], help="0 chose the design"
    )
    arguments = parser.parse_args()
    set_up_process()
    getattr(
        Slides(arguments.data, arguments.work, arguments.threads, arguments.seeds), arguments.what
    )()


if __name__ == "__main__":
    main()
