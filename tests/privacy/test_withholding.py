from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from making import record

from oncofed.data.columns.covariates import Covariate
from oncofed.data.examples import Examples
from oncofed.privacy.withholding import in_large_subgroups, with_common_covariates

ROWS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 20), st.integers(0, 3)), max_size=60)


def examples_of(rows):
    """The last of four values is a blank."""
    images = [
        replace(record(n, label, group), covariates=(np.nan if value == 3 else value,) * 2)
        for n, (label, group, value) in enumerate(rows)
    ]
    return Examples(images, {}, None, None, 0)


def patients(examples, chosen):
    return len(set(examples.groups[chosen]))


@given(ROWS)
def test_neither_a_subgroup_nor_what_is_left_of_the_total_is_of_few_patients(rows):
    examples, places = examples_of(rows), np.array([row[2] for row in rows], int)
    shown = in_large_subgroups(examples, places, 3)
    for of_class in (examples.labels == 0, examples.labels == 1):
        sizes = [patients(examples, of_class & (places == place)) for place in range(4)]
        parts = [shown & (places == place) for place in range(4)] + [~shown] * (
            patients(examples, of_class) >= 3
        )
        assert not any(0 < patients(examples, of_class & part) < 3 for part in parts)
        assert shown[of_class].all() or any(0 < size < 3 for size in sizes)


@given(ROWS.filter(len))
def test_no_category_in_the_heads_sums_is_of_few_patients(rows):
    columns = Covariate(column="grade", categories=("a", "b", "c")), Covariate(column="age")
    found = with_common_covariates(examples_of(rows), columns, 3)
    grades, ages = found.covariates.T
    kinds = [grades == 0, grades == 1, grades == 2, np.isnan(grades), np.isnan(ages), ages >= 0]
    for of_class in (found.labels == 0, found.labels == 1):
        if patients(found, of_class) >= 3:
            assert not any(0 < patients(found, of_class & kind) < 3 for kind in kinds)
