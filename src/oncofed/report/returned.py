"""What the Python API's functions return."""

from typing import Any, Protocol, Self

from oncofed.base.tabular import Columns, Tabular


class HasRows(Protocol):
    def stored(self) -> dict[str, Any]: ...

    def table_rows(self) -> list[dict[str, Any]]: ...


class Returned(Tabular, dict[str, Any]):
    """A dictionary of results, as metrics.json holds them, whose scores also make a table."""

    _record: HasRows

    @classmethod
    def of(cls, record: HasRows) -> Self:
        returned = cls(record.stored())
        returned._record = record
        return returned

    def _columns(self) -> Columns:
        rows = self._record.table_rows()
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    def _findings(self) -> tuple[list[str], list[str]]:
        from oncofed.report.overview import headline_of
        from oncofed.report.sharing import shareable
        from oncofed.runs.results import Results

        if not isinstance(self._record, Results):  # a plan, or two runs compared
            return self.get("notes", []), []
        headline = headline_of(shareable(self._record))
        sentences = ["These images are synthetic."] * self._record.data.synthetic
        sentences += filter(None, map(headline.get, ("answer", "verdict")))
        return sentences, headline.get("alarms", [])
