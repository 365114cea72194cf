"""Rows as a spreadsheet in which text stays text."""

import io
from typing import Any

from reachbus.adapters.faults import Refused
from reachbus.adapters.inert_csv import inert_csv
from reachbus.adapters.tools.fields import as_text

_MOST_CELLS = 2_000_000
_EXACT = 10**15  # a spreadsheet keeps 15 digits


def _grid(rows: list[Any], columns: list[str] | None) -> list[list[Any]]:
    if columns is None:
        columns = list(dict.fromkeys(key for row in rows if isinstance(row, dict) for key in row))
    if len(rows) * len(columns) > _MOST_CELLS:
        raise Refused(f"the table would have more than {_MOST_CELLS:,} cells")
    body = [[row.get(name) for name in columns] if isinstance(row, dict) else row for row in rows]
    return [columns, *body] if columns else body


def as_csv(rows: list[Any], columns: list[str] | None) -> bytes:
    return inert_csv(_grid(rows, columns))


def as_xlsx(rows: list[Any], columns: list[str] | None) -> bytes:
    import xlsxwriter

    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"in_memory": True}) as book:
        sheet, text = book.add_worksheet(), book.add_format({"num_format": "@"})
        for y, row in enumerate(_grid(rows, columns)):
            for x, value in enumerate(row):
                if value is None:
                    continue
                if isinstance(value, bool):
                    failed = sheet.write_boolean(y, x, value)
                elif isinstance(value, float) or (isinstance(value, int) and abs(value) < _EXACT):
                    failed = sheet.write_number(y, x, value)
                elif (cell := as_text(value)).startswith("<r>") and cell.endswith("</r>"):
                    # The library would take this for its own markup, and write it unescaped.
                    failed = sheet.write_rich_string(y, x, cell[:1], cell[1:2], cell[2:], text)
                else:
                    failed = sheet.write_string(y, x, cell, text)
                if failed:
                    raise Refused(
                        f"row {y + 1}, column {x + 1} does not fit: a sheet holds 16,384 columns "
                        "and 32,767 characters in a cell; export to .csv instead"
                    )
    return out.getvalue()
