"""For earlier callers: fill the model store with a setting's models."""

import argparse

import torch

from mia.benchmark.pools import load_pool
from mia.training.ensemble import Ensemble
from mia.training.store import default_store

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setting", help="a built-in setting, or a .toml file")
    parser.add_argument("--scale", default="reduced", choices=["reduced", "paper", "cpu"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    setting, dataset = load_pool(arguments.setting, arguments.scale)
    ensemble = Ensemble(dataset, setting.recipe, default_store(), device="cpu")
    ensemble.models("target", setting.targets)
    ensemble.models("shadow", setting.shadows)
