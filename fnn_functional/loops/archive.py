"""The file: an `np.savez` archive of a JSON header and numbered arrays. docs/file-format.md describes it."""

import math
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from fnn_functional.core.trees import read_only

MAKER, FORMAT = "fnn_functional", 1
NUMBER_KINDS = "biufc"


def as_path(argument: str, path: Any) -> Path:
    """Check that `path` names a plain file or nothing yet, and follow its links."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"{argument}: expected a file's path; got {type(path).__name__}.")
    name = os.fsdecode(path)
    resolved = Path(os.path.realpath(name))
    if not os.path.basename(name) or resolved.is_dir():
        raise IsADirectoryError(f"{argument}: expected a file's path; {name!r} names a folder.")
    if not resolved.parent.is_dir():
        raise FileNotFoundError(f"{argument}: the folder of {name!r} does not exist.")
    if resolved.exists() and not resolved.is_file():
        raise ValueError(f"{argument}: {name!r} is a device, a pipe or a socket, not a plain file.")
    return resolved


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A new, empty file in the folder of `path`, so that a rename is atomic. It is gone afterwards."""
    scratch = path.with_name(f".{path.name[:48]}.{os.urandom(6).hex()}.tmp")
    try:
        scratch.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write. Whenever the process dies, `path` holds either the earlier file or the whole new one."""
    with scratch_beside(path) as scratch:
        with scratch.open("wb") as file:
            if path.exists():
                scratch.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)


def write_archive(path: Path, header: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
    import json

    text = json.dumps({"maker": MAKER, "format": FORMAT, **header}, allow_nan=False, separators=(",", ":"))
    members: dict[str, Any] = {str(number): array for number, array in enumerate(arrays)}
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **members)


@contextmanager
def blaming(argument: str, path: Path) -> Iterator[None]:
    """Turn whatever a file's contents make a parser raise into one kind of error, which names the file."""
    from json import JSONDecodeError
    from tokenize import TokenError
    from zipfile import BadZipFile

    garbled = (BadZipFile, EOFError, JSONDecodeError, SyntaxError, TokenError, UnicodeError)
    ill_formed = (LookupError, OverflowError, RuntimeError, TypeError)
    prefix = f"{argument}: cannot load {str(path)!r}."
    try:
        yield
    except RecursionError:
        raise ValueError(f"{prefix} It is nested too deeply.") from None
    except garbled + ill_formed as error:
        raise ValueError(f"{prefix} It is cut off or corrupt: {error!r:.200}") from error
    except ValueError as error:
        raise ValueError(f"{prefix} {error!s:.400}") from error


def read_archive(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return the header and the read-only arrays. Sizes are checked against the file's own before they are trusted."""
    import json
    import zipfile

    foreign = ValueError("It is not a file from ff.save.")
    with path.open("rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise foreign
        with zipfile.ZipFile(file) as archive:
            if "header.npy" not in archive.namelist():
                raise foreign
            members, size = archive.infolist(), os.fstat(file.fileno()).st_size
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise ValueError("It is compressed, which ff.save never does.")
            if sum(max(m.file_size, m.compress_size) for m in members) > size:
                raise ValueError(f"It is corrupt: it claims more than its {size} bytes.")
            if not all(0 <= member.header_offset < size for member in members):
                raise ValueError("It is corrupt: it points outside itself.")

            def read(name: str) -> np.ndarray:
                with archive.open(name) as member:
                    return _read_array(member, archive.getinfo(name).file_size)

            text = read("header.npy").tobytes()
            header = json.loads(text) if text.startswith(b"{") else {}
            if header.get("maker") != MAKER or type(header.get("format")) is not int or header["format"] < 1:
                raise foreign
            if header["format"] > FORMAT:
                raise ValueError(f"It has the newer format {header['format']}; this is {FORMAT}. Upgrade {MAKER}.")
            return header, [read(f"{number}.npy") for number in range(len(members) - 1)]


def _read_array(member: IO[bytes], size: int) -> np.ndarray:
    if np.lib.format.read_magic(member) != (1, 0):
        raise ValueError("It holds an array that is not in version 1.0 of the .npy format.")
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if dtype.kind not in NUMBER_KINDS:
        raise ValueError(f"It is not a file from ff.save: it holds an array of {dtype}.")
    if math.prod(shape) * dtype.itemsize != (held := size - member.tell()):
        raise ValueError(f"It is corrupt: an array of {held} bytes claims the shape {shape}.")
    member.seek(0)
    array = np.lib.format.read_array(member, allow_pickle=False)  # reading to the end checks the CRC
    return read_only(array.astype(dtype.newbyteorder("="), copy=False))
