"""Reads a file's header, and then its rows."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.notes import note
from rarekin.tables import names
from rarekin.tables.arff.attributes import Attribute, declared_attribute
from rarekin.tables.arff.tokens import Fault, dense_row, require_end, sparse_row, split_values, unquoted
from rarekin.tables.cells import Cells, Origin, shown
from rarekin.tables.sources import Text

_START = re.compile(r"(?i)(?:\s*+[%#][^\r\n]*+)*+\s*+@(?:relation|attribute)\s")
_WEIGHT = re.compile(r",?\s*+\{[^{}]*+\}")


class _Header(NamedTuple):
    attributes: list[Attribute]
    targets: tuple[str, ...]
    unused: tuple[str, ...]


def is_arff(start: str) -> bool:
    return bool(_START.match(start))


def read_arff(text: Text, start: str) -> Cells:
    """`start` is the block that has been taken from `text` already."""
    parser = _Parser(text, start)
    try:
        return parser.cells()
    except Fault as fault:
        raise RarekinError(f"{text.source.name}, line {parser.line_number}: {fault}.") from None


class _Parser:
    def __init__(self, text: Text, start: str) -> None:
        self._name, self._share_read = text.source.name, text.source.share_read
        self.line_number = 0
        self._lines = self._meaningful_lines(text, start)

    def _meaningful_lines(self, text: Text, block: str) -> Iterator[str]:
        while block:
            for line in io.StringIO(block, newline=""):
                self.line_number += 1
                if (line := line.strip()) and line[0] != "%":
                    yield line
            block = text.block(1 << 20)

    def cells(self) -> Cells:
        attributes, targets, unused = self._header()
        numbers: list[int] = []
        weighted = False
        for row, line in enumerate(self._lines):
            if (row + 1) * len(attributes) > limits.ARFF_CELLS * self._share_read():
                raise Fault(
                    f"at this rate, the table grows past rarekin's limit of {limits.ARFF_CELLS:,} cells"
                )
            tokens, rest = (sparse_row if line[0] == "{" else dense_row)(line, len(attributes))
            if weight := _WEIGHT.match(rest):
                weighted, rest = True, rest[weight.end() :]
            require_end(rest)
            for place, token in tokens:
                attributes[place].add(row, token)
            numbers.append(self.line_number)
        if weighted:
            note(f"{self._name} gives its rows weights, which are not used.")
        frame = pl.DataFrame({attribute.name: attribute.series(len(numbers)) for attribute in attributes})
        origin = Origin(self._name, typed=True, targets=targets, unused=unused)
        return Cells(frame, pl.Series(numbers, dtype=pl.Int64), origin)

    def _header(self) -> _Header:
        attributes: dict[str, Attribute] = {}
        roles: dict[str, list[str]] = {"@input": [], "@output": []}
        for line in self._lines:
            keyword, rest = [*line.split(None, 1), ""][:2]
            keyword = keyword.lower()
            if keyword == "@data":
                require_end(rest)
                break
            if keyword == "@attribute":
                attribute = declared_attribute(rest)
                if attributes.setdefault(attribute.name, attribute) is not attribute:
                    raise Fault(f"the attribute {attribute.name!r} is declared twice. Rename one")
                if len(attributes) > limits.COLUMNS:
                    raise Fault(f"the attributes pass rarekin's limit of {limits.COLUMNS:,} columns")
            elif (role := keyword.removesuffix("s")) in roles:
                roles[role] += self._listed(rest, list(attributes))
            elif keyword != "@relation" and line[0] != "#":
                raise Fault(f"expected @attribute or @data, but found {shown(line)}")
        else:
            raise Fault("the file ends before its @data line")
        if not attributes:
            raise Fault("@data comes before any @attribute")
        targets = tuple(dict.fromkeys(roles["@output"])) or (list(attributes)[-1],)
        used = {*(roles["@input"] or attributes), *targets}
        return _Header(
            list(attributes.values()), targets, tuple(name for name in attributes if name not in used)
        )

    def _listed(self, text: str, attributes: list[str]) -> list[str]:
        tokens, rest = split_values(text)
        require_end(rest)
        listed = [unquoted(token) for token in tokens if token]
        found = names.match(listed, attributes, self._name)
        for name in listed:
            if name not in found:
                raise Fault(f"{shown(name)} is listed, but no @attribute line above declares it")
        return [found[name] for name in listed]
