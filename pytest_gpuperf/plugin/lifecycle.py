"""What happens around each test: it gets its fixture, its errors are put plainly, and its records are written."""

import copy
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING

import pytest

from pytest_gpuperf.errors import CompilerMissingError, GpuperfError, InputError
from pytest_gpuperf.plugin.collection import POSITION, TEST_ID, uses_fixture
from pytest_gpuperf.plugin.options import arguments_to_rerun
from pytest_gpuperf.plugin.session import Session

if TYPE_CHECKING:
    from pytest_gpuperf.plugin.call_log import CallLog
    from pytest_gpuperf.plugin.fixture import Gpuperf
    from pytest_gpuperf.plugin.turns import Turns

_READ_IN_A_FIXTURE = (
    "A fixture reads gpuperf.device, and is set up only for the first architecture. Read it in the test instead."
)


@contextmanager
def _noting_skip(skips: list[BaseException | None]) -> Iterator[None]:
    try:
        yield
    except pytest.skip.Exception as skip:
        skips.append(skip)
    else:
        skips.append(None)


@dataclass
class _Attempt:
    """The running test. Its outcome is read from its reports: subtests and unittest fail or skip without raising."""

    log: "CallLog | None" = None
    fixture: "Gpuperf | None" = None
    turns: "Turns | None" = None
    own_skip: BaseException | None = None  # one that says nothing against the test
    own_failure: BaseException | None = None  # one of our errors, put plainly
    body_passed: bool = False  # whether its body ended with no exception but `own_skip`
    has_failed: bool = False
    is_skipped: bool = False
    is_cut_short: bool = False  # whether some of it did not run

    def note(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        self.has_failed |= report.failed
        self.is_skipped |= report.skipped
        if call.when == "call":
            self.body_passed = call.excinfo is None or call.excinfo.value is self.own_skip
            self.is_cut_short |= not self.body_passed


class Lifecycle:
    def __init__(self, session: Session) -> None:
        self._session, self._settings = session, session.settings
        self._attempt = _Attempt()

    def fixture_for(self, request: pytest.FixtureRequest) -> "Gpuperf":
        from pytest_gpuperf.plugin.fixture import Gpuperf
        from pytest_gpuperf.plugin.turns import Turns

        if not uses_fixture(request.node):
            raise InputError(
                "this test asks for gpuperf only as it runs, with request.getfixturevalue, so --gpuperf would never "
                'select it. Make gpuperf one of its parameters, or mark it with @pytest.mark.usefixtures("gpuperf")'
            )
        session = self._session
        gate, log = session.require_gate(), self._start_log(request.node)
        session.start_tuning(request.session.items)
        turns = self._attempt.turns = Turns(gate.devices)
        self._attempt.fixture = Gpuperf(request, gate, log, session.tests_in_run, session.tuning, turns)
        return self._attempt.fixture

    def _start_log(self, item: pytest.Item) -> "CallLog":
        from pytest_gpuperf.gate.pending import PendingWrites
        from pytest_gpuperf.plugin.call_log import CallLog

        session, test = self._session, item.stash.get(TEST_ID, item.nodeid)
        pending = PendingWrites(test, session.lookup.store, self._settings.update)
        self._attempt.log = CallLog(test, pending, self._settings, session.no_gpu, session.missing_tool)
        return self._attempt.log

    @contextmanager
    def _gating_own_launches(self, item: pytest.Item, pattern: str) -> Iterator[None]:
        from pytest_gpuperf.plugin.capturing import CapturedTest

        session = self._session
        gate, log = session.require_gate(), self._start_log(item)
        self._attempt.is_cut_short = True  # its baseline may be of other patterns too, so no stored call is dropped
        if session.gpu is None:
            yield
            return
        session.start_tuning(item.session.items)
        tune = partial(session.tuning.take, item, pending=log.pending) if session.tuning else None
        test = CapturedTest(gate, session.gpu, log, session.tests_in_run, arguments_to_rerun(item, log.test), tune)
        with test.gating(pattern):
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        self._attempt = _Attempt()
        with self._plain_errors():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        attempt = self._attempt
        if self._settings.capture and not uses_fixture(item):
            with self._plain_errors(), self._gating_own_launches(item, self._settings.capture):
                return (yield)
        with self._plain_errors():
            try:
                yield
            except pytest.skip.Exception as skip:
                if attempt.log and attempt.log.skipped_for_output:
                    attempt.own_skip, attempt.is_cut_short = skip, True
                raise
            if attempt.log:
                self._end_body(attempt.log)

    @pytest.hookimpl(specname="pytest_runtest_call", wrapper=True, trylast=True)
    def pytest_runtest_call_in_turns(self, item: pytest.Item) -> Generator[None, None, None]:
        """Runs the body again for each device that waits, within pytest's capturing. It skips only if all turns do."""
        attempt = self._attempt
        if not (attempt.fixture and attempt.turns and attempt.log):
            yield
            return
        if attempt.turns.has_next:
            attempt.log.remarks.append(_READ_IN_A_FIXTURE)
        first_rng = copy.deepcopy(attempt.fixture.rng)
        skips: list[BaseException | None] = []
        with _noting_skip(skips):
            yield
        while attempt.turns.has_next:
            attempt.turns.advance()
            attempt.fixture.rng, attempt.log.turn_starts_at = copy.deepcopy(first_rng), len(attempt.log.names)
            with _noting_skip(skips):
                item.runtest()
        if skips[0] and all(skips):
            raise skips[0]
        attempt.is_cut_short |= any(skips)

    def _end_body(self, log: "CallLog") -> None:
        if reason := log.why_skipped():
            self._attempt.own_skip = pytest.skip.Exception(reason, _use_item_location=True)
            raise self._attempt.own_skip
        is_accepted = self._settings.update == "all" and log.names
        if self._settings.strict and not is_accepted and (warning := self._calls_not_made(log)):
            raise InputError(f"{warning}\n--gpuperf-strict makes this warning a failure.")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        """Past its fixtures' teardown, the whole test has run. This also comes for one that was skipped."""
        yield
        with self._plain_errors():
            self._commit(item)
        if self._attempt.log:
            from pytest_gpuperf.toolchain import cache

            cache.trim(self._settings.cache_dir, self._settings.cache_bytes)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        attempt = self._attempt
        attempt.note(call, report)
        if attempt.log and call.excinfo and call.excinfo.value is attempt.own_failure:
            attempt.log.add_invalid(str(attempt.own_failure), self._session.gate.devices[0].hardware)
        if call.when == "teardown":
            vars(report).update(self._plain_data(item))
            self._attempt = _Attempt()
        return report

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except GpuperfError as error:
            raise self._plain_failure(error) from None
        except MemoryError as error:
            if self._attempt.log is None:
                raise
            cause = str(error) or "an allocation failed"
            message = f"out of memory: {cause}. Use a smaller size, or a machine with more memory"
            raise self._plain_failure(InputError(message)) from None

    def _plain_failure(self, error: GpuperfError) -> BaseException:
        """A user's mistake shows its message, and no traceback of ours."""
        if isinstance(error, CompilerMissingError) and not self._settings.strict:
            return pytest.skip.Exception(str(error), _use_item_location=True)
        self._attempt.own_failure = pytest.fail.Exception(str(error), pytrace=False)
        return self._attempt.own_failure

    def _calls_not_made(self, log: "CallLog") -> str | None:
        """Only a test that has run whole shows which those are."""
        if self._attempt.has_failed or self._attempt.is_cut_short:
            return None
        return self._session.gate.baselines.calls_not_made(log.test, [name or "" for name in log.names])

    def _commit(self, item: pytest.Item) -> None:
        attempt, log, tuning = self._attempt, self._attempt.log, self._session.tuning
        if log and attempt.body_passed and not attempt.has_failed:
            log.warning = self._calls_not_made(log)
            log.pending.note_passed(is_complete=not attempt.is_cut_short)
            log.pending.commit()
        # A search across a test's parameters finds their recipes only now.
        for pending in tuning.after(item) if tuning else ():
            pending.commit()

    def _skips_what_the_base_gated(self, item: pytest.Item) -> bool:
        attempt, session = self._attempt, self._session
        has_made_calls = attempt.log and attempt.log.names
        if not (self._settings.base and attempt.is_skipped) or has_made_calls or session.usage_error:
            return False
        return bool(session.require_gate().baselines.calls_at_the_base(item.stash.get(TEST_ID, item.nodeid)))

    def _plain_data(self, item: pytest.Item) -> dict[str, object]:
        """For the test's last report, on which it also arrives from a pytest-xdist worker."""
        session, log = self._session, self._attempt.log
        data: dict[str, object] = {}
        if session.tuning:
            data["gpuperf_tuning"] = list(map(asdict, session.tuning.take_reports()))
        if self._settings.gating:
            data["gpuperf_files"] = [written.decode() for written in session.lookup.store.take_written()]
        if self._skips_what_the_base_gated(item):
            data["gpuperf_ungated"] = True
        if log:
            data["gpuperf"] = {
                "calls": list(map(asdict, log.final_reports())),
                "remarks": [remark for remark in (log.no_gpu, log.warning, *log.remarks) if remark],
                "kernels_seen": log.kernels_seen,
                "position": item.stash.get(POSITION, 0),
                "to_ship": log.to_ship,
            }
        return data
