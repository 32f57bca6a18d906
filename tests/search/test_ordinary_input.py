"""What users pass without a second thought."""

import numpy as np
import pytest
from support import assert_identical, fixed_step, output_of

import sbs_fast as sbs

LOGITS = np.array([2, 0, 1, 1])


def draw(step, **options):
    return sbs.stochastic_beam_search(step, 5, max_length=3, **{"seed": 1} | options)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_integer_logits(dtype):
    integers, floats = LOGITS.astype(dtype), LOGITS.astype(float)
    assert_identical(draw(fixed_step(integers)), draw(fixed_step(floats)))
    assert_identical(draw(lambda beams: [[2, 0, 1, 1]] * len(beams)), draw(fixed_step(floats)))
    assert_identical(sbs.gumbel_top_k(integers, 2, seed=1), sbs.gumbel_top_k(floats, 2, seed=1))
    assert_identical(sbs.beam_step([integers], [0], 2), sbs.beam_step([floats], [0], 2))


def test_top_k_of_0_is_off():
    assert_identical(draw(fixed_step(LOGITS), top_k=0), draw(fixed_step(LOGITS)))


def test_a_torch_generator_is_a_seed_that_advances():
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(3)
    first, second = (draw(fixed_step(LOGITS), seed=generator) for _ in range(2))
    assert first.seed != second.seed
    assert_identical(first, draw(fixed_step(LOGITS), seed=generator.manual_seed(3)))


def test_a_sharded_jax_array():
    pytest.importorskip("jax")
    code = """
        import jax, numpy as np, sbs_fast as sbs
        from jax.sharding import NamedSharding, PartitionSpec
        sharding = NamedSharding(jax.make_mesh((2,), ("a",)), PartitionSpec(None, "a"))
        logits = jax.device_put(np.array([[0.0, 1, 3, 2]]), sharding)
        print(len(logits.devices()), sbs.greedy_search(lambda _: logits, max_length=1).tokens)
    """
    assert output_of(code, XLA_FLAGS="--xla_force_host_platform_device_count=2") == "2 [[2]]"
