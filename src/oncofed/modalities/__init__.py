"""The kinds of example that a model can read. To add one, write its file and list it here."""

from typing import Any

from oncofed.modalities.bag import Bags
from oncofed.modalities.contract import Modality
from oncofed.modalities.image import Images
from oncofed.modalities.lesions import Lesions
from oncofed.models.bags import BagClassifier
from oncofed.models.classifier import Classifier, ImageClassifier, LesionClassifier

MODALITIES: dict[type[Classifier], type[Modality[Any]]] = {
    ImageClassifier: Images,
    LesionClassifier: Lesions,
    BagClassifier: Bags,
}


def modality_of(model: Classifier) -> Modality[Any]:
    return MODALITIES[type(model)](model)
