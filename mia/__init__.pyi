from . import attacks as attacks
from . import theory as theory
from .auditing.api import audit as audit
from .auditing.api import verify as verify
from .auditing.arrays import score as score
from .auditing.comparison import compare as compare
from .auditing.results.result import Audit as Audit

__version__: str
