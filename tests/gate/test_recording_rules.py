"""What an update stores, and when it is written, as tables of plain values."""

import numpy as np
import pytest
from support.stages import build, built, entry, kernel, python, times_us, timing

from pytest_gpuperf.baselines.format import Baseline, ReferenceBuild
from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.devices.protocol import Conditions
from pytest_gpuperf.gate.checker import Finding
from pytest_gpuperf.gate.compare import Compared
from pytest_gpuperf.gate.comparisons import BuildUnderTest, NoBaseline, SameBinary, StoredRatio, StoredSamples
from pytest_gpuperf.gate.measure import Measured
from pytest_gpuperf.gate.pending import PendingWrites
from pytest_gpuperf.gate.race import Question, Race
from pytest_gpuperf.gate.record import Recorded, record, should_record
from pytest_gpuperf.gate.rules import Judgement
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.observation import Habits
from pytest_gpuperf.verdicts import BuildReport, CallReport, Verdict

OLD, NEW = kernel("old"), kernel("new")
STORED = entry(OLD, timing())
CARD = Hardware("NVIDIA Card", "sm_90", 132)
RECIPE = Recipe(False, {"k.unroll": 4}, "13.0", "a", "b")


def modes_that_record(plan, verdict, stored, today, was_judged=True):
    modes = ("all", "new")
    return [mode for mode in modes if should_record(mode, plan, Verdict(verdict), stored, today, was_judged=was_judged)]


@pytest.mark.parametrize(
    ("verdict", "stored", "today", "modes"),
    [
        ("new", None, entry(NEW), ["all", "new"]),
        ("regressed", None, entry(NEW), ["all"]),
        ("wrong", None, entry(NEW), []),
        ("crashed", STORED, entry(NEW), []),
        ("improved", STORED, entry(NEW, timing()), ["all", "new"]),
        ("passed", STORED, entry(NEW, timing()), ["all"]),
        ("regressed", STORED, entry(NEW, timing()), ["all"]),
        ("inconclusive", STORED, entry(NEW, timing()), ["all"]),
        ("untimed", entry(OLD), entry(NEW), ["all"]),
        ("new", STORED, entry(OLD, timing(), cache="warm"), ["all", "new"]),
        ("unchanged", STORED, entry(OLD, timing(103)), []),
        ("drifted", STORED, entry(OLD, timing(120)), ["all"]),
        ("unchanged", STORED, entry(OLD, timing(), toolkit="13.1"), ["all"]),
        ("unchanged", STORED, entry(kernel(checksum="2"), timing()), ["all"]),
        ("unchanged", entry(OLD), STORED, ["all"]),
        ("unchecked", None, entry(python()), []),
    ],
)
def test_which_updates_record_a_build(verdict, stored, today, modes):
    plan = BuildUnderTest(build(today.program), None, SameBinary())
    assert modes_that_record(plan, verdict, stored, today) == modes


def test_a_gain_over_other_hardware_replaces_no_entry_as_new():
    plan = BuildUnderTest(build(NEW), None, SameBinary())
    assert modes_that_record(plan, "improved", STORED, entry(NEW, timing()), was_judged=False) == ["all"]


def to_other(ratio, fingerprint="a"):
    return timing(reference_build=ReferenceBuild("other/vendor", fingerprint, ratio))


BY_RATIO = StoredRatio(Question("other", "own", 2.04, 1.96), to_other(2).reference_build, can_move=False)


@pytest.mark.parametrize(
    ("comparison", "verdict", "then", "now", "modes"),
    [
        (StoredSamples(), "passed", timing(), timing(105), []),
        (StoredSamples(), "regressed", timing(), timing(130), ["all"]),
        (StoredSamples(), "improved", timing(), timing(70), ["all", "new"]),
        pytest.param(StoredSamples(), "passed", timing(), timing(busy_us=50), ["all"], id="gains a trace"),
        pytest.param(StoredSamples(), "improved", timing(busy_us=50), timing(70), [], id="would lose its trace"),
        pytest.param(StoredSamples(), "passed", timing(), to_other(2), ["all"], id="gains a reference build"),
        (BY_RATIO, "passed", to_other(2), to_other(2.01), []),
        pytest.param(BY_RATIO, "passed", to_other(2), to_other(1.5), ["all", "new"], id="the ratio moved"),
        pytest.param(BY_RATIO, "passed", to_other(2), to_other(2, "b"), ["all", "new"], id="the other was recorded"),
        (BY_RATIO, "regressed", to_other(2), to_other(2.2), ["all"]),
    ],
)
def test_which_updates_record_a_build_that_has_only_times(comparison, verdict, then, now, modes):
    plan = BuildUnderTest(build(python()), Finding(None, habits=Habits(waits=then.busy_us is not None)), comparison)
    assert modes_that_record(plan, verdict, entry(python(), then), entry(python(), now)) == modes


def recorded(builds, entries, mode, disturbances=(), **more):
    plans = [BuildUnderTest(each, Finding(None), NoBaseline()) for each in builds]
    race = Race(times_us([each.program for each in builds]), "stream", {})
    measured = Measured(plans, race, conditions=Conditions(disturbances))
    compared = Compared({each.name: Judgement(Verdict.NEW) for each in builds})
    return record(built(builds, entries, **more), measured, compared, mode)


@pytest.mark.parametrize(
    ("mode", "compiled_variants", "kept"),
    [
        ("all", ("",), {"vendor", "lift"}),
        ("all", ("", "tiled"), {"vendor", "lift", "tiled/lift"}),
        ("all", (), {"vendor"}),
        ("new", ("",), {"vendor", "lift", "tiled/lift"}),
        (None, ("",), set()),
    ],
)
def test_which_entries_of_other_builds_stay(mode, compiled_variants, kept):
    entries = {"lift": STORED, "tiled/lift": STORED}
    assert set(recorded([build(NEW)], entries, mode, compiled_variants=compiled_variants).entries) == kept


def test_a_disturbed_card_withholds_the_entry_and_keeps_the_old_one():
    result = recorded([build(NEW)], {"vendor": STORED}, "all", disturbances=("heat",))
    assert result == Recorded({"vendor": STORED}, withheld=frozenset({"vendor"}), is_disturbed=True)


def test_a_ratio_is_stored_to_a_binary_that_the_same_update_records():
    result = recorded([build(python()), build(NEW, "other")], {}, "all")
    assert result.entries["vendor"].timing.reference_build == ReferenceBuild(
        "other/vendor", NEW.fingerprint, 1.0, (1, 1)
    )


@pytest.mark.parametrize(
    ("mode", "ending", "report", "calls", "has_recipe"),
    [
        ("all", "complete", {}, {""}, True),
        ("all", "cut short", {}, {"", "gone"}, True),
        ("new", "complete", {}, {"", "gone"}, True),
        (None, "complete", {}, {"gone"}, True),
        ("all", "failed", {}, {"gone"}, False),
        pytest.param("all", "complete", {"failed": True}, {"gone"}, False, id="it caught the failure"),
        pytest.param("all", "complete", {"disturbances": ("heat",)}, {"gone"}, True, id="disturbed"),
    ],
)
def test_what_a_test_writes_once_it_has_ended(tmp_path, mode, ending, report, calls, has_recipe):
    store = Store(tmp_path)
    store.save(Baseline("test", CARD, {"gone": {"vendor": STORED}}))
    before = store.files()
    row = BuildReport("vendor", "new", recorded=bool(mode), failed=report.get("failed", False))
    call = CallReport("test", None, CARD.name, "new", (row,))

    pending = PendingWrites("test", store, mode)
    pending.add(
        CARD, call, Recorded({"vendor": entry(NEW)}, is_disturbed="disturbances" in report, found_recipe=RECIPE)
    )
    if ending != "failed":
        pending.note_passed(is_complete=ending == "complete")
    assert store.files() == before
    pending.commit()

    assert set(store.load(CARD.name, "test").calls) == calls
    assert (store.load_recipes(CARD.name, "test") is not None) == has_recipe
    (written,) = pending.as_written(call).builds
    assert (written.recorded, written.withheld) == ("" in calls, "disturbances" in report)


def test_a_renamed_test_inherits_all_recipes_but_those_that_it_has_found_anew(tmp_path):
    store, old = Store(tmp_path), Recipe(True, {}, "13.0", "a", "a")
    pending = PendingWrites("test", store, "all")
    pending.add(CARD, CallReport("test", "a", CARD.name, "new", ()), Recorded(found_recipe=RECIPE))
    inherited = Recorded(inherited_recipes={"a": old, "b": old, "not reached": old})
    pending.add(CARD, CallReport("test", "b", CARD.name, "new", ()), inherited)
    pending.note_passed(is_complete=False)
    pending.commit()
    assert store.load_recipes(CARD.name, "test").calls == {"a": RECIPE, "b": old, "not reached": old}


def test_a_name_of_numpys_is_stored_as_text(tmp_path):
    store = Store(tmp_path)
    store.save(Baseline("test", CARD, {np.str_("small"): {"vendor": STORED}}))
    assert list(store.load(CARD.name, "test").calls) == ["small"]
