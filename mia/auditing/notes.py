"""What an audit tells its reader beside the numbers."""

from dataclasses import dataclass
from enum import Enum, auto


class Direction(Enum):
    """How the numbers may be wrong. A note with a direction is a caveat."""

    NONE = auto()
    TOO_HIGH = auto()  # and never too low, so the gate can still pass
    TOO_LOW = auto()  # or wrong in either direction


@dataclass(frozen=True)
class Note:
    """Something that was assumed or looked wrong, and what the reader can do about it."""

    text: str
    remedy: str = ""
    direction: Direction = Direction.NONE

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}".rstrip()


def caveat(text: str, remedy: str = "") -> Note:
    """Make a note by which the numbers may be too low. Such a note stops the gate."""
    return Note(text, remedy, Direction.TOO_LOW)


BY_PERSON = "A person with several records is more exposed than any of them:"
PRIVATE_TRAINING = Note(
    "The estimate ignores the clipping and noise of training with differential privacy, so it may "
    "be too high.",
    "Pass epsilon= and delta= to cap it.",
    Direction.TOO_HIGH,
)
