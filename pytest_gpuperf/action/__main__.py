import os
import sys

from pytest_gpuperf.action import gate, publish
from pytest_gpuperf.action.fetching import with_git_settings
from pytest_gpuperf.action.workflow import Workflow, annotate
from pytest_gpuperf.errors import GpuperfError

_STEPS = {"gate": gate.run, "publish": publish.run}


def main(step: str) -> int:
    # A job in a container runs as another user than the one who owns the checkout, which git would refuse.
    os.environ.update(with_git_settings(os.environ, [("safe.directory", "*")]))
    try:
        return _STEPS[step](Workflow(os.environ))
    except GpuperfError as error:
        annotate("error", str(error))
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
