"""The speed benchmark: the time and the memory of the scores."""

import torch

from mia._devices import hardware_name, resolve_device
from mia.benchmark.runs import Run, provenance
from mia_book.studies.score_speed import PAPER_SIZES, time_scaling, time_scores

_SCALING_SIZES = ((100_000, 64, 10), (1_000_000, 64, 10), PAPER_SIZES[3], (10_000, 2048, 1000))


def measure_speed(device: str = "auto", shrink: int = 1) -> Run:
    """Measure everything, on an otherwise idle machine. `shrink` divides the sizes for a trial."""
    if type(shrink) is not int or shrink < 1:
        raise ValueError(f"shrink must be a whole number above 0, got {shrink!r}.")
    chosen = resolve_device(device)

    def shrunk(sizes: tuple[tuple[int, int, int], ...]) -> tuple[tuple[int, int, int], ...]:
        return tuple((max(64, n // shrink), max(2, p // shrink), m) for n, p, m in sizes)

    tables = {
        "scoring": time_scores(shrunk(PAPER_SIZES), chosen),
        "scaling": time_scaling(shrunk(_SCALING_SIZES)),
    }
    manifest = {
        "setting": "speed",
        "title": "Speed",
        "scale": "paper" if shrink == 1 else "reduced",
        "device": chosen.type,
        "hardware": hardware_name(chosen),
        "threads": torch.get_num_threads(),
        **provenance(),
    }
    return Run(manifest, tables)
