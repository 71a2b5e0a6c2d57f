"""What an audit tells its reader beside the numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Kind(StrEnum):
    """What a note is about. Code goes by this, and never by the note's words.

    Saved audits hold these names in lower case, so a kind that is renamed needs an upgrade.
    """

    # Reading a table
    FREE_TEXT = auto()
    MISSING_AS_CLASS = auto()
    MISSING_TARGETS = auto()
    MISSING_VALUES = auto()
    NO_IDS = auto()
    READ_AS_BOUNDS = auto()
    READ_AS_CODES = auto()
    STAND_IN = auto()
    TASK_GUESSED = auto()
    UNUSED_IDS = auto()

    # Reading a model on its records
    ADAPTER_OFF = auto()
    CLASS_ORDER_ASSUMED = auto()
    CLASS_ORDER_DOUBTED = auto()
    NO_BASE = auto()
    NO_BETTER_THAN_CHANCE = auto()
    NOTHING_PREDICTED = auto()
    RANDOM_OUTPUTS = auto()
    ROW_ORDER_ASSUMED = auto()
    SAMPLER_WEIGHTS = auto()
    SEPARATE_LABELS = auto()
    TEXTS_CUT = auto()
    TEXTS_IN_PIECES = auto()
    UNKNOWN_SAMPLER = auto()
    UNUSED_CHECKPOINTS = auto()
    UNUSED_COLUMNS = auto()
    VALIDATION_ROWS = auto()

    # Rows that belong together
    COPIES = auto()
    REPEATED_IDS = auto()
    RISKS_ADDED = auto()
    SMALL_GROUPS = auto()
    SYNTHETIC_ROWS = auto()
    WHOLE_UNITS = auto()

    # Derived and ranked evidence
    CHECKPOINTS_READ = auto()
    EARLIER_LAYERS = auto()
    EMBEDDINGS_ASSUMED = auto()
    KRONECKER = auto()
    LAYERS_LEFT_OUT = auto()
    NETWORK_UNFITTED = auto()
    NO_CHECKPOINTS = auto()
    NO_GRADIENT = auto()
    PENALTY_UNKNOWN = auto()
    UNFITTED = auto()

    # Measured evidence
    FIRST_ESTIMATE = auto()
    NO_SHIFT = auto()
    NOT_ITS_RECORDS = auto()
    ONE_SIDED = auto()
    REFITS_FAILED = auto()
    REFITS_STOPPED = auto()
    REFITS_UNLIKE = auto()
    REPEATS_IGNORED = auto()
    SATURATED = auto()
    SHADOWS_RECIPE = auto()
    TOO_FEW_REFITS = auto()

    # A holdout
    BASE_KNOWS = auto()
    HOLDOUT_BEATS_ESTIMATE = auto()
    HOLDOUT_OVERLAP = auto()
    HOLDOUT_SWAPPED = auto()

    # Differential privacy
    PRIVACY_CLAIM = auto()
    PRIVATE_TRAINING = auto()
    UNUSED_EPSILON = auto()

    UNKNOWN = auto()  # from a file that holds only the words

    @classmethod
    def _missing_(cls, value: object) -> "Kind":
        return cls.UNKNOWN  # a later release may add a kind without changing the format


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


def has_kind(notes: Iterable[Note], kind: Kind) -> bool:
    """Return whether any of the notes is of this kind."""
    return any(note.kind is kind for note in notes)


BY_PERSON = "A person with several records is more exposed than any of them:"
PRIVATE_TRAINING = Note(
    Kind.PRIVATE_TRAINING,
    "The estimate ignores the clipping and noise of training with differential privacy, so it may "
    "be too high.",
    "Pass epsilon= and delta= to cap it.",
    Direction.TOO_HIGH,
)
