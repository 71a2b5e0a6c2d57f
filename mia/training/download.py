"""Finding a data set's file: in ``MIA_DATA``, in the cache, or by a checksummed download."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from mia._files import cache_folder, replacing
from mia._progress import progress


class DataUnavailableError(OSError):
    """A data set is neither on this machine nor downloadable."""


@dataclass(frozen=True)
class Source:
    """An archive as its publisher serves it."""

    url: str
    filename: str
    checksum: str  # "algorithm:hex digest"
    local_copies: tuple[str, ...] = ()  # unpacked or converted files that MIA_DATA may hold


def locate(source: Source, *, download: bool = True) -> Path:
    """The path of `source`'s archive, or of one of its local copies."""
    if folder := os.environ.get("MIA_DATA"):
        for name in (source.filename, *source.local_copies):
            if (path := Path(folder).expanduser() / name).is_file():
                return path
        raise DataUnavailableError(
            f"MIA_DATA is {folder}, which has no {source.filename}. Save {source.url} there under "
            "that name, or unset MIA_DATA to have it downloaded."
        )
    path = cache_folder() / "data" / source.filename
    remedy = f"Save {source.url} as {path}, or put it in a folder and name that in MIA_DATA."
    if path.is_file():
        if not _matches(path, source.checksum):
            raise DataUnavailableError(f"{path} has the wrong checksum. Delete it and try again.")
        return path
    if not download:
        raise DataUnavailableError(f"{source.filename} is not on this machine. {remedy}")
    try:
        with replacing(path) as scratch:
            _fetch(source.url, scratch)
            if not _matches(scratch, source.checksum):
                raise OSError(f"its checksum is not {source.checksum}")
    except (OSError, http.client.HTTPException) as error:
        raise DataUnavailableError(
            f"Could not download {source.filename}: {error}. {remedy}"
        ) from error
    return path


def _matches(path: Path, checksum: str) -> bool:
    algorithm, expected = checksum.split(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def _fetch(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
        size = int(response.headers.get("Content-Length", 0))
        with progress("Downloading", size or None, "B", unit_scale=True) as bar:
            while block := response.read(1 << 20):
                bar.update(file.write(block))
        if file.tell() < size:
            raise OSError(f"the transfer was cut after {file.tell()} of {size} bytes")
