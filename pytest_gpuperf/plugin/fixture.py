"""The object that tests get as `gpuperf`, and what calling it returns."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pytest
from numpy.typing import ArrayLike

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate import Gate, Outcome
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.plugin.benchmark import share_samples
from pytest_gpuperf.plugin.ledger import Ledger
from pytest_gpuperf.report.summary import failure_message
from pytest_gpuperf.settings import parse_threshold
from pytest_gpuperf.stages.request import Request, Work, positive, sort_out
from pytest_gpuperf.stats import call_alpha
from pytest_gpuperf.verdicts import BuildReport, Verdict, worst
from pytest_gpuperf.workload.arrays import Array, Output
from pytest_gpuperf.workload.binding import MAIN
from pytest_gpuperf.workload.foreign import HostCopies
from pytest_gpuperf.workload.tunable import Tunable

if TYPE_CHECKING:
    from pytest_gpuperf.plugin.tuning import Tuning

Reference = ArrayLike | Mapping[Output, ArrayLike] | tuple[ArrayLike, ...]
Limit = float | Mapping[Output, float]

# Baselines hold checksums of the inputs that tests draw from it, so it never changes.
_SEED = 20261225


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    arch: str
    sm_count: int


class Result:
    """`result[c]` is the vendor build's output for the `Out` or `InOut` `c`; `result[0]`, a callable's first."""

    def __init__(self, outcomes: list[Outcome], ledger: Ledger) -> None:
        self._outputs, self._ledger = outcomes[0].outputs if outcomes else None, ledger
        self._is_callable = bool(outcomes) and outcomes[0].job is None
        self.verdict: str = worst([outcome.report.verdict for outcome in outcomes] or [Verdict.UNCHECKED]).value
        self.builds: dict[str, BuildReport] = {b.name: b for outcome in outcomes[:1] for b in outcome.report.builds}

    def __getitem__(self, output: Output | int) -> Array:
        __tracebackhide__ = True
        if self._outputs is None:
            self._ledger.skipped_for_output = True
            pytest.skip(f"The test reads an output. {self._ledger.not_built}")
        if isinstance(output, int) and self._is_callable:
            arrays = list(self._outputs.values())
            if arrays and output not in range(len(arrays)):
                raise InputError(f"there is no result[{output}]: the last is result[{len(arrays) - 1}]")
            array = arrays[output] if arrays else None
        elif isinstance(output, Output) and output in self._outputs:
            array = self._outputs[output]
        else:
            raise InputError(f"result[...] takes an Out or InOut of the launch, not this {type(output).__name__}")
        if array is None:
            self._ledger.skipped_for_output = True
            vendor = self.builds[VENDOR]
            reason = "The CPU ran only some blocks." if vendor.checked_blocks else self._ledger.why_unchecked([vendor])
            pytest.skip(f"The test reads an output. {reason}")
        return array


class Gpuperf:
    def __init__(
        self, request: pytest.FixtureRequest, gate: Gate, ledger: Ledger, tests: int, tuning: "Tuning | None"
    ) -> None:
        self._request, self._gate, self._ledger, self._tests, self._tuning = request, gate, ledger, tests, tuning
        self._has_shared_samples = False
        self.rng = np.random.default_rng(_SEED)
        hardware = gate.hardware[0]
        self.device = DeviceInfo(hardware.name, hardware.arch, hardware.sm_count)

    def __call__(
        self,
        launches: Work | Tunable,
        /,
        *,
        name: str | None = None,
        reference: Reference | Callable[[], Reference] | None = None,
        variants: Mapping[str, Work] | None = None,
        rtol: Limit | None = None,
        atol: Limit | None = None,
        threshold: float | str | None = None,
        min_speedup: float | None = None,
        cache: Literal["cold", "warm"] = "cold",
        flops: float | None = None,
        bytes_moved: float | None = None,
    ) -> Result:
        """Build, check and (with --gpuperf) time the launches or the callable. A failing verdict fails the test."""
        __tracebackhide__ = True
        self._claim(name)
        if cache not in ("cold", "warm"):
            raise InputError(f"`cache` must be 'cold' or 'warm', not {cache!r}")
        copies = HostCopies()
        tunable = launches.sharing(copies) if isinstance(launches, Tunable) else None
        launched, callables = sort_out(tunable or launches, variants, copies)
        if min_speedup is not None and MAIN in callables:
            raise InputError("`min_speedup` is for the optimized build of launches, and a callable has none")
        request = Request(
            self._ledger.test,
            name,
            launched,
            functools.cache(reference) if self._tuning and callable(reference) else reference,
            rtol,
            atol,
            self._gate.settings.threshold if threshold is None else parse_threshold(threshold),
            positive(min_speedup, "min_speedup"),
            cache,
            positive(flops, "flops"),
            positive(bytes_moved, "bytes_moved"),
            call_alpha(self._tests, len(self._ledger.names)),
            tunable,
            callables,
        )
        runs = self._gate.runs_for(request)
        if not runs:
            what = "is of a Python callable" if MAIN in callables else "launches CUDA"
            self._ledger.not_built = f"Only Triton kernels compile for {self.device.arch}, and this call {what}."
            return Result([], self._ledger)
        if self._tuning:
            self._tuning.take(self._request.node, request)
        outcomes = []
        for own, hardware in runs:
            outcomes.append(self._gate.run(own, hardware))
            self._ledger.add(hardware, outcomes[-1])
        if outcomes[0].vendor_times_us is not None and not self._has_shared_samples:
            self._has_shared_samples = True
            share_samples(self._request, outcomes[0].vendor_times_us, outcomes[0].report.hardware)
        if failed := [o.report for o in outcomes if any(build.failed for build in o.report.builds)]:
            pytest.fail("\n".join(failure_message(report, self._rerun()) for report in failed), pytrace=False)
        return Result(outcomes, self._ledger)

    def _claim(self, name: str | None) -> None:
        if name is not None and (not isinstance(name, str) or not name):
            raise InputError(f"`name` must be a string that is not empty, not {name!r}")
        if name in self._ledger.names:
            raise InputError(
                f"gpuperf() was already called {f'with name={name!r}' if name else 'with no name'} in this test: "
                "give each call a name= of its own, which its baseline is stored under"
            )
        self._ledger.names.append(name)

    def _rerun(self) -> list[str]:
        config, node = self._request.config, self._request.node
        path = os.path.relpath(node.path, config.invocation_params.dir)
        options = ("baselines", "pipelines", "device", "arch")
        given = [f"--gpuperf-{name}={value}" for name in options if (value := config.getoption(f"gpuperf_{name}"))]
        return [*given, f"{path}::{self._ledger.test.partition('::')[2]}"]
