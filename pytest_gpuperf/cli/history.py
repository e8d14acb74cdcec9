"""`gpuperf history`."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.baselines.snapshot import Snapshot
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.cli.output import say, say_table, with_progress
from pytest_gpuperf.cli.stored import Place, Selection, Stored, in_order
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.revisions.committed import CommittedBaselines, Update
from pytest_gpuperf.revisions.git import Repository
from pytest_gpuperf.settings import Settings

_FIGURES = ("median", "change", "registers", "spill bytes")
_BAR_WIDTH, _LONGEST_SUBJECT = 24, 50
# Blobs read at a time, which bounds the memory that a long history takes.
_BLOBS_AT_ONCE = 200


@dataclass(frozen=True)
class Version:
    commit: Update
    stored: Stored


def _selected_names(committed: CommittedBaselines, commits: list[Update], selection: Selection, root: Path) -> set[str]:
    """A file keeps its test for life, so its latest version tells whose it is."""
    latest = list({name: blob for commit in commits for name, blob in commit.blobs.items()}.items())
    names = set()
    for start in with_progress(range(0, len(latest), _BLOBS_AT_ONCE), "looking for the test"):
        group = dict(latest[start : start + _BLOBS_AT_ONCE])
        store = Snapshot(root, committed.contents(group))
        names |= {name for name in group if selection.takes(store, root / name)}
    return names


def _versions(committed: CommittedBaselines, selection: Selection, root: Path) -> dict[Place, list[Version]]:
    commits = committed.updates()
    names = _selected_names(committed, commits, selection, root)
    found: dict[Place, list[Version]] = {}

    def add(commit: Update, builds: dict[Place, Stored]) -> None:
        for place, stored in builds.items():
            versions = found.setdefault(place, [])
            if not versions or versions[-1].stored != stored:
                versions.append(Version(commit, stored))

    for commit in with_progress([commit for commit in commits if names & commit.blobs.keys()], "reading commits"):
        blobs = {name: blob for name, blob in commit.blobs.items() if name in names}
        then = Snapshot(root, committed.contents(blobs))
        add(commit, selection.builds(then, then.paths(), commit.name))
    now = Store(root)
    add(
        Update("uncommitted", "", "", {}),
        selection.builds(now, (path for path in now.paths() if selection.takes(now, path))),
    )
    return found


def _rows(versions: list[Version]) -> list[list[str]]:
    slowest_us, rows = max(version.stored.median_us or 0 for version in versions), []
    for before, version in zip([None, *versions], versions, strict=False):
        commit, stored = version.commit, version.stored
        bar = "#" * max(1, round(_BAR_WIDTH * stored.median_us / slowest_us)) if stored.median_us else ""
        change = stored.change_from(before.stored) if before else ""
        subject = commit.subject[:_LONGEST_SUBJECT]
        rows.append([commit.name, commit.date, stored.time, change, *stored.resources, bar, subject])
    return rows


def _plot(path: Path, series: dict[Place, list[Version]]) -> None:
    from pytest_gpuperf.report.charts import Moment
    from pytest_gpuperf.report.history import as_html, as_svg

    timelines = {
        f"{place.label}, {place.build}, on {place.hardware}": moments
        for place, versions in series.items()
        if (
            moments := [
                Moment(
                    f"{v.commit.name} {v.commit.date} {v.commit.subject}",
                    us,
                    f"{v.stored.method}, {v.stored.entry.cache}",
                )
                for v in versions
                if (us := v.stored.median_us)
            ]
        )
    }
    if not timelines:
        raise InputError("there is nothing to plot: these baselines were recorded with no GPU, and hold no times")
    render = as_svg if path.suffix.lower() == ".svg" else as_html
    try:
        write_atomically(path, render(timelines).encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    say(f"Wrote {path}")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.plot and arguments.plot.suffix.lower() not in (".svg", ".html"):
        raise InputError(f"--plot writes .svg or .html, not {arguments.plot.name}")
    repository, selection = Repository(settings.baselines), Selection.of(arguments, settings.root)
    selection.checks_binaries = False  # it shows no code
    found = _versions(CommittedBaselines(repository, settings.baselines), selection, settings.baselines)
    if not found:
        raise InputError(f"{settings.baselines} has never had a baseline{selection}. gpuperf show lists what it has.")
    series = {place: found[place] for place in in_order(found)}
    for place, versions in series.items():
        say(f"{place.label}, {place.build}, on {place.hardware}")
        say_table(["commit", "date", *_FIGURES, "time", "subject"], _rows(versions), _FIGURES)
        say("")
    if repository.is_shallow:
        say("This clone is shallow, so earlier commits may be missing: git fetch --unshallow")
    if arguments.plot:
        _plot(arguments.plot, series)
    return 0
