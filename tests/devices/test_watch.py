"""The watch on a card, with stand-ins for NVML's answers and for the spinning kernel."""

import itertools
import os
from types import SimpleNamespace

import pynvml
import pytest

from pytest_gpuperf.devices.cuda import nvml, watch

UUID = "061b9d5423e45e7fe07c0283afaf9836"
OURS, STRANGER = SimpleNamespace(pid=os.getpid()), SimpleNamespace(pid=2**30)
QUIET = {
    "Init": lambda: None,
    "SystemGetDriverVersion": lambda: "580.1",
    "DeviceGetHandleByPciBusId": lambda bus: "card",
    "DeviceGetMaxClockInfo": lambda card, kind: 2000,
    "DeviceGetClockInfo": lambda card, kind: 2000,
    "DeviceGetCurrentClocksEventReasons": lambda card: 0,
    "DeviceGetEnforcedPowerLimit": lambda card: 700_000,
    "DeviceGetComputeRunningProcesses": lambda card: [OURS],
}


class Nvml:
    """Whatever it has no answer for is not supported."""

    NVMLError = pynvml.NVMLError

    def __init__(self, answers):
        self._answers = answers

    def __getattr__(self, name):
        def unsupported(*arguments):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

        assert name in vars(pynvml), f"NVML has no {name}"
        return self._answers.get(name.removeprefix("nvml"), unsupported)


class Card:
    """`pauses` are the shares of each spin that other processes take."""

    def __init__(self, pauses=(), during_race=(0.0, 0.0)):
        self._pauses, self._seen, self.spun_s = iter(pauses), during_race, 0.0

    def spin(self, seconds):
        self._seen, self.spun_s = (seconds, seconds * next(self._pauses, 0)), self.spun_s + seconds

    def take_pauses(self):
        seen, self._seen = self._seen, (0.0, 0.0)
        return seen


@pytest.fixture
def look(monkeypatch):
    def conditions(card=None, base=QUIET, **answers):
        monkeypatch.setattr(nvml, "pynvml", Nvml(base | answers))
        watching = watch.Watch(card or Card(), nvml.Monitor("0000:01:00.0", UUID))
        for _ in range(3):
            watching.read_clock()
        return watching.conditions()

    monkeypatch.setattr(watch, "_MPS_PATIENCE_S", 0.2)
    return conditions


def test_an_unsupported_query_is_recorded_as_unknown(monkeypatch):
    monkeypatch.setattr(nvml, "pynvml", Nvml({name: ask for name, ask in QUIET.items() if "MaxClock" not in name}))
    expected = {"driver": "580.1", "max_sm_clock_mhz": "unknown", "power_limit_w": "700"}
    assert nvml.Monitor("0000:01:00.0", UUID).environment() == expected


def test_a_card_that_is_ours_alone_takes_only_a_glance(look):
    card = Card()
    conditions = look(card)
    assert (conditions.disturbances, conditions.sm_clock_mhz) == ((), 2000)
    assert card.spun_s < 0.05


def test_a_process_that_holds_memory_but_does_no_work_is_no_disturbance(look):
    assert not look(DeviceGetComputeRunningProcesses=lambda card: [OURS, STRANGER]).disturbances


def test_a_burst_after_a_lull_is_seen_and_its_process_is_named(look):
    (seen,) = look(
        Card([0] * 6 + [0.5] * 3), DeviceGetComputeRunningProcesses=lambda card: [OURS, STRANGER]
    ).disturbances
    assert f"pid {STRANGER.pid}" in seen


def test_work_that_ended_with_the_race_is_seen(look):
    assert "took 50%" in look(Card(during_race=(0.05, 0.025))).disturbances[0]


def test_one_pause_only_prolongs_the_watch(look):
    card = Card(during_race=(0.008, 0.002))
    assert not look(card).disturbances
    assert card.spun_s > 0.02
    assert look(Card(itertools.repeat(0.5))).disturbances


def test_a_compositor_is_no_disturbance(look):
    assert not look(
        Card(itertools.repeat(0.02)), DeviceGetGraphicsRunningProcesses=lambda card: [STRANGER]
    ).disturbances


def test_with_no_nvml_at_all_other_work_is_still_seen(look):
    assert not look(base={}).disturbances
    assert look(Card([0] * 6 + [0.5] * 3), base={}).disturbances


@pytest.mark.parametrize(
    ("mhz", "reasons", "said"),
    [
        (1200, pynvml.nvmlClocksEventReasonSwThermalSlowdown, "throttled to 1200 MHz by heat"),
        (900, pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown, "power brake"),
        (900, pynvml.nvmlClocksEventReasonHwSlowdown, "hardware slowdown"),
        (1950, pynvml.nvmlClocksEventReasonSwThermalSlowdown, None),
        (1500, pynvml.nvmlClocksEventReasonSwPowerCap, None),
        (1200, pynvml.nvmlClocksEventReasonApplicationsClocksSetting, None),
    ],
)
def test_throttling_counts_when_it_lowers_the_clock_and_is_not_the_kernels_own_load(look, mhz, reasons, said):
    conditions = look(DeviceGetClockInfo=lambda *_: mhz, DeviceGetCurrentClocksEventReasons=lambda card: reasons)
    assert [said in text for text in conditions.disturbances] == [True] * bool(said)
    assert conditions.power_capped == (reasons == pynvml.nvmlClocksEventReasonSwPowerCap)


def test_a_clock_that_moves_is_a_disturbance(look):
    clocks = iter([600, 900, 2000])
    assert "between 900 and 2000 MHz" in look(DeviceGetClockInfo=lambda *_: next(clocks)).disturbances[0]


@pytest.mark.parametrize(("percents", "said"), [([80, 80, 0], None), ([60], "60% busy"), (None, "cannot tell")])
def test_mps_clients_cause_no_pauses_so_the_card_is_watched_while_we_idle(look, percents, said):
    answers = {"DeviceGetMPSComputeRunningProcesses": lambda card: [OURS, STRANGER]}
    if percents:
        readings = itertools.chain(percents, itertools.repeat(percents[-1]))
        answers["DeviceGetUtilizationRates"] = lambda card: SimpleNamespace(gpu=next(readings))
    assert [said in text for text in look(**answers).disturbances] == [True] * bool(said)


def test_a_mig_slice_ignores_other_slices_processes_but_not_the_power_they_draw(look):
    mig = {
        "DeviceGetMigMode": lambda card: [1, 1],
        "DeviceGetHandleByUUID": {"MIG-061b9d54-23e4-5e7f-e07c-0283afaf9836": "slice"}.get,
        "DeviceGetMPSComputeRunningProcesses": lambda handle: [] if handle == "slice" else [OURS, STRANGER],
    }
    assert not look(**mig).disturbances
    capped = {"DeviceGetClockInfo": lambda *_: 1500, "DeviceGetCurrentClocksEventReasons": lambda card: 0x4}
    assert "all slices share" in look(**mig, **capped).disturbances[0]
