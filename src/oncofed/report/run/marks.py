"""What a report says of a lesion finder."""

from oncofed.base.wording import counted
from oncofed.report.run.tables import measured
from oncofed.runs.results.model import Marks

PICTURES = (
    "Each whole film, beside the finder's map on the image as the model sees it. The orange ring "
    "is the most suspicious place, yellow ones are lesser, and green boxes are those that were "
    "given. Every film has a ring, even one without any lesion. A film's own labels are not "
    "hidden, and may name the patient."
)
METHOD = (
    "A lesion finder was solved from the sites' sums, by ridge regression of lying in a box on the "
    "features of the training images' patches. Boxes were not used to score an image."
)


def finding(marks: Marks) -> str:
    share = measured(marks.share).text(2)
    return (
        f"The first mark lay in a box on {marks.hits:,} of {counted(marks.images, 'test image')} "
        f"with boxes: {share}."
    )
