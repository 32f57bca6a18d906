"""Logits, done, state and values on a device give what they give on the host."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import assert_identical, hash_step, lazy_device, random_table

import sbs_fast as sbs

TABLE = random_table(7, dtype=np.float32)


class Lazy:
    def __init__(self):
        self.device, self.torch = lazy_device(), pytest.importorskip("torch")

    def put(self, array):
        return self.torch.as_tensor(array).to(self.device)

    def get(self, tensor):
        assert tensor.device.type == "lazy"
        return tensor.cpu().numpy()


class Strict:
    """A simulated device of array-api-strict, which NumPy may not read."""

    def __init__(self):
        self.library = pytest.importorskip("array_api_strict")
        self.device = self.library.Device("device1")

    def put(self, array):
        return self.library.asarray(np.array(array), device=self.device)

    def get(self, array):
        assert array.device == self.device
        return np.from_dlpack(array)


class Host:
    put = get = staticmethod(np.asarray)


@pytest.fixture(params=[Lazy, Strict])
def device(request):
    return request.param()


def step_on(device):
    def step(beams):
        hashes = hash_step(device.get(beams.state["hashes"]), beams.last)
        state = {"hashes": device.put(hashes)}
        return device.put(TABLE[hashes]), state, device.put(hashes % 9 == 4)

    return step


def options_on(device):
    return {
        "max_length": 4,
        "bos": 1,
        "eos": 0,
        "batch": 2,
        "state": {"hashes": device.put(np.array([3, 8]))},
        "stop": lambda tokens, _: device.put(tokens.sum(axis=1) == 9),
    }


def own_loop(step, **options):
    search = sbs.StochasticBeamSearch(3, seed=1, **options)
    while not search.done:
        search.advance(step(search.beams))
    return search.result()


def rounds(step, **options):
    sampler = sbs.Sampler(step, seed=1, **options)
    return [sampler.draw(3), sampler.collect(2, key=len), sampler.draw(3)]


SEARCHES = {
    "stochastic": lambda step, **options: sbs.stochastic_beam_search(step, 3, seed=1, **options),
    "beam": lambda step, **options: sbs.beam_search(step, 3, **options),
    "greedy": sbs.greedy_search,
    "own loop": own_loop,
    "sampler": rounds,
}


@pytest.mark.parametrize("name", SEARCHES)
def test_searches(device, name):
    found, expected = (SEARCHES[name](step_on(each), **options_on(each)) for each in (device, Host))
    assert_identical(found, expected)


def test_adaptive_rounds(device):
    def run(on):
        sampler = sbs.AdaptiveSampler(step_on(on), seed=1, **options_on(on))
        first = sampler.draw(3)
        sampler.reinforce(first, on.put(first.lengths - 2.0))
        return sampler.draw(3, prefix=on.put(np.array([[2], [3]])))

    assert_identical(run(device), run(Host))


def test_flat_functions_and_ragged_rows(device):
    def run(on):
        logits, log_probs = on.put(TABLE[:3]), on.put(-np.arange(3.0))
        return [
            sbs.beam_step(logits, log_probs, 4),
            sbs.stochastic_step(logits, log_probs, log_probs, 4, rng=np.random.default_rng(1)),
            sbs.gumbel_top_k(logits, 2, seed=1),
            sbs.top_k(logits, 2),
            sbs.beam_search(
                lambda b: [on.put(TABLE[t, 2:]) for t in b.last], 2, max_length=2, bos=1
            ),
        ]

    assert_identical(run(device), run(Host))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [4, [4, 2]])
def test_estimates_and_gradient_weights_stay_on_the_device(device, k, dtype):
    batch = None if k == 4 else 2
    samples = sbs.stochastic_beam_search(
        lambda beams: TABLE[beams.last], k, max_length=3, bos=1, batch=batch, seed=1
    )
    values = samples.tokens.sum(axis=-1).astype(dtype)
    calls = [(sbs.estimate, method) for method in ("unbiased", "normalized", "unordered")]
    for function, method in [*calls, *((sbs.reinforce_weights, call[1]) for call in calls[1:])]:
        found = device.get(function(samples, device.put(values), method))
        assert found.dtype == dtype
        assert found == pytest.approx(function(samples, values, method), rel=1e-5)


def test_bfloat16_logits_on_a_device():
    lazy = Lazy()
    table = lazy.torch.tensor(TABLE).bfloat16()
    found, expected = (
        sbs.beam_search(lambda beams, to=to: table[beams.last].to(to), 3, max_length=4, bos=1)
        for to in ("lazy", "cpu")
    )
    assert_identical(found, expected)


def test_state_on_a_device_without_64_bit_indices():
    library = Strict().library
    state = library.asarray([5], device=library.Device("no_x64"))
    seen = []
    sbs.beam_search(lambda b: seen.append(b.state) or TABLE[: len(b)], 3, max_length=2, state=state)
    assert (seen[1].shape, seen[1].device) == ((3,), state.device)


def test_a_meta_tensor_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="logits is on the meta device"):
        sbs.greedy_search(lambda _: torch.zeros(1, 4, device="meta"), max_length=3)


class OnGpu:
    """Gives its values only to a DLPack consumer that asks for them on the host."""

    def __init__(self, array):
        self.array, self.copies = array, 0

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0) or self.array is None:
            raise BufferError("no copy")
        self.copies += 1
        return self.array.__dlpack__(**options)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs NumPy 2.1")
def test_logits_on_a_gpu_are_copied_once_a_step():
    logits = OnGpu(np.array([[0.0, 1.0]]))
    assert sbs.greedy_search(lambda _: logits, max_length=3).tokens.tolist() == [[1, 1, 1]]
    assert logits.copies == 3


def test_an_array_that_cannot_leave_its_device_is_named():
    with pytest.raises(ValueError, match="logits cannot be copied from its device"):
        sbs.greedy_search(lambda _: OnGpu(None), max_length=3)


class Rows:
    """It has a shape and takes an index array, and no more."""

    def __init__(self, hashes):
        self.hashes, self.shape = hashes, hashes.shape

    def __getitem__(self, index):
        return Rows(self.hashes[index])


@dataclass
class Record:
    """It has a shape too, but its index picks a field."""

    hashes: np.ndarray

    @property
    def shape(self):
        return self.hashes.shape

    def __getitem__(self, field):
        return (self.hashes,)[field]


def search_with_state(wrap, unwrap, axis=0):
    def step(beams):
        hashes = hash_step(unwrap(beams.state).ravel(), beams.last)
        return TABLE[hashes], wrap(np.expand_dims(hashes, 1 - axis % 2))

    state = wrap(np.expand_dims([3, 8], 1 - axis % 2))
    options = {"max_length": 5, "bos": 1, "eos": 0, "batch": 2, "seed": 1}
    return sbs.stochastic_beam_search(step, 4, state=state, state_axis=axis, **options)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_state_may_be_any_object_that_takes_an_index_array(axis):
    found = search_with_state(lambda hashes: [Rows(hashes)], lambda state: state[0].hashes, axis)
    assert_identical(found, search_with_state(np.asarray, np.asarray))


def test_a_dataclass_with_a_shape_is_gathered_field_by_field():
    found = search_with_state(Record, lambda state: state[0])
    assert_identical(found, search_with_state(np.asarray, np.asarray))


def test_state_may_be_a_tensorclass():
    torch, tensordict = pytest.importorskip("torch"), pytest.importorskip("tensordict")

    @tensordict.tensorclass
    class State:
        hashes: torch.Tensor

    def unwrap(state):
        assert state.batch_size == state.hashes.shape
        return state.hashes.numpy()

    found = search_with_state(lambda x: State(torch.tensor(x), batch_size=x.shape), unwrap)
    assert_identical(found, search_with_state(np.asarray, np.asarray))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("where", ["cpu", "lazy"])
def test_state_may_be_a_tensordict(where, axis):
    torch, tensordict = Lazy().torch, pytest.importorskip("tensordict")

    def wrap(hashes):
        nested = {"inner": {"hashes": torch.tensor(hashes)}}
        return tensordict.TensorDict(nested, batch_size=hashes.shape, device=where)

    def unwrap(state):
        assert state["inner", "hashes"].device.type == where
        return state["inner", "hashes"].cpu().numpy()

    assert_identical(
        search_with_state(wrap, unwrap, axis), search_with_state(np.asarray, np.asarray)
    )
