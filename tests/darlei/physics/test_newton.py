import jax
import mujoco
import numpy as np
import pytest

from darlei.physics import newton
from darlei.physics.world import world_spec

pytestmark = pytest.mark.usefixtures("unoptimised")

solve = jax.jit(newton.solve)


def test_a_mass_on_a_spring_worked_out_by_hand():
    """2x = −20 + 6 (2 − x) gives x = −1. Pulled upward, the mass leaves the constraint behind."""
    ones = np.ones((1, 1, 2), np.float32)
    force = np.array([[-20.0, 20.0]])
    x, pushes = solve(2 * ones, ones, 6 * ones[0], 2 * ones[0], force, 0 * force, 2)
    np.testing.assert_allclose([x[0], pushes[0]], [[-1, 10], [18, 0]], atol=1e-5)


@pytest.mark.parametrize("rows", [64, 96])
def test_it_finds_what_mujoco_finds_for_a_tumbling_creature(quadruped, rows):
    model, rng, problems = world_spec(quadruped).compile(), np.random.default_rng(0), []
    data = mujoco.MjData(model)
    for step in range(600):
        if step % 10 == 0:
            data.ctrl = rng.normal(0, 0.1, model.nu)
        start, inertia = data.qacc_warmstart.copy(), np.zeros((model.nv, model.nv))
        mujoco.mj_step(model, data)
        mujoco.mj_fullM(model, data, inertia)
        idle = 0, rows - data.nefc
        jacobian = np.pad(data.efc_J.reshape(-1, model.nv), (idle, (0, 0)))
        by_row = (np.pad(x, idle) for x in (data.efc_D, data.efc_aref, data.efc_force))
        problems.append(
            (inertia, jacobian, *by_row, np.array([data.qfrc_smooth, start, data.qacc]))
        )
    *given, forces, vectors = (np.stack(part, axis=-1) for part in zip(*problems, strict=True))
    assert np.count_nonzero(forces, axis=0).max() >= 8
    x, found = solve(*given, *vectors[:2], 10)
    np.testing.assert_allclose(x, vectors[2], atol=0.05)
    np.testing.assert_allclose(found, forces, atol=0.5)
