"""What training code needs of a callable's run. With PyTorch, its tensors stay on the CPU here."""

import functools
import random
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_gpuperf import Function, InOut
from pytest_gpuperf.capture.gradients import Gradients
from pytest_gpuperf.capture.reach import reachable_arrays
from pytest_gpuperf.capture.repeating import SavedTensors, seeded
from pytest_gpuperf.subjects.given import read_subjects
from pytest_gpuperf.workload.passed import as_passed


class Foreign:
    def __dlpack__(self): ...


class Refusing:
    def __getattribute__(self, name):
        raise ReferenceError


class Layer:
    def __init__(self):
        self.weight, self.myself = Foreign(), self

    def forward(self):
        return GLOBAL


GLOBAL, UNUSED = Foreign(), Foreign()


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="pip install torch")


def is_nobodys(address):
    return False


def names_from(function):
    return {name for name, _ in reachable_arrays([("f", function)])}


def test_arrays_are_named_as_the_code_reaches_them():
    x, held, refusing = Foreign(), SimpleNamespace(table={"k": [np.ones(1), Foreign()]}), Refusing()
    layer, default, keyword = Layer(), Foreign(), Foreign()

    def step(bias=default, scale=None):
        return x, held, refusing, layer, [GLOBAL for _ in "once"]

    assert names_from(functools.partial(step, scale=keyword)) == {
        *("x", "held.table[k][1]", "layer.weight", "bias", "scale", "GLOBAL")
    }
    assert names_from(layer.forward) == {"f.weight", "GLOBAL"}


def test_a_variable_that_is_not_set_yet_hides_no_other():
    def step():
        return a_later_one, x

    x = Foreign()
    assert names_from(step) == {"x"}
    a_later_one = None


def test_each_run_draws_the_same_numbers_and_the_test_its_own():
    random.seed(1)
    draws = []
    for _ in range(2):
        with seeded():
            draws.append(random.random())
    assert (draws[0], random.random()) == (draws[1], random.Random(1).random())


def test_dropout_drops_the_same_elements(torch):
    masks = []
    for _ in range(2):
        with seeded():
            masks.append(torch.nn.functional.dropout(torch.ones(100)))
    assert torch.equal(*masks)
    assert not torch.equal(masks[0], torch.nn.functional.dropout(torch.ones(100)))


def test_a_modules_weights_have_their_usual_names(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))
    model(torch.ones(2)).sum().backward()
    assert names_from(lambda: model) == {"model.0.weight", "model.0.weight.grad"}


@pytest.mark.parametrize("zeroes", [True, False])
def test_a_training_step_starts_from_the_same_weights_and_gives_its_gradients(torch, zeroes):
    layer, x = torch.nn.Linear(4, 4), torch.randn(3, 4)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
    expected = torch.autograd.grad(layer(x).square().sum(), list(layer.parameters()))

    def step():
        if zeroes:
            optimizer.zero_grad()
        layer(x).square().sum().backward()
        optimizer.step()

    roots, weights = [("step", step)], []
    saved, gradients = SavedTensors(roots, step, is_nobodys), Gradients(roots, ())
    for _ in range(2):
        saved.restore()
        gradients.note_start()
        step()
        assert list(map(torch.equal, gradients.written(), expected)) == [True, True]
        weights.append(layer.weight.detach().clone())
    assert torch.equal(*weights)


def test_restoring_a_tensor_leaves_a_retained_graph_valid(torch):
    x = torch.ones(4, requires_grad=True)
    y = (x * x).sum()
    saved = SavedTensors([("x", x)], lambda: x.data.add_(1), is_nobodys)
    saved.restore()
    assert torch.autograd.grad(y, x)[0].tolist() == [2] * 4


def views_of(torch, invocation):
    """As a device makes them, but on the host."""
    (hosted,) = read_subjects(invocation).callables.values()
    passed = list(map(as_passed, hosted.args))
    arrays = [getattr(each.array, "array", each.array) for each in passed]
    return passed, [each.as_tensor(torch.from_numpy(array)) for each, array in zip(passed, arrays, strict=True)]


def test_strided_views_keep_their_strides_and_share_their_storage(torch):
    gate, up = torch.arange(24.0).reshape(4, 6).chunk(2, -1)
    passed, views = views_of(torch, Function(torch.mul)(gate, up))
    assert passed[0].array is passed[1].array
    assert [view.stride() for view in views] == [(6, 1)] * 2
    assert all(map(torch.equal, views, (gate, up)))


def test_requires_grad_is_kept(torch):
    leaf = torch.ones(2, 3, requires_grad=True)
    _, views = views_of(torch, Function(print)(leaf, leaf.t(), InOut(leaf), leaf.detach()))
    assert [(view.requires_grad, view.is_leaf) for view in views] == [(True, True)] * 3 + [(False, True)]


@pytest.mark.parametrize(("module", "library"), [("jaxlib._jax", "jax"), ("cupy", "cupy")])
def test_jaxs_arrays_come_back_as_jaxs(module, library):
    array = type("Array", (Foreign,), {"__module__": module})()
    assert Function(lambda x: x)(array).library == library
