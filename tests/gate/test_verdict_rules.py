"""Which comparison a build gets, and the verdict that each kind gives, as tables of plain values."""

import pytest
from support.stages import answer, build, entry, kernel, python, request, times_us, timing

from pytest_gpuperf.baselines.format import ReferenceBuild
from pytest_gpuperf.baselines.lookup import BaselineMatch
from pytest_gpuperf.gate import rules
from pytest_gpuperf.gate.checker import Finding
from pytest_gpuperf.gate.compare import compare
from pytest_gpuperf.gate.comparisons import plan_comparisons
from pytest_gpuperf.gate.drift import Drift
from pytest_gpuperf.gate.measure import Measured
from pytest_gpuperf.gate.race import Race
from pytest_gpuperf.model.observation import Habits
from pytest_gpuperf.verdicts import Verdict

RIGHT, WRONG = Finding(None, repeatable=True), Finding(Verdict.WRONG, ("`y` differs",))
WAITS = Finding(None, habits=Habits(waits=True))
OLD, NEW, OTHER = kernel("old"), kernel("new"), kernel("other")
BUSY = ("another process took 50% of the card's time",)
STEADY, SLOWER, FASTER = Drift(100, 101, False), Drift(100, 120, True), Drift(100, 80, False)
EXCUSED = Drift(100, 120, True, BUSY)
TO_OTHER = ReferenceBuild("other/vendor", OTHER.fingerprint, 2.0)


def plans_for(builds, entries, findings=None, *, gating=True, same_hardware=True, **asked):
    findings = {each.program.key: RIGHT for each in builds} | (findings or {})
    findings = {key: finding for key, finding in findings.items() if finding}
    baseline = BaselineMatch(entries, same_hardware)
    return plan_comparisons(builds, baseline, findings, request(**asked), gating=gating)


@pytest.mark.parametrize(
    ("today", "stored", "findings", "kind"),
    [
        (OLD, None, {}, "NoBaseline"),
        (OLD, entry(OLD, cache="warm"), {}, "NoBaseline"),
        (kernel(size=8), entry(OLD), {}, "NoBaseline"),
        (OLD, entry(OLD), {}, "SameBinary"),
        (kernel(checksum="2"), entry(OLD), {}, "SameBinary"),
        (NEW, entry(OLD), {}, "StoredBinary"),
        (kernel(block=64), entry(OLD), {}, "StoredBinary"),
        (python(), entry(OLD), {}, "StoredBinary"),
        (NEW, entry(OLD), {OLD.key: WRONG}, "Unreplayable"),
        (NEW, entry(python(), timing()), {}, "Unreplayable"),
        (python(), entry(python(), timing()), {}, "StoredSamples"),
        (python(), entry(python(), timing()), {python().key: None}, "NotGated"),
    ],
)
def test_the_kind_of_comparison(today, stored, findings, kind):
    (plan,) = plans_for([build(today)], {"vendor": stored} if stored else {}, findings)
    assert type(plan.comparison).__name__ == kind


@pytest.mark.parametrize(
    ("other_today", "findings", "kind"),
    [
        pytest.param(OTHER, {}, "StoredRatio", id="as recorded"),
        pytest.param(NEW, {}, "StoredRatio", id="edited, so its stored binary stands in"),
        pytest.param(OTHER, {OTHER.key: WRONG}, "StoredSamples", id="broken"),
        pytest.param(OTHER, {python().key: WAITS}, "StoredSamples", id="the callable now waits"),
        pytest.param(None, {}, "StoredSamples", id="gone"),
    ],
)
def test_a_stored_ratio_needs_its_reference_build(other_today, findings, kind):
    builds = [build(python())] + ([build(other_today, "other")] if other_today else [])
    entries = {"vendor": entry(python(), timing(reference_build=TO_OTHER)), "other/vendor": entry(OTHER)}
    comparison = plans_for(builds, entries, findings)[0].comparison
    assert type(comparison).__name__ == kind
    if kind == "StoredRatio":
        assert (comparison.question.baseline, comparison.question.limit) == (OTHER.key, pytest.approx(2.04))


@pytest.mark.parametrize(
    ("today", "same_hardware", "has_times"),
    [(OLD, True, True), (OLD, False, False), (kernel(checksum="2"), True, False), (python(checksum="2"), True, True)],
)
def test_stored_times_count_only_for_this_hardware_and_these_values(today, same_hardware, has_times):
    (plan,) = plans_for([build(today)], {"vendor": entry(OLD, timing())}, same_hardware=same_hardware)
    assert (plan.stored_timing is not None) == has_times


@pytest.mark.parametrize(
    ("gating", "is_exact", "own", "vendors", "falls_back"),
    [
        (False, False, WRONG, RIGHT, True),
        (True, False, WRONG, RIGHT, False),
        (False, False, WRONG, WRONG, False),
        (True, True, Finding(None, ulps_from_vendor=1), RIGHT, True),
        (True, True, Finding(None, ulps_from_vendor=1), Finding(None, repeatable=False), False),
        (True, False, Finding(None, ulps_from_vendor=1), RIGHT, False),
    ],
)
def test_which_builds_fall_back_on_the_vendors_code(gating, is_exact, own, vendors, falls_back):
    builds = [build(OLD), build(NEW, pipeline="optimized", gating=gating, is_exact=is_exact)]
    plan = plans_for(builds, {}, {OLD.key: vendors, NEW.key: own})[1]
    assert (plan.program, bool(plan.build.fallback)) == (OLD if falls_back else NEW, falls_back)


@pytest.mark.parametrize(
    ("today", "finding", "gating", "raced", "drift", "verdict"),
    [
        (NEW, WRONG, True, None, None, "wrong"),
        (NEW, WRONG, False, None, None, "wrong"),
        (NEW, RIGHT, False, None, None, "passed"),
        (NEW, None, False, None, None, "unchecked"),
        (NEW, RIGHT, True, None, None, "untimed"),
        (kernel("new", spills=8), None, True, None, None, "regressed"),
        (OLD, None, True, None, None, "unchanged"),
        (OLD, RIGHT, True, "passed", STEADY, "unchanged"),
        (OLD, RIGHT, True, "passed", SLOWER, "drifted"),
        (OLD, RIGHT, True, "passed", EXCUSED, "unchanged"),
        (NEW, RIGHT, True, "passed", STEADY, "passed"),
        (NEW, RIGHT, True, "improved", SLOWER, "drifted"),
        (NEW, RIGHT, True, "regressed", SLOWER, "regressed"),
        (NEW, RIGHT, True, "inconclusive", STEADY, "inconclusive"),
    ],
)
def test_the_verdict_against_a_stored_binary(today, finding, gating, raced, drift, verdict):
    (plan,) = plans_for([build(today)], {"vendor": entry(OLD, timing())}, {today.key: finding}, gating=gating)
    answers = {question: answer(raced, 1.0) for question in plan.questions}
    race = Race(times_us([OLD, today]), "stream", answers) if raced else None
    compared = compare(Measured([plan], race, {"vendor": drift} if drift else {}), request())
    assert compared.judgements["vendor"].verdict == verdict


@pytest.mark.parametrize(
    ("raced", "verdict", "lasting"),
    [("passed", "new", "unchanged"), ("regressed", "regressed", "regressed"), (None, "new", "unchanged")],
)
def test_a_broken_promise_outlasts_an_update(raced, verdict, lasting):
    plans = plans_for([build(OLD), build(NEW, pipeline="optimized")], {}, min_speedup=2)
    assert [plan.promise and plan.promise.limit for plan in plans] == [None, 0.5]
    race = Race(times_us([OLD, NEW]), "stream", {plans[1].promise: answer(raced, 0.6)}) if raced else None
    judgement = compare(Measured(plans, race), request(min_speedup=2)).judgements["optimized"]
    assert (judgement.verdict, judgement.lasting) == (verdict, lasting)


@pytest.mark.parametrize(
    ("old", "new", "same_toolkit", "verdict", "note"),
    [
        (OLD, kernel("new", spills=4), True, "regressed", "spills grew"),
        (OLD, kernel("new", local_bytes=4), True, "regressed", "local memory grew"),
        (OLD, kernel("new", spills=4), False, "untimed", "the machine code changed"),
        (kernel(spills=4), kernel("new", spills=4), True, "untimed", "the machine code changed"),
        (kernel(spills=None), kernel("new", spills=4), True, "untimed", "the machine code changed"),
        (OLD, kernel(block=64), True, "untimed", "the launch changed"),
    ],
)
def test_by_resources(old, new, same_toolkit, verdict, note):
    judgement = rules.by_resources(old, new, same_toolkit=same_toolkit)
    assert judgement.verdict == verdict
    assert note in judgement.notes[0]


@pytest.mark.parametrize(
    ("drift", "with_no_binary_to_leave", "with_a_binary_that_cannot_run"),
    [
        (None, "inconclusive", "inconclusive"),
        (STEADY, "passed", "inconclusive"),
        (FASTER, "improved", "inconclusive"),
        (SLOWER, "regressed", "regressed"),
        (EXCUSED, "inconclusive", "inconclusive"),
    ],
)
def test_by_samples(drift, with_no_binary_to_leave, with_a_binary_that_cannot_run):
    assert rules.by_samples(drift).verdict == with_no_binary_to_leave
    assert rules.by_samples_for_want_of_a_binary("it crashed", drift).verdict == with_a_binary_that_cannot_run


@pytest.mark.parametrize(
    ("raced", "ratio", "drift", "disturbances", "can_move", "verdict"),
    [
        ("passed", 2.0, STEADY, (), False, "passed"),
        ("regressed", 2.2, STEADY, (), False, "regressed"),
        ("regressed", 2.2, STEADY, BUSY, False, "inconclusive"),
        pytest.param("regressed", 2.2, STEADY, (), True, "inconclusive", id="the reference build got faster"),
        pytest.param("regressed", 2.2, Drift(100, 109, False), (), True, "regressed", id="it got slower itself"),
        pytest.param("improved", 1.6, STEADY, (), True, "passed", id="the reference build got slower"),
        pytest.param("improved", 1.6, FASTER, (), True, "improved", id="it got faster itself"),
        pytest.param("passed", 2.0, SLOWER, (), False, "drifted", id="both got slower"),
        pytest.param("passed", 2.0, EXCUSED, (), False, "passed", id="both got slower on a busy card"),
    ],
)
def test_by_ratio(raced, ratio, drift, disturbances, can_move, verdict):
    judgement = rules.by_ratio(answer(raced, ratio), TO_OTHER, drift, 0.02, disturbances, can_move=can_move)
    assert judgement.verdict == verdict


@pytest.mark.parametrize(
    ("method", "disturbances", "note"),
    [("stream", BUSY, "the card was disturbed"), ("averaged", (), "the events' own"), ("stream", (), "time: 100.0 us")],
)
def test_an_undecided_race_says_why(method, disturbances, note):
    judgement = rules.by_race(answer("inconclusive", 1.02), ([100], [102]), 0.02, method, disturbances)
    assert note in judgement.notes[-1]


@pytest.mark.parametrize(
    ("verdict", "was_raced", "withheld"),
    [("new", False, "inconclusive"), ("passed", True, "passed"), ("regressed", False, "regressed")],
)
def test_a_build_that_a_disturbed_card_kept_from_being_recorded(verdict, was_raced, withheld):
    assert rules.when_withheld(rules.Judgement(Verdict(verdict)), BUSY, was_raced=was_raced).verdict == withheld


@pytest.mark.parametrize(
    ("verdict", "lasting", "is_recorded", "has_warning", "fails_plainly", "fails_under_strict"),
    [
        ("unchanged", "unchanged", False, False, False, False),
        ("unchecked", "unchanged", False, False, False, False),
        ("unchanged", "unchanged", False, True, False, True),
        ("new", "unchanged", False, False, False, True),
        ("new", "unchanged", True, False, False, False),
        ("untimed", "unchanged", False, False, False, True),
        ("drifted", "unchanged", False, False, True, True),
        ("regressed", "unchanged", True, False, False, False),
        ("regressed", "regressed", True, False, True, True),
        ("wrong", "wrong", False, False, True, True),
    ],
)
def test_which_builds_fail(verdict, lasting, is_recorded, has_warning, fails_plainly, fails_under_strict):
    judgement = rules.Judgement(Verdict(verdict), lasting=Verdict(lasting))
    outcomes = [
        rules.standing(judgement, is_recorded=is_recorded, is_strict=is_strict, has_lasting_warning=has_warning)
        for is_strict in (False, True)
    ]
    assert [outcome is rules.Standing.FAILS for outcome in outcomes] == [fails_plainly, fails_under_strict]


@pytest.mark.parametrize(
    ("verdict", "lasting", "if_expected", "if_accepted"),
    [
        ("passed", "unchanged", "PASSES", "PASSES"),
        ("new", "unchanged", "PASSES", "ACCEPTED"),
        ("untimed", "unchanged", "PASSES", "ACCEPTED"),
        ("inconclusive", "unchanged", "FAILS", "ACCEPTED"),
        ("regressed", "unchanged", "FAILS", "ACCEPTED"),
        ("regressed", "regressed", "FAILS", "FAILS"),
        ("wrong", "wrong", "FAILS", "FAILS"),
    ],
)
def test_what_a_strict_run_lets_through_against_a_base(verdict, lasting, if_expected, if_accepted):
    judgement = rules.Judgement(Verdict(verdict), lasting=Verdict(lasting))
    assert rules.standing(judgement, is_expected=True, is_strict=True).name == if_expected
    assert rules.standing(judgement, is_accepted=True, is_strict=True).name == if_accepted
