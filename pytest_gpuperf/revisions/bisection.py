"""Chooses the commits to try, in any history. `git bisect` would keep its state in the user's repository."""

from collections.abc import Sequence

from pytest_gpuperf.revisions.git import Commit


class Bisection:
    """A set of commits is an integer with a bit for each, which keeps a long history small."""

    def __init__(self, commits: Sequence[Commit]) -> None:
        """Parents come first. The last is bad, and all that came before the first is good."""
        self._commits = commits
        self._bits = {commit.name: 1 << position for position, commit in enumerate(commits)}
        self._histories: dict[str, int] = {}  # each commit with its ancestors
        for commit in commits:
            history = self._bits[commit.name]
            for parent in commit.parents:
                history |= self._histories.get(parent, 0)
            self._histories[commit.name] = history
        self.earliest_bad = commits[-1]
        self._suspects = self._histories[self.earliest_bad.name]
        self._skipped: set[Commit] = set()

    @property
    def suspects(self) -> list[Commit]:
        """Those that may be the first bad one."""
        return [commit for commit in self._commits if self._bits[commit.name] & self._suspects]

    def _rank(self, commit: Commit) -> int:
        """How many suspects would be left if it were bad."""
        return (self._histories[commit.name] & self._suspects).bit_count()

    def next_to_try(self) -> Commit | None:
        suspects = self.suspects
        untried = [commit for commit in suspects if commit != self.earliest_bad and commit not in self._skipped]
        # One broken commit is usually mended by the next. Two may lie in a long stretch, so keep away from them.
        skipped = [self._rank(commit) for commit in suspects if commit in self._skipped]
        avoided = [0, len(suspects), *(skipped if len(skipped) > 1 else [])]
        return max(untried, key=lambda commit: min(abs(self._rank(commit) - rank) for rank in avoided), default=None)

    def mark_good(self, commit: Commit) -> None:
        self._suspects &= ~self._histories[commit.name]

    def mark_bad(self, commit: Commit) -> None:
        self._suspects &= self._histories[commit.name]
        self.earliest_bad = commit

    def skip(self, commit: Commit) -> None:
        self._skipped.add(commit)
