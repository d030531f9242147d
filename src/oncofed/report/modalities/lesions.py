"""What a report says of images in which a model looks for lesions."""

from oncofed.models.settings import WITH_A_FINDER
from oncofed.report.modalities.image import ImageWords
from oncofed.runs.results.common import CommonResults


class LesionWords(ImageWords):
    """The words for a model with a lesion finder."""

    @staticmethod
    def suits(results: CommonResults) -> bool:
        return results.settings.get("pooling") in WITH_A_FINDER

    def model(self, *, is_private: bool) -> list[str]:
        network, *views = super().model(is_private=is_private)
        finder = (
            "A lesion finder was solved from the sites' sums, by ridge regression of lying in a "
            "box on the features of the training images' patches. Boxes were not used to score an "
            "image."
        )
        if self.settings["pooling"] == "masses":
            finder = (
                "A finder of masses was fitted by ridge regression to the patches of synthetic "
                "mammograms, in which no patient had a part."
            )
        return [network, finder, *views]

    def pictures_caption(self, mapped: str) -> str:
        boxes = "Green boxes are those that were given."
        if self.settings["pooling"] == "masses":
            boxes = "This finder has seen no real mass, and often marks muscle or dense tissue."
        return (
            "Each whole film, beside the finder's map on the image as the model sees it, which may "
            "be mirrored. The orange ring is the most suspicious place, and yellow ones are "
            f"lesser. {boxes} Every film has a ring, even one without any lesion. Text on a film "
            "is not hidden, and may name the patient."
        )
