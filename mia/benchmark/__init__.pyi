from .api import run_benchmark as run_benchmark
from .own_score import Target as Target
from .own_score import evaluate_score as evaluate_score
from .runs import Run as Run
from .runs import load_run as load_run
