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


@pytest.fixture(scope="session")
def consortium(tmp_path_factory):
    """Five small sites of unlike mixes of two subtypes, which are not easy to tell apart."""
    root = tmp_path_factory.mktemp("consortium")
    counts = (40, 24), (22, 32), (27, 21), (20, 20), (18, 16)
    return [
        bag_table(root / name, counts[seed], seed, names=NAMES[:2], strength=0.3)
        for seed, name in enumerate("abcde")
    ]
