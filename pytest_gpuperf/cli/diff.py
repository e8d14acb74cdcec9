"""`gpuperf diff`."""

import argparse
from collections import Counter
from itertools import groupby

from pytest_gpuperf.baselines.replay import plan_replay
from pytest_gpuperf.baselines.store import Snapshot, Store
from pytest_gpuperf.cli.git import Repository
from pytest_gpuperf.cli.output import say, say_table, with_progress
from pytest_gpuperf.cli.stored import Place, Selection, Stored, in_order
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate.changes import build_changes, code_change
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
    if {each.code.cubin for each in before.launches} == {each.code.cubin for each in after.launches}:
        return "recorded again" if before.fingerprint == after.fingerprint else "launch changed"
    # The stored hash is only a claim. It is the binary that will run.
    return "code changed" if before.code_hash != after.code_hash else "binary changed"


def _explanation(old: Stored, new: Stored, settings: Settings, with_diff: bool) -> list[str]:
    before, after = old.entry, new.entry
    replay = plan_replay(before, after.program, after.cache)
    lines = []
    if replay.incomparable:
        lines.append(replay.incomparable)
    elif not replay.same_values:
        lines.append("the input values changed")
    lines += build_changes(before.program, after.program, (before.toolkit, after.toolkit), new.arch, in_full=False)
    if before.timing and after.timing:
        then, now = ({"method": timing.method, **timing.environment} for timing in (before.timing, after.timing))
        lines += [f"{name}: {then[name]} -> {value}" for name, value in now.items() if then.get(name, value) != value]
        if before.timing.busy_us != after.timing.busy_us:
            work = ("not traced" if t.busy_us is None else f"{t.busy_us:.1f} us" for t in (before.timing, after.timing))
            lines.append(f"the GPU's work: {' -> '.join(work)}")
    if _kind(old, new) in ("code changed", "binary changed"):
        code = code_change(before.program, after.program, settings.cache_dir, with_diff=with_diff)
        if code:
            lines += [code.mix, *code.diff]
    return lines


def _row(place: Place, old: Stored | None, new: Stored | None) -> list[str]:
    change = new.change_from(old) if old and new else ""
    return [place.label, place.build, old.time if old else "", new.time if new else "", change, _kind(old, new)]


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    repository, selection = Repository(settings.baselines), Selection.of(arguments, settings.root)
    revisions = _revisions(repository, arguments.old, arguments.new)
    files = [repository.files(name) if name else Store(settings.baselines).files() for name in revisions]
    stores = [Snapshot(settings.baselines, side) for side in files]
    if not any(selection.takes(store, path) for store in stores for path in store.paths()):
        advice = "gpuperf show lists what there is" if any(files) else "Name the folder with --baselines"
        raise InputError(f"neither side has any baselines{selection} in {settings.baselines}. {advice}.")

    def builds(revision: str | None, side: dict[str, bytes | str]) -> dict[Place, Stored]:
        differing = {name: content for name, content in side.items() if files[0].get(name) != files[1].get(name)}
        store = Snapshot(settings.baselines, differing)
        paths = [path for path in store.paths() if selection.takes(store, path)]
        return selection.builds(store, with_progress(paths, "reading baselines"), revision)

    old, new = map(builds, revisions, files)
    changed = [place for place in in_order(old | new) if old.get(place) != new.get(place)]
    explained = {
        place: _explanation(old[place], new[place], settings, arguments.sass)
        for place in with_progress([place for place in changed if place in old and place in new], "comparing")
    }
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
