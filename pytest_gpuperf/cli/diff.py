"""`gpuperf diff`."""

import argparse
from collections import Counter
from itertools import groupby

from pytest_gpuperf.baselines.programs import keeps_binaries_apart
from pytest_gpuperf.baselines.snapshot import Snapshot
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.cli.git import Repository
from pytest_gpuperf.cli.output import say, say_table, with_progress
from pytest_gpuperf.cli.stored import Place, Selection, Stored, in_order, not_at_hand
from pytest_gpuperf.errors import BaselineError, InputError
from pytest_gpuperf.gate.changes import build_changes, code_change
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.settings import Settings

_FIGURES = ("before", "after", "change")


def _revisions(repository: Repository, old: str, new: str | None) -> tuple[str, str | None]:
    dots = next((dots for dots in ("...", "..") if dots in old), None)
    if dots is None:
        return old, new
    if new:
        raise InputError(f"give either {old} or two revisions, not both")
    first, second = (side or "HEAD" for side in old.split(dots, 1))
    return repository.merge_base(first, second) if dots == "..." else first, second


def _kind(old: Stored | None, new: Stored | None) -> str:
    if old is None or new is None:
        return "added" if new else "removed"
    before, after = old.entry.program, new.entry.program
    if {each.code.binary for each in before.launches} == {each.code.binary for each in after.launches}:
        return "recorded again" if before.fingerprint == after.fingerprint else "launch changed"
    # The stored hash is only a claim. It is the binary that will run.
    return "code changed" if before.code_hash != after.code_hash else "binary changed"


def _codes_to_compare(program: Program, other: Program) -> list[Code]:
    """Of a captured program only those that the other lacks, as each takes a whole module to disassemble."""
    if not keeps_binaries_apart(program):
        return program.codes
    shared = {(code.binary, code.entry) for code in other.codes if keeps_binaries_apart(other)}
    return [code for code in program.codes if (code.binary, code.entry) not in shared]


def _code_lines(old: Stored, new: Stored, settings: Settings, with_diff: bool) -> list[str]:
    """Raises BaselineError."""
    before = old.code_of(_codes_to_compare(old.entry.program, new.entry.program))
    after = new.code_of(_codes_to_compare(new.entry.program, old.entry.program))
    lines = []
    if old.entry.program.captured_from and new.entry.program.captured_from:
        names = [", ".join(code.kernel for code in side.codes) or "none" for side in (before, after)]
        lines.append(f"kernels that differ: {' -> '.join(names)}")
    if reason := not_at_hand(before, after):
        lines.append(f"instructions: not compared, as {reason}")
    elif code := code_change(before, after, settings.cache_dir, with_diff=with_diff):
        lines += [code.mix, *code.diff]
    return lines


def _explanation(old: Stored, new: Stored) -> list[str]:
    before, after = old.entry, new.entry
    replay = new.replay_of(old)
    lines = []
    if replay.incomparable:
        lines.append(replay.incomparable)
    elif not replay.same_values:
        lines.append("the input values changed")
    lines += build_changes(before.program, after.program, (before.toolkit, after.toolkit), new.arch, in_full=False)
    if before.timing and after.timing:
        then, now = ({"method": timing.how, **timing.environment} for timing in (before.timing, after.timing))
        lines += [f"{name}: {then[name]} -> {value}" for name, value in now.items() if then.get(name, value) != value]
        if before.timing.busy_us != after.timing.busy_us:
            work = ("not traced" if t.busy_us is None else f"{t.busy_us:.1f} us" for t in (before.timing, after.timing))
            lines.append(f"the GPU's work: {' -> '.join(work)}")
    for name, now_stored in new.callable_facts.items():
        if (was_stored := old.callable_facts[name]) != now_stored:
            lines.append(f"{name}: {was_stored or 'none'} -> {now_stored or 'none'}")
    return lines


def _row(place: Place, old: Stored | None, new: Stored | None) -> list[str]:
    change = new.change_from(old) if old and new else ""
    return [place.label, place.build, old.time if old else "", new.time if new else "", change, _kind(old, new)]


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    repository, selection = Repository(settings.baselines), Selection.of(arguments, settings.root)
    revisions = _revisions(repository, arguments.old, arguments.new)
    files = [repository.files(name) if name else Store(settings.baselines).files() for name in revisions]
    stores = [Snapshot(settings.baselines, side, cache_dir=settings.cache_dir) for side in files]
    if not any(selection.takes(store, path) for store in stores for path in store.paths()):
        advice = "gpuperf show lists what there is" if any(files) else "Name the folder with --baselines"
        raise InputError(f"neither side has any baselines{selection} in {settings.baselines}. {advice}.")

    differing = {settings.baselines / name for name in files[0] | files[1] if files[0].get(name) != files[1].get(name)}

    def builds(revision: str | None, store: Store) -> dict[Place, Stored]:
        paths = [path for path in store.paths() if path in differing and selection.takes(store, path)]
        return selection.builds(store, with_progress(paths, "reading baselines"), revision)

    old, new = map(builds, revisions, stores)
    changed = [place for place in in_order(old | new) if old.get(place) != new.get(place)]
    explained = {}
    for place in with_progress([place for place in changed if place in old and place in new], "comparing"):
        explained[place] = _explanation(old[place], new[place])
        if _kind(old[place], new[place]) in ("code changed", "binary changed"):
            try:
                explained[place] += _code_lines(old[place], new[place], settings, arguments.sass)
            except BaselineError as error:
                selection.report(error)
    for hardware, group in groupby(changed, key=lambda place: place.hardware):
        places = list(group)
        say(f"hardware: {hardware}")
        say_table(["test", "build", *_FIGURES, "what"], [_row(at, old.get(at), new.get(at)) for at in places], _FIGURES)
        for place in filter(explained.get, places):
            say("", f"{place.label}, {place.build}", *(f"  {line}" for line in explained[place]))
        say("")
    counts = Counter(_kind(old.get(place), new.get(place)) for place in changed)
    between = f"from {revisions[0]} to {revisions[1] or 'the working tree'}"
    if counts:
        say(f"Builds {between}: {', '.join(f'{count} {kind}' for kind, count in sorted(counts.items()))}.")
    else:
        say(f"No {'readable ' * selection.saw_damage}baseline{selection} differs {between}.")
    if any(old[place].median_us and new[place].median_us for place in explained):
        say("These are stored times, from separate runs: cards of one model differ by up to 5%.")
    return int(selection.saw_damage)
