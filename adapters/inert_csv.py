"""CSV in which no cell is a formula."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import msgspec

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def inert_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    out = io.StringIO()
    # Quotes keep a semicolon within its cell where that is the spreadsheet's separator.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return out.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads all but ASCII


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    runs = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if runs else text
