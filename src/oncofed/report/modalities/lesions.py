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
        return (
            "Each whole film, beside the finder's map on the image as the model sees it. The "
            "orange ring is the most suspicious place, yellow ones are lesser, and green boxes are "
            "those that were given. Every film has a ring, even one without any lesion. A film's "
            "own labels are not hidden, and may name the patient."
        )
