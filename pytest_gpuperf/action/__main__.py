import os
import sys

from pytest_gpuperf.action import gate, publish
from pytest_gpuperf.action.workflow import Workflow, annotate
from pytest_gpuperf.errors import GpuperfError

_STEPS = {"gate": gate.run, "publish": publish.run}


def main(step: str) -> int:
    try:
        return _STEPS[step](Workflow(os.environ))
    except GpuperfError as error:
        annotate("error", str(error))
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
