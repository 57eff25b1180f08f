"""Opening a file, gzipped or not, within limits; and the options that settle how to read it."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from erisk_client.errors import InputError

MAX_LINE = 64_000_000
"""Bytes in a line, which can hold a whole thread."""
MAX_EXPANSION = 500
"""How many times larger than a compressed file its contents may be. Real text is about 3 times."""

_BLOCK = 1 << 16
_ALWAYS_UNPACKED = 20_000_000

CHAT_SUBJECTS = ("author", "conversation")
"""What a subject can be in PAN XML."""


class Choices(NamedTuple):
    """None leaves the choice to the file."""

    by: str | None = None
    """The column that holds the subject, or one of `CHAT_SUBJECTS`."""
    day_first: bool | None = None
    quoted: bool | None = None
    """Whether a table's quotes enclose cells, or are part of the text."""


class AmbiguityError(InputError):
    """The message names both readings, and the option that chooses between them."""


class OtherContentError(InputError):
    """The file is sound, but holds something else. A release may have such files."""


def kind_of(path: Path) -> str:
    """The extension that tells the format: `.csv` for `posts.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    return Path(path.stem).stem if is_gzipped(path) else path.stem


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def files_at(path: Path) -> list[Path]:
    """The files in a folder, or the file itself."""
    if not path.is_dir():
        check_rereadable(path)
        return [path]
    if not (files := _files_in(path, set())):
        raise InputError(f"{path}: there are no files in this folder")
    return files


def _files_in(folder: Path, seen: set[Path]) -> list[Path]:
    """At any depth, sorted, and without hidden files or those that Office and macOS leave."""
    seen.add(folder.resolve())
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$", "__MACOSX")):
            continue
        if path.is_file() or not path.exists():  # A dead link is reported when it is read.
            files.append(path)
        elif path.is_dir() and path.resolve() not in seen:
            files += _files_in(path, seen)
    return files


def located(error: InputError | ValueError, place: object) -> InputError:
    """The error, with its file or line in front."""
    kind = type(error) if isinstance(error, InputError) else InputError
    return kind(f"{place}: {error}")


def check_rereadable(path: Path) -> None:
    """Looking at a file's first lines to tell its format would use up those of a pipe."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_file():
        raise InputError(f"{path}: not a plain file; save its contents to one first")


def read_blocks(path: Path, size: int) -> Iterator[bytes]:
    """The file's bytes, unzipped and without a byte order mark, about `size` at a time."""
    try:
        with path.open("rb") as packed:
            file = gzip.GzipFile(fileobj=packed) if is_gzipped(path) else packed
            block = file.read(len(BOM_UTF8)).removeprefix(BOM_UTF8) + file.read(size)
            while block:
                if file is not packed:
                    check_expansion(path, file.tell(), packed.tell())
                yield block
                block = file.read(size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_lines(path: Path) -> Iterator[str]:
    """With their endings. Splitting bytes takes half the time of reading a text file by lines."""
    done, rest = 0, bytearray()
    for block in chain(read_blocks(path, _BLOCK), [b""]):
        rest += block
        if block and len(rest) <= MAX_LINE and b"\n" not in block and b"\r" not in block:
            continue  # Or a long line would be searched again for each of its blocks.
        lines = bytes(rest).splitlines(keepends=True)
        if lines and len(lines[0]) > MAX_LINE:
            raise InputError(f"{path}, line {done + 1}: over {MAX_LINE:,} bytes")
        rest[:] = lines.pop() if block else b""  # The last line may not be whole yet.
        try:
            yield from map(bytes.decode, lines)
        except UnicodeDecodeError as error:
            raise not_utf8(path, done + lines.index(error.object) + 1) from None
        done += len(lines)


def check_expansion(path: Path, unpacked: int, packed: int) -> None:
    """Stops a small file from filling the memory."""
    if unpacked > _ALWAYS_UNPACKED and unpacked > MAX_EXPANSION * packed:
        raise InputError(
            f"{path}: it unpacks to over {MAX_EXPANSION} times its size, which no real text does; "
            "if it is sound, unpack it first"
        )


def not_utf8(path: Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8")
