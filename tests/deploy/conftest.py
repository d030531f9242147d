import pytest
from slides import NAMES, bag_table


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Three sites with enough patients of two subtypes for a private study."""
    root = tmp_path_factory.mktemp("cohort")
    return [
        bag_table(root / name, (70, 70), seed, names=NAMES[:2], strength=4)
        for seed, name in enumerate("abc")
    ]
