"""What an audit tells its reader beside the numbers."""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    """What a note is about."""

    METHOD = auto()  # how the numbers were computed
    INPUTS = auto()  # the records, their labels or their weights
    TABLE = auto()  # a guess about a table's column, which a flag can change
    REPEATED_IDS = auto()
    FIT = auto()  # whether the model was fitted to these records
    EMBEDDINGS = auto()
    REFITS = auto()
    RECIPE = auto()  # whether refits are trained as the user's model was
    PRIVACY = auto()  # training with differential privacy
    STAND_IN = auto()  # a model that the command fitted in the place of the user's


class Direction(Enum):
    """How the numbers may be wrong. A note with a direction is a caveat."""

    NONE = auto()
    TOO_HIGH = auto()  # and never too low, so the gate can still pass
    TOO_LOW = auto()  # or wrong in either direction


@dataclass(frozen=True)
class Note:
    """Something that was assumed or looked wrong, and what the reader can do about it."""

    kind: Kind
    text: str
    remedy: str = ""
    direction: Direction = Direction.NONE

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}".rstrip()


def caveat(kind: Kind, text: str, remedy: str = "") -> Note:
    """Make a note by which the numbers may be too low. Such a note stops the gate."""
    return Note(kind, text, remedy, Direction.TOO_LOW)


PRIVATE_TRAINING = Note(
    Kind.PRIVACY,
    "The estimate ignores the clipping and noise of training with differential privacy, so it may "
    "be too high.",
    "Pass epsilon= and delta= to cap it.",
    Direction.TOO_HIGH,
)
