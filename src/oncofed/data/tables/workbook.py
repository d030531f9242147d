"""Writes a workbook's sheets to stdout as JSON, when run as a program: rows of text, by sheet.

A sheet is read as a full rectangle, with each repeat of a text spelt out. So a tiny file can ask
for more memory than there is, and the reader then aborts. In a subprocess, only that file fails.
"""

import json
import sys
from pathlib import Path

DAMAGED, TOO_LARGE = 3, 4  # exit codes


def _text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _main(path: Path, most_rows: int, most_cells: int, most_letters: int) -> int:
    from python_calamine import CalamineWorkbook

    sheets, letters, cells = {}, 0, 0
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name)
            height, width = (last + 1 for last in sheet.end or (0, 0))
            if height > most_rows or (cells := cells + height * width) > most_cells:
                return TOO_LARGE
            rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            if (letters := letters + sum(sum(map(len, row)) for row in rows)) > most_letters:
                return TOO_LARGE
            sheets[name] = rows
    except MemoryError:
        return TOO_LARGE
    except BaseException as error:  # The reader's Rust panics do not derive from Exception.
        return TOO_LARGE if "limit exceeded" in str(error) else DAMAGED  # it has one type for both
    sys.stdout.write(json.dumps(sheets))
    return 0


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
