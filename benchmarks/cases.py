"""Every benchmark. Their modules import raydet only inside its sides, as the peers' environment lacks it."""

from benchmarks import operators, prediction, scoring, training

CASES = operators.CASES | training.CASES | scoring.CASES | prediction.CASES
