"""A kernel as the function `thread`, which stops wherever it must wait, and whose every access is checked."""

import ctypes
from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, integers, number, text
from pytest_gpuperf.sass.llvm.layout import (
    GLOBAL_BASE,
    LOCAL_BASE,
    MAILBOX_BYTES,
    SHARED_BASE,
    Context,
    Fault,
    Frame,
    NativeVariable,
    Site,
    State,
)
from pytest_gpuperf.sass.llvm.suspension import kept_values
from pytest_gpuperf.sass.llvm.writer import Typed, Writer, llvm_type, word

FRAME, CONTEXT = Typed("ptr", "%frame"), Typed("ptr", "%context")
_SLOT_BYTES = 8


class ThreadWriter(Writer):
    """A value that outlives a suspension is stored in the frame where it is made, and loaded where it is used."""

    def __init__(self, function: func.FuncOp, variables: Sequence[NativeVariable]) -> None:
        super().__init__(function, {})
        self._variable_bytes = {variable.symbol: variable.size_bytes for variable in variables}
        self.local_bytes = number(function, "local_bytes")
        first, kept = ctypes.sizeof(Frame) + self.local_bytes, kept_values(function)
        self._slots = {value: first + _SLOT_BYTES * index for index, value in enumerate(kept)}
        self.request_offset = first + _SLOT_BYTES * len(kept)
        self.sites: list[Site] = []
        self.starts = {"shared": SHARED_BASE + number(function, "shared_base"), "local": LOCAL_BASE}
        self._resumptions: list[str] = []
        self._faults: list[str] = []
        self._aggregate_bytes: dict[str, int] = {}

        self.start("entry")
        self._memory, self._shared = (self.get("ptr", CONTEXT, f.offset) for f in (Context.memory, Context.shared))
        self._memory_bytes = self.get("i64", CONTEXT, Context.memory_bytes.offset)
        self._shared_bytes = self.get("i32", CONTEXT, Context.shared_bytes.offset)
        index = self.get("i32", FRAME, Frame.index.offset)
        self.lane = self.binary("and", index, 31)
        first_lane = self.binary("mul", self.binary("and", index, -32), MAILBOX_BYTES)
        self.inbox = self.offset(self.get("ptr", CONTEXT, Context.inbox.offset), first_lane)
        self._read_parameters()
        self._resume = self.get("i32", FRAME, Frame.resume.offset)
        self._dispatch = len(self.lines)

    def _read_parameters(self) -> None:
        start = self.get("ptr", CONTEXT, Context.parameters.offset)
        spans = zip(*(integers(self.function, f"parameter_{name}") for name in ("offsets", "sizes")), strict=True)
        for argument, (offset, size) in zip(self.entry.args, spans, strict=True):
            if argument.type == sass.AGGREGATE:
                self.values[argument] = self.offset(start, offset)
                self._aggregate_bytes[self.values[argument].name] = size
            else:
                self.values[argument] = self.get(llvm_type(argument.type), start, offset)

    @property
    def frame_bytes(self) -> int:
        """Once the function is written."""
        request_bytes = 4 * max((site.words for site in self.sites), default=0)
        return -(-(self.request_offset + request_bytes) // 16) * 16

    def get(self, kind: str, base: Typed, offset: Typed | int) -> Typed:
        return self.emit(kind, f"load {kind}, {self.offset(base, offset)}, align 1")

    def put(self, value: Typed, base: Typed, offset: int) -> None:
        self.emit("void", f"store {value}, {self.offset(base, offset)}, align 1")

    def put_words(self, values: Sequence[Typed], offset: int) -> int:
        """Into the frame, one after another. Returns how many words they take."""
        count = 0
        for value in values:
            is_long = value.type == "i64"
            self.put(value if is_long else self.cast("zext", value, "i32"), FRAME, offset + 4 * count)
            count += 2 if is_long else 1
        return count

    def posted(self, lane: Typed, index: Typed | int = 0, kind: str = "i32") -> Typed:
        """What a lane sent when the warp last met, from this word on."""
        offset = 4 * index if isinstance(index, int) else self.binary("shl", index, 2)
        return self.get(kind, self.inbox, self.binary("add", self.binary("mul", lane, MAILBOX_BYTES), offset))

    def address_of_variable(self, symbol: str) -> Typed:
        table = self.get("ptr", CONTEXT, Context.variables.offset)
        return self.get("i64", table, 8 * list(self._variable_bytes).index(symbol))

    def use(self, value: Value) -> Typed:
        return (
            self.get(llvm_type(value.type), FRAME, self._slots[value]) if value in self._slots else super().use(value)
        )

    def define(self, value: Value, made: Typed) -> None:
        super().define(value, made)
        if value in self._slots:
            self.put(made, FRAME, self._slots[value])

    def leave(self) -> None:
        self.emit("void", f"ret i32 {State.DONE.value}")

    def suspend(self, state: State, mask: Typed | None = None, sent: Sequence[Typed] = ()) -> Typed:
        """Returns the lanes that met. Nothing made before this may be used after it, except through `use`."""
        if mask:
            self.put(mask, FRAME, Frame.mask.offset)
        self.put_words(sent, Frame.outbox.offset)
        self._resumptions.append(self.fresh("resume"))
        self.put(word(len(self._resumptions)), FRAME, Frame.resume.offset)
        self.emit("void", f"ret i32 {state.value}")
        self.start(self._resumptions[-1])
        return self.get("i32", FRAME, Frame.group.offset)

    def fail_unless(self, is_sound: Typed, op: Operation, fault: Fault, address: Typed, size: int) -> None:
        sound, failed, result = self.fresh("sound"), self.fresh("fault"), self.fresh()
        report = (
            f"{CONTEXT}, i32 {fault.value}, i32 {number(op, 'at')}, {self.cast('sext', address, 'i64')}, i32 {size}"
        )
        self._faults += [f"{failed}:", f"  {result} = call i32 @fault({report})", f"  ret i32 {result}"]
        self.emit("void", f"br {is_sound}, label %{sound}, label %{failed}")
        self.start(sound)

    def locate(self, op: Operation, space: str, address: Typed, size: int, aggregate: Typed | None = None) -> Typed:
        """The pointer for an address, which must be aligned and inside its space."""
        if space == "generic":
            sizes = (Typed("i64", str(n)) for n in (size, self.starts["shared"], self.local_bytes))
            pointer = self.call("locate", "ptr", FRAME, CONTEXT, address, *sizes, declare=False)
            self.fail_unless(self.compare("ne", pointer, "null"), op, Fault.GENERIC, address, size)
            return pointer
        offset = address
        if space == "global":
            start, limit, offset = self._memory, self._memory_bytes, self.binary("sub", address, GLOBAL_BASE)
        elif space == "shared":
            start, limit = self._shared, self._shared_bytes
        elif aggregate:
            start, limit = aggregate, word(self._aggregate_bytes[aggregate.name])
        elif space == "constant":
            bank = text(op, "bank")
            start = self.offset(self._memory, self.binary("sub", self.address_of_variable(bank), GLOBAL_BASE))
            limit = word(self._variable_bytes[bank])
        else:
            start, limit = self.offset(FRAME, ctypes.sizeof(Frame)), word(self.local_bytes)
        # Rotated, a misaligned offset is a huge one.
        shift = Typed(offset.type, str(size.bit_length() - 1))
        is_sound = self.compare("ult", self.intrinsic("fshr", offset, offset, shift), self.binary("lshr", limit, shift))
        self.fail_unless(is_sound, op, Fault[space.upper()], address, size)
        return self.offset(start, offset)

    def definition(self) -> str:
        self.write_blocks()
        cases = " ".join(f"i32 {at}, label %{label}" for at, label in enumerate(self._resumptions, 1))
        self.lines.insert(self._dispatch, f"  switch {self._resume}, label %b0 [{cases}]")
        frame = f"ptr noalias dereferenceable({self.frame_bytes}) %frame"
        head = f"define i32 @thread({frame}, ptr noalias %context) nounwind {{"
        return "\n".join([head, *self.lines, *self._faults, "}"])
