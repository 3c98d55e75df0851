"""Tables as spreadsheets save them: any of the usual separators, titles above the header, decimal commas."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from raydet.data.faults import Faults, number
from raydet.errors import UserError
from raydet.files import atomic, text_opener

Row = dict[str, str]

HEADER_WITHIN = 20  # rows
BLOCK = 500  # rows: more would wake the garbage collector
FORMULA = re.compile(r"'*[=+\-@\s]")
DECIMAL_POINT = re.compile(r"-?\d*\.\d+")
DECIMAL_COMMA = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}$)-?\d+,\d+")  # but not 1,234, which may be a thousand


def as_text(name: str) -> str:
    """A cell that no spreadsheet runs as a formula. `from_text` undoes it."""
    return f"'{name}" if FORMULA.match(name) else name


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # A file's name need not be valid Unicode.
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(rows)


def _column(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())


class Table:
    """The rows below a header that has all the columns of one of `forms`."""

    def __init__(self, path: Path, forms: Sequence[Sequence[str]], numeric: Sequence[str]) -> None:
        self.path, self._numeric = path, numeric
        self._open = text_opener(path)
        self._separator, self._header_line, self.columns, self.form = self._find_header(forms)
        if doubled := [name for name in self.columns if name and self.columns.count(name) > 1]:
            raise UserError(
                f"{path}, line {self._header_line}: two columns are named {doubled[0]!r}. Keep one."
            )

    def rows(self, faults: Faults) -> Iterator[tuple[int, Row]]:
        """Each row's line and cells, without blank rows and the repeated headers of joined files."""
        for line, cells in self._records(self._separator):
            if line <= self._header_line or not any(cells) or self._is_header(cells):
                continue
            if any(cells[len(self.columns) :]):
                cause = f"{len(cells)} cells under {len(self.columns)} columns"
                faults.add(self.path, line, f"{cause}. Quote values that hold a {self._separator!r}.")
            else:
                yield line, dict(zip(self.columns, cells, strict=False))

    def blocks(self) -> Iterator[dict[str, tuple[str, ...]]]:
        """The cells by column, unstripped, for many rows at a time.

        Far quicker than `rows`, but a row of another length than the header's raises `ValueError`.
        """
        with self._open() as file:
            reader = csv.reader(file, delimiter=self._separator, skipinitialspace=True)
            try:
                while reader.line_num < self._header_line:
                    next(reader)
                while rows := list(islice(filter(None, reader), BLOCK)):
                    yield dict(zip(self.columns, zip(*rows, strict=True), strict=True))
            except csv.Error as error:
                raise ValueError(error) from error

    def text(self, row: Row, column: str) -> str:
        return from_text(row.get(column, ""))

    def number(self, row: Row, column: str) -> float:
        cell = row.get(column, "")
        return number(cell.replace(",", ".") if "," in cell and self._decimal_comma else cell, column)

    def _records(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        line = 1
        try:
            with self._open() as file:
                reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
                for cells in reader:
                    yield line, [cell.strip() for cell in cells]
                    line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{self.path}, line {line}: {error}. Look for an unclosed quote.") from error

    def _is_header(self, cells: list[str]) -> bool:
        return len(cells) == len(self.columns) and all(
            cell.lower() == name or (cell[:1].isalpha() and _column(cell) == name)
            for cell, name in zip(reversed(cells), reversed(self.columns), strict=True)
        )

    def _find_header(self, forms: Sequence[Sequence[str]]) -> tuple[str, int, list[str], Sequence[str]]:
        nearest = list(forms[0])
        for separator in ",;\t|":
            for line, cells in islice(self._records(separator), HEADER_WITHIN):
                columns = [_column(cell) for cell in cells]
                for form in forms:
                    missing = [name for name in form if name not in columns]
                    if not missing:
                        return separator, line, columns, form
                    nearest = min(nearest, missing, key=len)
        raise UserError(
            f"{self.path}: no header with the column{'s' * (len(nearest) > 1)} {', '.join(nearest)}. "
            f"Start the file with {' or '.join(','.join(form) for form in forms)}."
        )

    @cached_property
    def _decimal_comma(self) -> bool:
        """Only where some number proves it and none says otherwise; any other comma is then a fault."""
        where = [i for i, name in enumerate(self.columns) if name in self._numeric]
        proven = False
        for line, cells in self._records(self._separator):
            for cell in (cells[i] for i in where if i < len(cells) and line > self._header_line):
                if DECIMAL_POINT.fullmatch(cell):
                    return False
                proven = proven or bool(DECIMAL_COMMA.fullmatch(cell))
        return proven
