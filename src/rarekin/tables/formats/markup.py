"""Finds and applies what an .xlsx sheet's XML says and its reader omits: merged cells and stale formulas."""

import re
import zipfile
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple, Self
from xml.etree import ElementTree

import numpy as np
import polars as pl

_CELL = rb"([A-Z]{1,3})(\d{1,7})"
_MERGED = re.compile(rb"""mergeCell\s+ref=["']%b:%b""" % (_CELL, _CELL))
# Its cell, its type, the end of its range if it is an array formula, and its stored result.
_FORMULA = re.compile(
    rb"""[<:]c\s(?=[^<>]{0,200}?\br=["']%b)([^<>]{0,200})>\s*<(?:\w+:)?f\b""" % _CELL
    + rb"""(?:(?=[^<>]{0,200}?t=["']array)(?=[^<>]{0,200}?ref=["']\w+:%b))?""" % _CELL
    + rb"""[^<>]{0,200}(?:/>|>[^<>]*+</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<>]*))?"""
)


class Area(NamedTuple):
    """A rectangle of cells, counted from 0."""

    left: int
    columns: int
    rows: slice

    @classmethod
    def of(cls, left: bytes, top: bytes, right: bytes, bottom: bytes) -> Self:
        first = column_number(left) - 1
        return cls(first, column_number(right) - first, slice(max(int(top) - 1, 0), int(bottom)))

    def moved_left(self, columns: int) -> Self:
        return self._replace(left=self.left - columns)


def column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))


def sheet_part(archive: zipfile.ZipFile, sheet: str) -> tuple[zipfile.ZipInfo | None, bool]:
    """The part of the zip that holds a sheet, and whether the workbook asks to be calculated on opening."""
    parts = {part.filename.lower(): part for part in archive.infolist()}
    indexes = [parts.get(name) for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")]
    if not all(indexes):
        return None, False
    book, links = (ElementTree.fromstring(archive.read(part)) for part in indexes if part)
    entries = (entry for entry in book.findall(".//{*}sheet") if entry.get("name") == sheet)
    ids = [value for entry in entries for key, value in entry.items() if key.endswith("}id")]
    target = next((link.get("Target", "") for link in links if link.get("Id") in ids), "")
    is_stale = any(entry.get("fullCalcOnLoad") in ("1", "true") for entry in book.findall("{*}calcPr"))
    return parts.get(str(PurePosixPath("/xl", target)).lstrip("/").lower()), is_stale


def marked_areas(chunks: Iterable[bytes], is_stale: bool) -> tuple[list[Area], list[Area]]:
    """The merged cells of a sheet's XML, and the formulas that have no result."""
    merged, uncalculated, zeros, calculated = list[Area](), list[Area](), list[Area](), set[bytes]()
    for chunk in chunks:
        if b"mergeCell" in chunk:
            merged += [Area.of(*corners) for corners in _MERGED.findall(chunk)]
        for left, top, kind, right, bottom, result in _FORMULA.findall(chunk) if b"f>" in chunk else ():
            if not result and b"str" not in kind:
                uncalculated.append(Area.of(left, top, left, top))
            elif result != b"0":
                calculated.add(left)
            elif is_stale:
                zeros.append(Area.of(left, top, right or left, bottom or top))
    # A writer that calculates nothing stores 0 for every formula. Beside other results, 0 is a result.
    columns = {column_number(letters) - 1 for letters in calculated}
    return merged, uncalculated + [area for area in zeros if area.left not in columns]


def cleared(cells: pl.DataFrame, areas: list[Area]) -> pl.DataFrame:
    is_inside = np.zeros((cells.width, cells.height), dtype=bool)
    for left, columns, rows in areas:
        is_inside[left : left + columns, rows] = True
    return pl.DataFrame(
        column.set(pl.Series(mask), None) for column, mask in zip(cells, is_inside, strict=True)
    )


def spread(cells: pl.DataFrame, merged: list[Area], sideways: Collection[int]) -> pl.DataFrame:
    """Repeat each area's first cell down its first column, and across those of its columns in `sideways`."""
    if not merged:
        return cells
    sources, allowed = np.arange(cells.width * cells.height).reshape(cells.width, -1), set(sideways)
    for left, columns, rows in merged:
        if left < cells.width and rows.start < cells.height:
            for column in {left} | allowed.intersection(range(left, left + columns)):
                sources[column, rows] = left * cells.height + rows.start
    flat = pl.concat(cells.get_columns(), rechunk=True)
    return pl.DataFrame({name: flat.gather(at) for name, at in zip(cells.columns, sources, strict=True)})
