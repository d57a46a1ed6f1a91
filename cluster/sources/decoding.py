"""A CSV file's bytes as text: decompressed, decoded, and within the limits on a line and on memory."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from silvics.cluster.fits.memory import Room
from silvics.cluster.sources.files import File, reaching
from silvics.cluster.sources.reading import Reading
from silvics.ensembles.errors import InputError

_LONGEST_LINE_BYTES = 2_000_000  # DuckDB's limit
_BLOCK_CHARACTERS = 2**18  # too few to hold such a line, which therefore ends its block
_SPACES_ONLY = re.compile("^ +$", re.MULTILINE)


class Allowance:
    """The memory that is left for these files, all of which are held at once."""

    def __init__(self, files: Sequence[File]) -> None:
        self._left = self._limit = Room.measure(None).limit
        self._what = files[0].name if len(files) == 1 else f"{files[0].name} and the {len(files) - 1:,} after it"
        self._check(sum(file.size for file in files))

    def take(self, size_bytes: int) -> None:
        self._check(size_bytes)
        self._left -= size_bytes

    def _check(self, size_bytes: int) -> None:
        if size_bytes > self._left:
            raise InputError(
                f"CSV is read whole, and {self._what} would take more than the {self._limit / 1e9:,.1f} GB of memory "
                "that this process can have. Convert the data to Parquet, which is read in pieces."
            )


def decode(file: File, copy: Path, reading: Reading, allowance: Allowance) -> int:
    """Copy the file as UTF-8 with one kind of line end, which is all that DuckDB reads reliably. Returns its lines."""
    lines = 0
    with (
        reaching(str(copy)),
        copy.open("w", encoding="utf-8", newline="") as out,
        closing(_blocks(file, reading)) as blocks,
    ):
        for block in blocks:
            allowance.take(len(block))
            if len(block[block.rfind("\n", 0, -1) + 1 :].encode()) > _LONGEST_LINE_BYTES:
                line = (reading.skip_rows or 0) + lines + block.count("\n", 0, -1) + 1
                raise InputError(
                    f"Line {line:,} of {file.name} is longer than {_LONGEST_LINE_BYTES // 10**6} MB, which is the "
                    "limit. Shorten it, or give the data as Parquet."
                )
            text = block if lines else block.removeprefix("\ufeff")
            out.write(_SPACES_ONLY.sub("", text) if text.startswith(" ") or "\n " in text else text)
            lines += block.count("\n")
    return lines


def _blocks(file: File, reading: Reading) -> Generator[str, None, None]:
    """The text below any skipped rows, in runs of whole lines. A line that is too long is cut short."""
    with reaching(file.name), file.filesystem.open(file.path, "rb") as stored:
        try:
            text = io.TextIOWrapper(_decompressed(stored, file.name), reading.encoding)
            for _ in islice(text, reading.skip_rows or 0):
                pass
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(_LONGEST_LINE_BYTES + 1):
                yield block
        except UnicodeError:
            raise InputError(
                f"{file.name} is not {reading.encoding} text. Pass its --encoding, such as cp1252 or utf-16."
            ) from None
        except (EOFError, OSError, ValueError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{file.name} is truncated, or is not one compressed file. Write it again.") from None
        file.check_unchanged()


def _decompressed(stored: IO[bytes], name: str) -> Any:
    match name.rpartition(".")[2].lower():
        case "gz":
            return gzip.open(stored)
        case "bz2":
            return bz2.open(stored)
        case "xz":
            return lzma.open(stored)
        case "zst":
            return pa.CompressedInputStream(stored, "zstd")
        case "zip":
            archive = zipfile.ZipFile(stored)
            (member,) = (each for each in archive.namelist() if not each.startswith("__MACOSX") and each[-1] != "/")
            return archive.open(member)
    return stored
