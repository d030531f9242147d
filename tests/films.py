"""Small mammograms with a mass whose place is known."""

import cv2
import numpy as np
from making import TINY, save, texture

WIDTH, HEIGHT, SIDE = 120, 150, 22
OF_FILMS = TINY | {"image_size": "96x128", "crop_breast": True, "rounds": 0, "test_share": 0.3}


def film(seed, side, is_cancer):
    """Pixels, and the mass's x, y, width and height. Only the mass's grain tells the class."""
    random = np.random.default_rng(seed)
    breast = cv2.ellipse(np.zeros((HEIGHT, WIDTH), np.uint8), (0, 80), (85, 58), 0, 0, 360, 1, -1)
    pixels = texture(seed, HEIGHT, blur=3)[:, :WIDTH] // 2 + 40
    x, y = int(random.integers(6, 42)), int(random.integers(45, 95))
    stripes = 200 + 55 * (-1) ** (np.arange(SIDE) // 2)
    pixels[y : y + SIDE, x : x + SIDE] = stripes if is_cancer else 230
    pixels *= breast
    if side == "RIGHT":
        pixels, x = pixels[:, ::-1], WIDTH - x - SIDE
    return np.ascontiguousarray(pixels), (x, y, SIDE, SIDE)


def screening_unit(root, seed=0, patients=20):
    """labels.csv and boxes.csv, for two views of one breast a patient. Names tell the side."""
    labels, boxes = ["path,label,patient"], ["path,x,y,width,height"]
    for patient in range(patients):
        side, is_cancer = ("LEFT", "RIGHT")[patient // 2 % 2], patient % 2
        for number, view in enumerate(("CC", "MLO")):
            pixels, box = film([seed, patient, number], side, is_cancer)
            name = f"images/{seed}-{patient}_{side}_{view}.png"
            save(root / name, pixels)
            labels.append(f"{name},{is_cancer},{seed}-{patient}")
            boxes.append(",".join(map(str, (name, *box))))
    (root / "labels.csv").write_text("\n".join(labels))
    (root / "boxes.csv").write_text("\n".join(boxes))
    return root / "labels.csv", root / "boxes.csv"
