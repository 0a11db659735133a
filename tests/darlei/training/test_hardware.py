import os
import subprocess
import sys
import types

import mujoco
import pytest

import darlei
from darlei.training import costs
from darlei.training.costs import choose_hardware, describe_hardware
from lerl.common.errors import InputError


class Drums(darlei.Rules):
    """MJX has no collision between a cylinder and a box."""

    def furnish(self, world):
        world.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(1, 1, 1), pos=(9, 0, 1))
        drum = world.worldbody.add_body(pos=(5, 0, 1))
        drum.add_freejoint()
        drum.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=(0.2, 0.2, 0))


DRUMS = [f"import {__name__}", "Task.name = @Drums"]


def paper(*bindings):
    return darlei.from_gin(["gin_configs/darlei/paper_gpu.gin"], bindings)


@pytest.mark.parametrize(
    ("cores", "bindings", "backend", "device", "reason"),
    [
        (16, [], "mjx", "H100", "mjx would make 1,000,000 steps"),
        (64, [], "mujoco", "H100", "mujoco 1,920,000 on 64 cores"),
        (16, ["Lifetime.num_envs = 2048"], "mujoco", "H100", "mjx would make 250,000"),
        (16, ["Lifetime.num_steps = 200_000"], "mujoco", "H100", "mjx would make 160,000"),
        (16, ["Arena.radius = 5"], "mujoco", "H100", "mjx would make 62,500"),
        (16, ["Physics.model = 'implicit'"], "mujoco", "H100", "mjx would make 62,500"),
        (16, ["Lifetime.num_envs = 64"], "mujoco", "cpu", "mujoco 480,000"),
        (16, DRUMS, "mujoco", "H100", "mjx cannot simulate this task"),
        (64, ["Physics.backend = 'mjx'"], "mjx", "H100", ""),
    ],
)
def test_auto_weighs_a_gpu_against_the_cores(cores, bindings, backend, device, reason, monkeypatch):
    card = types.SimpleNamespace(device_kind="H100")
    jax = types.SimpleNamespace(devices=lambda: [card], local_device_count=lambda: 1)
    monkeypatch.setattr(costs, "jax", jax)
    monkeypatch.setattr("darlei.physics.backends._platform", lambda: "cuda")
    monkeypatch.setattr("lerl.common.machine.available_cores", lambda: cores)
    import darlei.physics.mjx_backend  # noqa: F401  It must not find Warp missing for good.

    monkeypatch.setitem(sys.modules, "warp", None)
    chosen = choose_hardware(paper(*bindings))
    assert (chosen.backend, chosen.device) == (backend, device)
    assert reason in chosen.reason


@pytest.mark.parametrize(
    ("gpus", "expected"), [(0, ("mujoco", "cpu")), (0.5, ("warp", "Ray's GPUs"))]
)
def test_on_ray_auto_follows_what_the_workers_ask_for(gpus, expected):
    workers = darlei.Workers(executor="ray", gpus=gpus)
    assert choose_hardware(darlei.Experiment(workers=workers))[:2] == expected


def test_the_log_says_where_and_why():
    said = describe_hardware({"backend": "mujoco", "backend_reason": "it is so"}, "H100")
    assert said == "Physics: mujoco on cpu, with the updates on H100, since it is so."


def test_a_task_that_mjx_cannot_simulate_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match=r"'mjx' cannot simulate this task: .*CYLINDER"):
        darlei.run_experiment(paper(*DRUMS, "Physics.backend = 'mjx'"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


ON_TWO_DEVICES = """
import jax, numpy as np, darlei
from darlei.learning import lifetime, loop
from darlei.learning.job import Job
from darlei.morphology import grow_founders

places, learn = set(), loop.learn

def watched(state, trajectory, *others):
    learned = learn(state, trajectory, *others)
    places.add((trajectory.action.device.id, learned[2].device.id))
    return learned

loop.learn = watched
sizes = ["num_envs = 64", "horizon = 64", "num_steps = 8192", "fitness_episodes = 1"]
bindings = [f"Lifetime.{size}" for size in sizes] + ["PPO.hidden_sizes = (4,)"]
settings = darlei.from_gin([], [*bindings, "Task.episode_steps = 9"]).lifetime_config
with jax.default_device(jax.devices()[1]):
    job = Job(0, 0, *grow_founders(1, np.random.default_rng(0)), settings)
    print(lifetime.train_lifetime(job).status, places)
"""


def test_beside_mujoco_large_updates_run_on_the_workers_own_device(quick_compilation):
    variables = (
        os.environ | quick_compilation | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    )
    said = subprocess.check_output([sys.executable, "-c", ON_TWO_DEVICES], env=variables, text=True)
    assert said.strip() == "ok {(0, 1)}"
