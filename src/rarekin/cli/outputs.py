"""Where a command's files go: checked before the work, and put in place together after it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rarekin.errors import RarekinError
from rarekin.files import check_writable, replacing

STANDARD_STREAM = Path("-")


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse a place that can't be written, or that would overwrite an input or another output."""
    earlier = [path for path in inputs if path != STANDARD_STREAM]
    for path in outputs:
        if path is not None and path != STANDARD_STREAM:
            check_writable(path)
            if any(_same_file(path, other) for other in earlier):
                raise RarekinError(f"This command already uses {path}. Give the output another name.")
            earlier.append(path)


@contextmanager
def with_page(path: Path | None, make_page: Callable[[], str]) -> Iterator[None]:
    """Write a page, if one was asked for. It replaces the old one only if the block succeeds too."""
    if path is None:
        yield
        return
    html = make_page()
    with replacing(path) as file:
        file.write(html.encode(errors="replace"))
        file.flush()
        yield


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()
