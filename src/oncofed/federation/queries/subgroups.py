"""What all queries of one column's subgroups share, whichever scores they ask for."""

from dataclasses import dataclass

from oncofed.data.columns.subgroups import listed_subgroups
from oncofed.federation.queries.contract import ApprovedStudy, Query


@dataclass(frozen=True)
class OfSubgroups(Query):
    """Asks another query in each subgroup of a column that the study lists."""

    subgroups: str  # the column with its values or edges, as in age:50,65

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.subgroup)

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return super().is_in_scope(study) and self.subgroups in study.subgroup

    @property
    def part_names(self) -> list[str]:
        return listed_subgroups(self.subgroups)[1]
