"""What a report says of a lesion finder."""

from oncofed.base.wording import counted
from oncofed.report.scores import measured
from oncofed.runs.results.model import Marks


def finding(marks: Marks) -> str:
    share = measured(marks.share).text(2)
    return (
        f"The first mark lay in a box on {marks.hits:,} of {counted(marks.images, 'test image')} "
        f"with boxes: {share}."
    )
