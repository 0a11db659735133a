import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lerl.config import load_gin
from lerl.cpu.kernels import while_in_one_kernel
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up


@pytest.mark.parametrize(
    ("change", "is_one_kernel"),
    [
        (lambda x, weights: x.at[x[0].argmax()].set(jnp.tanh(x[1] @ weights)), True),
        # XLA finds by itself that the weights are not used.
        (lambda x, weights: jnp.concatenate([x, weights])[:64] + 1, True),
        # It would refuse each of these.
        (lambda x, weights: x @ weights, False),
        (lambda x, weights: x - x.sum(axis=0), False),
        (lambda x, weights: jnp.sort(x), False),
        (lambda x, weights: x.at[x[:2].argmax(axis=1), 0].set(0), False),
    ],
)
def test_a_loop_gives_the_same_numbers_whether_or_not_it_is_one_kernel(change, is_one_kernel):
    def run(while_loop, x, weights, count):
        def step(carry):
            return change(*carry[:2]), carry[1], carry[2] - 1

        return while_loop(lambda carry: carry[2] > 0, step, (x, weights, count))

    arguments = *np.random.default_rng(0).standard_normal((2, 64, 64), np.float32) / 8, 2
    run = jax.jit(run, static_argnums=0)
    lowered = run.lower(while_in_one_kernel, *arguments)
    compiled = lowered.compile()
    assert_allclose(compiled(*arguments)[0], run(jax.lax.while_loop, *arguments)[0], atol=1e-5)
    assert ("xla_cpu_small_call" in lowered.as_text()) == is_one_kernel
    # XLA may also mark a small loop by itself.
    assert "xla_cpu_small_call" in compiled.as_text() or not is_one_kernel


@pytest.mark.skipif(len(jax.devices()) > 1 or jax.default_backend() != "cpu", reason="not one CPU")
@pytest.mark.parametrize("file", ["dqn_cartpole", "dqn_minatar"])
def test_the_substeps_of_a_small_agent_are_one_kernel(file, monkeypatch):
    """One operation that is not known to be safe costs these agents a third of their speed."""

    class MarkedError(Exception):
        pass

    def stop_at_the_mark(*_, **__):
        raise MarkedError

    monkeypatch.setattr("lerl.cpu.kernels.set_xla_metadata", stop_at_the_mark)
    trainer = Trainer(set_up(load_gin([f"gin_configs/lerl/{file}.gin"]).experiment))
    with pytest.raises(MarkedError):
        trainer.iterate(trainer.found(), lambda steps: None)
