"""The empirical constants of the network estimator. `Clues.law` has the formulas that use them.

A record's *distance* is the shift of its signal over the signal's standard deviation.

``mia benchmark networks`` fits the first eight, against LiRA on the development cases of
`mia_book.studies.network_cases`: CPU runs of the settings digits, energy-mlp, california-mlp,
cifar10-cnn, cifar100-resnet20, sst2-bert-tiny, sst2-words and bloodmnist-dinov2, and small networks
on digits, thumbnails, a health survey, California and SST-2. It minimises the sum of the errors'
fourth powers. The errors of those eight settings are first multiplied by 1.6, a weight that we
chose. The settings sst2-word-cnn and bloodmnist-cnn took no part.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Eight fitted constants, and two that we chose on the same development cases."""

    by_thresholds: float = 0.59  # mean distance, per unit of a threshold attack's on the holdout
    by_gain: float = 0.59  # mean distance, per unit of the last layer's times √gain
    shared: float = 0.42  # distance that every record has, beside a part of mean 1 that varies
    clarity: float = 9.7  # gap in standard errors at which holdout quantiles get half the weight
    fading: float = 0.31  # exponent by which the last layer's weight falls as the gain rises
    narrowing: float = 0.95  # a distance d has a ratio of spreads of 1 / (1 + narrowing × d)
    doubt: float = 0.48  # standard deviation of a record's log distance, given all that we see
    tables: float = 3.4  # factor on an embedding table's distance
    noise: float = 0.1  # chosen: variance that training's randomness adds to a table's row
    worth: float = 6.0  # chosen: number of refits that one model's ranking counts as


TUNING = Tuning()
