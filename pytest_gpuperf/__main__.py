"""`python -m pytest_gpuperf` is the `gpuperf` command."""

import sys

from pytest_gpuperf.cli import main

sys.exit(main())
