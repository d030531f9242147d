"""Times the search for copies, from an empty cache.

    python benchmarks/copies.py DATA/colon [--times 10]

--times N searches N times as many images. They are made from these: N/4 new pictures for each, as
the mean of two real ones, each saved as four turned and zoomed copies.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from oncofed.base.process import set_up_process
from oncofed.data.images.cache import Cache
from oncofed.data.sources.listing import list_folder
from oncofed.data.survey import survey
from oncofed.study.settings import InspectSettings


def multiplied(folder, work, times):
    """Returns how many distinct pictures there are."""
    real = [cv2.resize(cv2.imread(str(path)), (224, 224)) for path in list_folder(folder).images]
    random, pictures = np.random.default_rng(0), len(real) * times // 4
    (work / "benign").mkdir(parents=True)
    for number in range(pictures):
        one, other = (real[index] for index in random.choice(len(real), 2, replace=False))
        picture = cv2.addWeighted(one, 0.5, other, 0.5, 0)
        for copy in range(4):
            turn = cv2.getRotationMatrix2D(
                (112, 112), random.uniform(0, 360), random.uniform(1, 1.3)
            )
            pixels = cv2.warpAffine(picture, turn, (224, 224), borderMode=cv2.BORDER_REFLECT)
            cv2.imwrite(str(work / f"benign/{number}-{copy}.jpg"), pixels)
    return pictures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    set_up_process()
    with tempfile.TemporaryDirectory() as work:
        os.environ["ONCOFED_CACHE"] = f"{work}/cache"
        folder = arguments.folder.absolute()
        if arguments.times > 1:
            print(multiplied(folder, Path(work, "images"), arguments.times), "pictures were made")
            folder = Path(work, "images")
        wall, processor = time.perf_counter(), time.process_time()
        found = survey([folder], InspectSettings(), Cache(), [], arguments.threads, strict=True)
        print(
            f"{len(found.images)} images in {len({image.group for image in found.images})} groups: "
            f"{time.perf_counter() - wall:.0f} s, {time.process_time() - processor:.0f} CPU seconds"
        )


if __name__ == "__main__":
    main()
