"""Times one side of one case. The file that it is given holds the question, and then the answer."""

import pickle
import sys
from pathlib import Path

from benchmarks.case import measure
from benchmarks.cases import CASES

if __name__ == "__main__":
    file = Path(sys.argv[1])
    name, side, setting = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps(measure(CASES[name], side, setting)))
