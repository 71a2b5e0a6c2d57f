"""Finding a data set's file: in ``MIA_DATA``, in the cache, or by a checksummed download."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from mia._files import cache_folder
from mia._progress import progress

with warnings.catch_warnings(action="ignore"):  # in a notebook, it asks for unused widgets
    import pooch

_RETRIES = 2


class DataUnavailableError(OSError):
    """A data set is neither on this machine nor downloadable."""


@dataclass(frozen=True)
class Source:
    """An archive as its publisher serves it."""

    url: str
    filename: str
    checksum: str  # "algorithm:hex digest"
    megabytes: float
    local_copies: tuple[str, ...] = ()  # unpacked or converted files that MIA_DATA may hold


def _cached(source: Source) -> Path:
    return cache_folder() / "data" / source.filename


def needs_download(source: Source) -> bool:
    """Return whether `locate` would download `source`."""
    return not (os.environ.get("MIA_DATA") or _cached(source).is_file())


def locate(source: Source, *, download: bool = True) -> Path:
    """Return the path of `source`'s archive, or of one of its local copies."""
    if folder := os.environ.get("MIA_DATA"):
        for name in (source.filename, *source.local_copies):
            if (path := Path(folder).expanduser() / name).is_file():
                return path
        raise DataUnavailableError(
            f"MIA_DATA is {folder}, which has no {source.filename}. Save {source.url} there under "
            "that name, or unset MIA_DATA to have it downloaded."
        )
    path = _cached(source)
    remedy = f"Save {source.url} as {path}, or put it in a folder and name that in MIA_DATA."
    if not (download or path.is_file()):
        raise DataUnavailableError(f"{source.filename} is not on this machine. {remedy}")
    registry, urls = {path.name: source.checksum}, {path.name: source.url}
    cache = pooch.Pooch(path.parent, "", registry, urls, _RETRIES, allow_updates=download)
    try:
        with progress("Downloading", 1, "B", unit_scale=True) as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**20, timeout=60)
            return Path(cache.fetch(path.name, downloader=downloader))
    except (OSError, ValueError) as error:
        message = f"Could not download {source.filename}: {error}. {remedy}"
        raise DataUnavailableError(message) from error
