"""Asynchronous copies in PTX, and the mbarriers that they report to. Lifted code for a GPU is never in a cluster."""

from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import flag, number, text
from pytest_gpuperf.sass.llvm.inline_ptx import PtxWriter, group
from pytest_gpuperf.sass.llvm.writer import Lowering, Results, Typed

_SOURCES = {"shared": "shared::cta", "global": "global"}
_TARGETS = {"shared": "shared::cluster", "global": "global"}
_COMPLETIONS = {"shared": "mbarrier::complete_tx::bytes", "global": "bulk_group"}


def _family(op: Operation) -> str:
    return "cp.async.bulk" if flag(op, "bulk") else "cp.async"


class CopyInstructions:
    def __init__(self, writer: PtxWriter) -> None:
        self._w = writer
        self.lowerings: dict[type[Operation], Lowering] = {
            sass.Copy: self._copy,
            sass.BulkCopy: self._bulk_copy,
            sass.TensorCopy: self._tensor_copy,
            sass.CommitCopies: lambda op: writer.effect(op, f"{_family(op)}.commit_group;", ()),
            sass.WaitForCopies: lambda op: writer.effect(op, f"{_family(op)}.wait_group {number(op, 'pending')};", ()),
            sass.InitMbarrier: lambda op, *given: self._on(op, "mbarrier.init.shared.b64 [$0], $1;", *given),
            sass.InvalidateMbarrier: lambda op, mbarrier: self._on(op, "mbarrier.inval.shared.b64 [$0];", mbarrier),
            sass.Arrive: self._arrive,
            sass.ArriveAfterCopies: self._arrive_after_copies,
            sass.TestPhase: self._test_phase,
        }

    def _copy(self, op: Operation, target: Typed, source: Typed, copies: Typed) -> None:
        w, size, prefetch = self._w, number(op, "size"), f".L2::{number(op, 'prefetch')}B" * flag(op, "prefetch")
        operands = [w.plain_address("shared", target), w.plain_address("global", source)]
        if copies.name != "-1":
            operands.append(w.binary("xor", copies, "true") if copies.type == "i1" else copies)
        head = f"cp.async.{'cg' if flag(op, 'bypasses') else 'ca'}.shared.global{prefetch}"
        w.effect(op, f"{head} [$0], [$1], {size}{', $2' * len(operands[2:])};", operands)

    def _start(self, op: Operation, head: str, listed: str, operands: list[Typed], rest: tuple[Typed, ...]) -> None:
        """Ends either kind of bulk copy: `rest` has its mbarrier, blocks and cache policy, where it has them."""
        head += f".{_COMPLETIONS[text(op, 'target')]}"
        if text(op, "target") == "shared":
            listed += f", [${len(operands)}]"
            operands.append(self._w.plain_address("shared", rest[0]))
        if flag(op, "multicasts"):
            head += ".multicast::cluster"
            listed += f", ${len(operands)}"
            operands.append(self._w.cast("trunc", rest[1], "i16"))
        if flag(op, "hinted"):
            head += ".L2::cache_hint"
            listed += f", ${len(operands)}"
            operands.append(rest[-1])
        self._w.effect(op, f"{head} {listed};", operands)

    def _bulk_copy(self, op: Operation, target: Typed, source: Typed, size: Typed, *rest: Typed) -> None:
        target_space, source_space = text(op, "target"), text(op, "source")
        operands = [self._w.plain_address(target_space, target), self._w.plain_address(source_space, source), size]
        head = f"cp.async.bulk.{_TARGETS[target_space]}.{_SOURCES[source_space]}"
        self._start(op, head, "[$0], [$1], $2", operands, rest)

    def _tensor_copy(self, op: Operation, tile: Typed, tensor_map: Typed, *more: Typed) -> None:
        axes = number(op, "axes")
        operands = [self._w.plain_address("shared", tile), tensor_map, *more[:axes]]
        tensor = f"[$1, {group(2, axes)}]"
        if text(op, "target") == "shared":
            spaces, listed = "shared::cluster.global", f"[$0], {tensor}"
        else:
            spaces, listed = "global.shared::cta", f"{tensor}, [$0]"
        self._start(op, f"cp.async.bulk.tensor.{axes}d.{spaces}", listed, operands, more[axes:])

    def _on(self, op: Operation, code: str, mbarrier: Typed, *operands: Typed) -> Results:
        return self._w.effect(op, code, [self._w.plain_address("shared", mbarrier), *operands])

    def _arrive(self, op: Operation, mbarrier: Typed, count: Typed) -> Results:
        if not flag(op, "arrives"):
            action = "expect_tx" if flag(op, "expects") else "complete_tx"
            return self._on(op, f"mbarrier.{action}.shared.b64 [$0], $1;", mbarrier, count)
        action = "arrive_drop" if flag(op, "drops") else "arrive"
        action += ".expect_tx" if flag(op, "expects") else ""
        listed = "$0, [$1], $2" if op.results else "_, [$0], $1"
        return self._on(op, f"mbarrier.{action}.shared.b64 {listed};", mbarrier, count)

    def _arrive_after_copies(self, op: Operation, mbarrier: Typed) -> None:
        self._on(op, f"cp.async.mbarrier.arrive{'' if flag(op, 'extra') else '.noinc'}.shared.b64 [$0];", mbarrier)

    def _test_phase(self, op: Operation, mbarrier: Typed, parity: Typed) -> Results:
        action = "try_wait" if flag(op, "tries") else "test_wait"
        return self._on(op, f"mbarrier.{action}.parity.shared.b64 $0, [$1], $2;", mbarrier, parity)
