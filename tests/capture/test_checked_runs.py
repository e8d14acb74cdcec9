"""A callable's checked runs as the GPU's device makes them, but with CUDA mocked and PyTorch's tensors on the CPU."""

from types import SimpleNamespace
from unittest.mock import MagicMock
from weakref import WeakKeyDictionary

import numpy as np
import pytest

from pytest_gpuperf import Function, InOut, Out
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.devices.cuda import callables, local
from pytest_gpuperf.devices.cuda.l2 import Persistence
from pytest_gpuperf.devices.returned import ordered
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.model.poisons import ALL_ONES
from pytest_gpuperf.subjects.callables import callable_builds
from pytest_gpuperf.subjects.given import read_subjects
from pytest_gpuperf.workload.binding import bind

torch = pytest.importorskip("torch", reason="pip install torch")


class Requests(local._LocalRequests):
    def __init__(self, main, **variants):
        subjects = read_subjects(main, variants)
        self._workload = bind({}, None, subjects.callables)
        self.programs = [build.program for build in callable_builds(subjects, self._workload)]
        self.memory, self._saved = np.zeros((8, 64), "u1"), WeakKeyDictionary()
        self.card, self._persistence = MagicMock(hold_expired=True), Persistence(None)
        self.card.owns = lambda address: 0 <= address - self.memory.ctypes.data < self.memory.size
        self.place(self.memory[:4])

    def place(self, rows):
        self._callables, self._buffers = {}, {}
        for row, (name, buffer) in zip(rows, self._workload.buffers.items(), strict=False):
            data = row[: buffer.size_bytes]
            self._buffers[name] = SimpleNamespace(buffer=buffer, data=data, span=Span(data.ctypes.data, data.size))

    def _load(self, program):
        def restore(*poison):
            for name, contents in self._workload.contents.items():
                self._buffers[name].data[:] = contents

        return SimpleNamespace(
            prepare=restore, restore=restore, buffers=[self._buffers[b.name] for b in program.buffers]
        )

    def results(self, position=0):
        return [array.tolist() for array in ordered(self._prepared(self.programs[position], ALL_ONES)._result())]

    def habits_of(self, position=0):
        self.results(position)
        return self.habits(self.programs[position])


@pytest.fixture(autouse=True)
def _no_cuda(monkeypatch):
    def view_of(held, passed, library):
        return passed.as_tensor(torch.from_numpy(held.data.view("f4")).view(held.buffer.shape))

    for name, stand_in in {"cupy": MagicMock(), "driver": MagicMock(), "checked": id, "view_of": view_of}.items():
        monkeypatch.setattr(callables, name, stand_in)


def test_variants_that_share_tensors_start_from_the_same_values():
    x = torch.ones(2)
    requests = Requests(lambda: x.mul_(2), other=lambda: x.add_(x))
    requests.habits_of(0)
    assert [requests.results(position) for position in (1, 0, 1)] == [[[2, 2]]] * 3


def test_a_backward_pass_gives_the_gradients_of_its_arguments_and_weights():
    weight = torch.full((2,), 3.0, requires_grad=True)
    requests = Requests(Function(lambda x: (x * weight).sum().backward())(torch.ones(2, requires_grad=True)))
    assert [requests.results() for _ in range(2)] == [[[3, 3], [1, 1]]] * 2


def test_gradients_that_it_only_reads_are_no_results():
    weight = torch.ones(2, requires_grad=True)
    weight.grad, optimizer = torch.ones(2), torch.optim.SGD([weight], lr=0.1)
    requests = Requests(optimizer.step)
    with pytest.raises(InputError, match="returned None"):
        requests.returned(requests.programs[0])


def test_gradients_beside_a_returned_loss_are_counted_as_unread():
    weight = torch.ones(2, requires_grad=True)

    def step():
        loss = weight.sum()
        loss.backward()
        return loss

    assert Requests(step).habits_of().unread_gradients == 1


def test_a_view_that_it_keeps_is_not_written_once_its_buffer_is_gone():
    kept = {}
    requests = Requests(Function(lambda x: 2 * kept.setdefault("x", x))(torch.ones(4)))
    requests.results()
    requests.memory[:] = 0
    requests.place(requests.memory[4:])
    requests.results()
    assert not requests.memory[:4].any()


def test_one_that_autograd_refuses_runs_without_requires_grad():
    weight = torch.nn.Parameter(torch.ones(2))
    for invocation in (Function(lambda w: w.mul_(2))(InOut(weight)), Function(torch.mul)(weight, 2, out=Out(2, "f4"))):
        requests = Requests(invocation)
        assert requests.habits_of().refuses_gradients
        requests.results()
        assert [held.data.view("f4").tolist() for held in requests._buffers.values()][-1] == [2, 2]


def test_one_that_raises_either_way_shows_its_first_error():
    def broken(x):
        raise KeyError(x.requires_grad)

    with pytest.raises(DeviceFaultError, match="KeyError: True"):
        Requests(Function(broken)(torch.ones(2, requires_grad=True))).results()


def test_a_lazy_module_can_be_reached():
    layer = torch.nn.LazyLinear(2)
    requests = Requests(lambda: layer(torch.ones(1, 2)))
    assert requests.results() == requests.results()
