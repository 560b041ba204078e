"""Splits a line into its values, minding quotes, comments and braces."""

import re

from rarekin import limits
from rarekin.tables.cells import shown

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_VALUE = re.compile(rf"""\s*+({QUOTED}|(?!['"])[^,%{{}}]*+)\s*+""")
_SPACED_VALUE = re.compile(rf"""{QUOTED}|[^\s,'"%{{}}]++""")
_SPACED_ROW = re.compile(rf"(?:(?:{_SPACED_VALUE.pattern})(?:\s++|$))++")
_SPECIAL = re.compile(r"""['"%{}]""")
_INDEX = re.compile(r"\s*+([0-9]{1,9})\s")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Fault(Exception):
    """What is wrong with the line in hand."""


def split_values(text: str) -> tuple[list[str], str]:
    """The comma-separated values that `text` starts with, still in their quotes, and what follows them."""
    if not _SPECIAL.search(text):
        return list(map(str.strip, text.split(","))), ""
    tokens, position = [], 0
    while True:
        token, position = _value_at(text, position)
        tokens.append(token)
        if not text.startswith(",", position):
            return tokens, text[position:]
        position += 1


def _value_at(text: str, position: int) -> tuple[str, int]:
    found = _VALUE.match(text, position)
    if not found:
        raise Fault("a quote is opened and never closed")
    return found[1].rstrip(), found.end()


def dense_row(line: str, width: int) -> tuple[list[tuple[int, str]], str]:
    if line.count(",") >= limits.COLUMNS + limits.CELL_CHARACTERS:
        raise Fault(f"there are far more values than the {width} attributes")
    tokens, rest = split_values(line)
    if len(tokens) < width and _SPACED_ROW.fullmatch(line):  # Weka takes spaces and tabs for commas.
        tokens, rest = _SPACED_VALUE.findall(line), ""
    elif not tokens[-1] and (len(tokens) == width + 1 or rest.startswith("{")):
        tokens.pop()
    if len(tokens) != width:
        raise Fault(f"expected {width} values, one for each attribute, but found {len(tokens)}")
    return list(enumerate(tokens)), rest


def sparse_row(line: str, width: int) -> tuple[list[tuple[int, str]], str]:
    tokens: dict[int, str] = {}
    position = 1
    while index := _INDEX.match(line, position):
        place = int(index[1])
        if place >= width or place in tokens:
            raise Fault(f"the index {place} comes twice, or is past the last attribute's, {width - 1}")
        tokens[place], position = _value_at(line, index.end())
        if not tokens[place]:
            raise Fault(f"the index {place} has no value")
        if not line.startswith(",", position):
            break
        position += 1
    rest = line[position:].lstrip()
    if not rest.startswith("}"):
        raise Fault("a sparse row must look like {0 2.5, 3 yes}")
    return list(tokens.items()), rest[1:].lstrip()


def require_end(rest: str) -> None:
    if rest.strip() and not rest.lstrip().startswith("%"):
        raise Fault(f"expected the end of the line, but found {shown(rest)}. Put such a value in quotes")


def unquoted(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])
