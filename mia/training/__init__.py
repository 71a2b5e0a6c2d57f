"""Data sets, recipes, and ensembles of models trained on random halves of a pool."""
