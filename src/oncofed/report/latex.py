"""Writes tables as LaTeX: each by itself, and all of a report's as one document that compiles."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from oncofed.report.table import Estimate, Table, shown

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--", "×": r"$\times$", "·": r"$\cdot$", '"': "''"}
)
_MOST_ROWS = 22  # on a page, where each takes two lines
_WRAP_BEYOND = 30  # characters, beyond which a column of text wraps
_PREAMBLE = r"""% Compiles with pdflatex.
% For names outside the Latin script, use lualatex and a font that has them.
\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\pagestyle{empty}
\extrafloats{500}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}"""


def tabular(table: Table) -> str:
    """Returns the table with booktabs' rules. In a crowded row, intervals go under their values."""
    is_stacked = table.is_stacked

    def cell_of(cell: Any) -> str:
        if isinstance(cell, Estimate) and is_stacked and cell.range():
            below = cell.text().removeprefix(cell.number()).strip()
            return _stacked([_escaped(cell.number()), rf"\footnotesize {_escaped(below)}"], "t")
        return _escaped(shown(cell))

    def heading_of(title: str, align: str) -> str:
        words = title.split()
        if align != "r" or len(title) < 14 or len(words) < 2:
            return _escaped(title)
        half = (len(words) + 1) // 2
        return _stacked([_escaped(" ".join(part)) for part in (words[:half], words[half:])], "b")

    aligns = [_column_type(column) for column in zip(*table.rows, strict=True)]
    lines = [list(map(heading_of, table.header, aligns)), *(map(cell_of, r) for r in table.rows)]
    header, *rows = (" & ".join(cells) + r" \\" for cells in lines)
    top = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{{''.join(aligns)}}}",
        r"\toprule",
    ]
    return "\n".join([*top, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def document(tables: Mapping[str, Table]) -> str:
    """Returns a document with each table as a captioned, labelled float no wider than the page."""
    parts = [_PREAMBLE]
    for name, table in tables.items():
        caption = _escaped(table.caption or name.replace("-", " ").capitalize() + ".")
        label = re.sub("[^a-z0-9]+", "-", name.lower())
        for start in range(0, len(table.rows), _MOST_ROWS):
            page = tabular(replace(table, rows=table.rows[start : start + _MOST_ROWS]))
            title = rf"\caption{{{caption}}}\label{{tab:{label}}}"
            parts += [
                r"\begin{table}[!ht]\centering\small",
                r"Table \thetable, continued.\par" if start else title,
                r"\smallskip\fitted{%",
                page.rstrip() + "}",
                r"\end{table}",
            ]
    return "\n".join([*parts, r"\end{document}", ""])


def _column_type(column: tuple[Any, ...]) -> str:
    if not isinstance(column[0], str):
        return "r"
    return "p{5.5cm}" if max(len(str(cell)) for cell in column) > _WRAP_BEYOND else "l"


def _stacked(texts: list[str], position: str) -> str:
    return rf"\begin{{tabular}}[{position}]{{@{{}}r@{{}}}}" + r"\\".join(texts) + r"\end{tabular}"


def _escaped(text: str) -> str:
    return re.sub(r"\s+", " ", text).translate(_ESCAPES)
