"""Tables of numbers in text files, as programs, spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.recordings.arrays import PART_NAMES, PARTNERS
from testbed.captures.schema import Array

TEXT_FILES = (".csv", ".tsv", ".txt")
MAX_TEXT_BYTES = 2**28
_MAX_TITLE_LINES = 1000
_MAX_LINE = 2**24
_BLANK = ' \t\n,;|"\x1a'
# A spreadsheet's #N/A or #DIV/0! is a missing value, not a comment.
_COMMENT = re.compile(r"%|//|```|#(?!N/A|[A-Z/0]+[!?])")
_BRACKETED_REAL = re.compile(r"\([^j()]*\)")
_RATE_LINE = re.compile(
    r"\W*(?:samp(?:le|ling)?.?rate|fs|ch1_clock)(?:\W|_)*?(?:([kmg]?)(?:hz|s/s|sps))?[\s:=,;|\")\]]+"
    r"(\d+(?:\.\d*|,(?!\d{3}\b)\d+)?(?:e[+-]?\d+)?)[\s,;\"]*(?:([kmg]?)(?:hz|s/s|sps))?[\s,;|\"]*",
    re.IGNORECASE,
)
_COLUMN_NAMES = {"iq", "sample", "samples", "signal", "value", "values", "point", "points", "x", "y", *PARTNERS}
# As Rohde & Schwarz's instruments say that the columns named I and Q hold magnitude and phase.
_POLAR = re.compile(r"\W*(?:data.?)?(?:format|coordinates)\W+(?:polar|mag|ma\b|db\b)", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_UNGROUPED = re.compile(r"[+-]?(\d{1,3})")
# The "i" that MATLAB writes and the spaces that people type, inside a complex number.
_IMAGINARY_UNIT = re.compile(r"(?<=[\d.]) ?\*?[iIJ]\b")
_INNER_SIGN = re.compile(r"(?<=[\d.]) *(?:\+ *(?=-))?([+-]) *(?=[\d.]+(?:[eE][+-]?\d+)?j)")


def _as_python(text: str) -> str:
    return _INNER_SIGN.sub(r"\1", _IMAGINARY_UNIT.sub("j", text.replace("\N{MINUS SIGN}", "-")))


def _is_number(cell: str) -> bool:
    try:
        complex(_as_python(cell).replace(",", "."))
    except ValueError:
        return False
    return cell.lower() != "j"


def words_of(name: str) -> list[str]:
    """The name "In-phase 2 (V)" gives inphase, 2 and v."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"\bin.phase", "inphase", name.lower()))


def _separator(line: str) -> str | None:
    """A comma comes last, since beside another separator it is a decimal comma. None is any run of spaces."""
    unquoted = re.sub(r'"[^"]*"', "", line)
    return next((each for each in ";\t|," if each in unquoted), None)


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in _as_python(line).split()]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


class TextTable:
    """Title lines, perhaps a header, then rows. A row that is not understood is an error, never skipped."""

    def __init__(self, path: Path) -> None:
        self.path, self._line, self._number = path, "", 0
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise DataError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB of text. Save the samples in a binary format.")
        self.titles: list[str] = []
        with self._open() as file:
            for line in islice(self._lines(file), _MAX_TITLE_LINES):
                if self._begins_rows(line):
                    break
                self.titles.append(line)
            else:
                raise DataError(f"{path} holds no rows of numbers. It must be a table, saved as UTF-8 text.")
        self._first, self._marks = self._number, set[str]()
        self._is_complex = bool(re.search(r"[\d.]j", _as_python(self._line)))
        if polar := next(filter(_POLAR.match, self.titles), None):
            raise DataError(f"{path} says {polar[:80]!r}, so it holds magnitude and phase. Save it as I and Q.")
        last = self.titles[-1] if self.titles and not self.names else ""
        cells = [cell for cell in _cells(last, self.separator) if cell]
        is_like_a_row = len(cells) == len(self.filled) and any(map(_is_number, cells))
        if is_like_a_row and not (_COMMENT.match(last) or _RATE_LINE.fullmatch(last[:200])):
            raise DataError(f"{path} begins with {last[:80]!r}, which lacks a number. Correct or remove that line.")

    def stated_rate_hz(self) -> float | None:
        """From a title line such as "Sample rate: 2 MHz"."""
        for match in filter(None, (_RATE_LINE.fullmatch(title[:200]) for title in self.titles)):
            unit = (match[3] or match[1] or " ").lower()
            return float(float(match[2].replace(",", ".")) * 1000 ** " kmg".index(unit))
        return None

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _lines(self, file: TextIO) -> Iterator[str]:
        for self._number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), start=1):
            if len(line) == _MAX_LINE:
                raise DataError(f"Line {self._number} of {self.path} is too long. Put each sample on its own line.")
            if line.strip(_BLANK):
                text = line.strip(" \n\x1a\xa0")
                # A list as Python or GNU Radio Companion shows it.
                self._line = text[1:-1] if text.startswith("[") and text.endswith("]") else text
                yield self._line

    def _begins_rows(self, line: str) -> bool:
        """Sets the separator, the columns' names and the columns that are filled, as this line would have them."""
        self.separator = _separator(line)
        cells = _cells(line, self.separator)
        filled = [cell for cell in cells if cell]
        if _COMMENT.match(line) or not any(map(_is_number, filled)):
            return False
        self.filled = [index for index, cell in enumerate(cells) if cell]
        # Units or comments may stand between a header and its rows.
        for title in reversed(self.titles[-3:]):
            self.names = _cells(title.lstrip("#%/ "), self.separator)
            is_one_column = len(self.names) == 1 and "".join(words_of(title)) in _COLUMN_NAMES
            if is_one_column or self.parts():
                return True
        # Without a known header, the line before names the columns if it has a word for each.
        self.names = _cells(self.titles[-1], self.separator) if self.titles else []
        named = [name for name in self.names if name]
        is_header = self.separator and len(named) >= max(2, len(filled) - 1) and not any(map(_is_number, named))
        if not is_header or _COMMENT.match(self.titles[-1]):
            self.names = []
        return _is_number(filled[0]) and (self.separator is not None or all(map(_is_number, filled[:2])))

    def parts(self) -> list[tuple[int, int]]:
        """The columns of I and Q for each channel: those whose names differ only in that."""
        columns = [tuple(words_of(name)) for name in self.names]
        places = {words: index for index, words in enumerate(columns)}
        pairs = [
            (index, places[partner])
            for index, words in enumerate(columns)
            for real, imag in PART_NAMES
            if real in words and (partner := tuple(imag if word == real else word for word in words)) in places
        ]
        if len({imag for _, imag in pairs}) < len(pairs):
            raise DataError(f"{self.path} has columns of the same name. Number them, such as I0, Q0, I1, Q1.")
        return pairs

    def require_both_parts(self, name: str | None = None) -> list[tuple[int, int]]:
        """As `parts`, or the two columns in a `name` such as "a,b". A part without its partner is an error."""
        if name:
            places = {each.lower(): index for index, each in enumerate(self.names)}
            real, _, imag = (each.strip() for each in name.lower().partition(","))
            if not (real and imag and real in places and imag in places):
                raise DataError(f"Name two columns of {self.path}, as I,Q. It has: {', '.join(self.names[:20])}.")
            return [(places[real], places[imag])]
        pairs = self.parts()
        paired = [index for pair in pairs for index in pair]
        # Beside re and im, a column i is only an index.
        used = PARTNERS.keys() & {word for index in paired for word in words_of(self.names[index])} or PARTNERS.keys()
        for index, each in enumerate(self.names):
            if index not in paired and (words := used & set(words_of(each))) and not self._is_complex:
                raise DataError(f"{self.path} has the column {each} but none for `{PARTNERS[min(words)]}`. Add it.")
        return pairs

    def column(self, *names: str) -> int | None:
        """The first whose name begins with one of these words."""
        firsts = ["".join(words_of(name)[:1]) for name in self.names]
        return next((firsts.index(name) for name in names if name in firsts), None)

    def _rows(self, file: TextIO) -> Iterator[str]:
        return (line for line in self._lines(file) if self._number >= self._first and not _COMMENT.match(line))

    def texts(self, column: int) -> list[str]:
        with self._open() as file:
            return ["".join(_cells(line, self.separator)[column : column + 1]) for line in self._rows(file)]

    def _bad_line(self, cause: str) -> DataError:
        return DataError(f"Line {self._number} of {self.path} {cause}: {self._line[:80]!r}. Correct or remove it.")

    def _plain_rows(self, file: TextIO) -> Iterator[str]:
        """With decimal points and Python's complex numbers, and no cell outside the table's columns."""
        width, marks = len(self.names) or self.filled[-1] + 1, self._marks
        empty = set() if self.names else set(range(width)) - set(self.filled)
        for line in self._rows(file):
            if self.separator != ",":
                marks |= {mark for mark in ".," if mark in line}
                line = line.replace(",", ".")
            if len(marks) > 1:
                raise self._bad_line("has both decimal points and commas, here or above")
            if line.strip("0123456789.eE+-,;\t ") and _BRACKETED_REAL.search(line := _as_python(line)):
                raise self._bad_line("has a real number in brackets, which may or may not mean a minus")
            count = len(line.split()) if self.separator is None else line.count(self.separator) + 1
            if count > width and any(_cells(line, self.separator)[width:]):
                raise self._bad_line(f"has more than the table's {width} columns (is a comma a decimal mark?)")
            if empty and any(cell for index, cell in enumerate(_cells(line, self.separator)) if index in empty):
                raise self._bad_line("fills a column that the first row leaves empty")
            yield line

    def _refuse_thousands(self, columns: list[int]) -> None:
        """1.113 in one column with 272 may be 1113, unless some cell can only be a fraction."""
        grouped, ungrouped = dict[int, str](), dict[int, str]()
        with self._open() as file:
            for cells in (_cells(line, self.separator) for line in self._rows(file)):
                for column in columns:
                    if _GROUPED.fullmatch(cell := cells[column]):
                        grouped.setdefault(column, f"{cell} in line {self._number}")
                    elif not (whole := _UNGROUPED.fullmatch(cell)):
                        return
                    elif len(whole[1]) > 1:
                        ungrouped.setdefault(column, cell)
        for column in grouped.keys() & ungrouped.keys():
            raise DataError(
                f"{self.path} has {grouped[column]} beside {ungrouped[column]}, so its mark may separate thousands. "
                "Save it without thousands separators, or with the same decimals in every number."
            )

    def numbers(self, columns: list[int]) -> Array:
        """[column, row], complex if any cell is written so."""
        with self._open() as file:
            rows = self._plain_rows(file)
            try:
                values = np.loadtxt(rows, complex, None, self.separator, usecols=columns, ndmin=2, quotechar='"')
            except DataError:
                raise
            except ValueError as error:
                raise self._bad_line("lacks a number") from error
        if self._marks:
            self._refuse_thousands(columns)
        return values.T if values.imag.any() else values.real.T
