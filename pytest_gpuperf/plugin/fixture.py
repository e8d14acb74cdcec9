"""The object that tests get as `gpuperf`, and what calling it returns."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pytest
from numpy.typing import ArrayLike

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate.expect import taken_now
from pytest_gpuperf.gate.request import Request, positive
from pytest_gpuperf.gate.run import Gate
from pytest_gpuperf.gate.summarize import Outcome
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.plugin.benchmark import share_samples
from pytest_gpuperf.plugin.call_log import CallLog
from pytest_gpuperf.plugin.options import arguments_to_rerun
from pytest_gpuperf.plugin.turns import Turns
from pytest_gpuperf.report.next_step import failure_message
from pytest_gpuperf.settings import parse_threshold
from pytest_gpuperf.stats import call_alpha
from pytest_gpuperf.subjects.given import Work, read_subjects
from pytest_gpuperf.verdicts import BuildReport, Verdict, worst
from pytest_gpuperf.workload.arrays import Array, Output
from pytest_gpuperf.workload.tunable import Tunable

if TYPE_CHECKING:
    from pytest_gpuperf.plugin.tuning import Tuning

Reference = ArrayLike | Mapping[Output, ArrayLike] | tuple[ArrayLike, ...]
Check = Callable[[Array], bool | np.bool_]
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

    def __init__(self, outcomes: list[Outcome], log: CallLog, *, is_callable: bool) -> None:
        self._log, self._is_callable = log, is_callable
        self._outputs = outcomes[0].outputs if outcomes else None
        verdicts = [outcome.report.verdict for outcome in outcomes]
        self.verdict: str = worst(verdicts or [Verdict.UNCHECKED]).value
        rows = outcomes[0].report.builds if outcomes else ()
        self.builds: dict[str, BuildReport] = {row.name: row for row in rows}

    def __getitem__(self, output: Output | int) -> Array:
        __tracebackhide__ = True
        if self._outputs is None:
            self._log.skipped_for_output = True
            pytest.skip(f"The test reads an output. {self._log.not_built}")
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
            self._log.skipped_for_output = True
            vendor = self.builds[VENDOR]
            reason = "The CPU ran only some blocks." if vendor.checked_blocks else self._log.why_unchecked([vendor])
            pytest.skip(f"The test reads an output. {reason}")
        return array


class Gpuperf:
    def __init__(
        self,
        request: pytest.FixtureRequest,
        gate: Gate,
        log: CallLog,
        tests: int,
        tuning: "Tuning | None",
        turns: Turns,
    ) -> None:
        self._request, self._gate, self._log, self._tests, self._tuning = request, gate, log, tests, tuning
        self._has_shared_samples = False
        self.rng = np.random.default_rng(_SEED)
        self._turns = turns

    @property
    def device(self) -> DeviceInfo:
        hardware = self._turns.single().hardware
        return DeviceInfo(hardware.name, hardware.arch, hardware.sm_count)

    def __call__(
        self,
        launches: Work | Tunable,
        /,
        *,
        name: str | None = None,
        reference: Reference | Callable[[], Reference] | None = None,
        check: Check | Mapping[Output, Check] | Mapping[int, Check] | None = None,
        variants: Mapping[str, Work] | None = None,
        rtol: Limit | None = None,
        atol: Limit | None = None,
        threshold: float | str | None = None,
        min_speedup: float | None = None,
        max_host_us: float | None = None,
        cache: Literal["cold", "warm"] = "cold",
        flops: float | None = None,
        bytes_moved: float | None = None,
    ) -> Result:
        """Build, check and (with --gpuperf) time the launches or the callable. A failing verdict fails the test."""
        __tracebackhide__ = True
        self._claim(name)
        if cache not in ("cold", "warm"):
            raise InputError(f"`cache` must be 'cold' or 'warm', not {cache!r}")
        subjects = read_subjects(launches, variants)
        if min_speedup is not None and subjects.is_callable:
            raise InputError("`min_speedup` is for the optimized build of launches, and a callable has none")
        if max_host_us is not None and not subjects.callables:
            raise InputError("`max_host_us` limits the time that a callable takes to return, and this call has none")
        if subjects.callables and self._turns.current[0].hardware.is_gpu:
            reference = taken_now(reference)
        elif callable(reference) and self._tuning:
            reference = functools.cache(reference)
        if subjects.is_callable:
            subjects = subjects.naming_outputs(reference, check)
        request = Request(
            self._log.test,
            name,
            subjects,
            threshold=self._gate.settings.threshold if threshold is None else parse_threshold(threshold),
            alpha=call_alpha(self._tests, len(self._log.names)),
            reference=reference,
            check=check,
            rtol=rtol,
            atol=atol,
            min_speedup=positive(min_speedup, "min_speedup"),
            max_host_us=positive(max_host_us, "max_host_us"),
            cache=cache,
            flops=positive(flops, "flops"),
            bytes_moved=positive(bytes_moved, "bytes_moved"),
        )
        if self._tuning and self._turns.current[0].hardware.is_gpu:
            request = self._tuning.take(self._request.node, request, self._log.pending)

        outcomes = self._run_on_each_device(request)
        if outcomes:
            self._share_samples(outcomes[0])
        if failed := [outcome.report for outcome in outcomes if outcome.has_failed]:
            rerun = arguments_to_rerun(self._request.node, self._log.test)
            pytest.fail("\n".join(failure_message(report, rerun) for report in failed), pytrace=False)
        self._log.require_tools()
        return Result(outcomes, self._log, is_callable=subjects.is_callable)

    def _run_on_each_device(self, request: Request) -> list[Outcome]:
        devices, outcomes = self._turns.current, []
        for device in devices:
            if subjects := request.subjects.for_target(device.hardware.target):
                outcome = self._gate.run(replace(request, subjects=subjects), device)
                self._log.add(device.hardware, outcome, is_first_device=device is self._gate.devices[0])
                outcomes.append(outcome)
        if not outcomes:
            self._log.not_built = request.subjects.why_not_for(devices[0].hardware.target)
        return outcomes

    def _share_samples(self, outcome: Outcome) -> None:
        if outcome.vendor_times_us is not None and not self._has_shared_samples:
            self._has_shared_samples = True
            share_samples(self._request, outcome.vendor_times_us, outcome.report.hardware)

    def _claim(self, name: str | None) -> None:
        if name is not None and (not isinstance(name, str) or not name):
            raise InputError(f"`name` must be a string that is not empty, not {name!r}")
        if name in self._log.names[self._log.turn_starts_at :]:
            raise InputError(
                f"gpuperf() was already called {f'with name={name!r}' if name else 'with no name'} in this test: "
                "give each call a name= of its own, which its baseline is stored under"
            )
        self._log.names.append(name)
