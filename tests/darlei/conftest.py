import os

import pytest

from darlei.morphology import Direction, Genotype, Joint, Limb
from darlei.settings import PPO, Lifetime, LifetimeConfig, Physics, Task


@pytest.fixture(scope="session")
def quadruped():
    """Four straight legs, splayed downward."""
    joints = (Joint("x", (-30, 30), 150), Joint("y", (-30, 60), 200))
    legs = tuple(Limb("head", 0.3, Direction(azimuth, 135), joints) for azimuth in (45, 135))
    return Genotype(head_density=1000, limb_density=700, children=legs)


@pytest.fixture(scope="session")
def pogo():
    """The simplest body: two limbs in a line below the head, with one joint each."""
    joints = (Joint("y", (-60, 60), 150),)
    shin = Limb("end", 0.2, Direction(0, 180), joints)
    return Genotype(500, 500, (Limb("head", 0.2, Direction(0, 180), joints, (shin,)),))


@pytest.fixture(scope="session")
def small():
    """One set of shapes for every test that learns, so that they share compiled code."""
    return LifetimeConfig(
        lifetime=Lifetime(num_steps=2048, num_envs=32, horizon=16, fitness_episodes=4),
        ppo=PPO(hidden_sizes=(32,), initial_log_std=-1.0, minibatch_size=256, target_kl=0.02),
        task=Task(episode_steps=100),
        physics=Physics("mujoco"),
    )


@pytest.fixture(scope="session")
def quick_compilation():
    """Variables under which a process spends less time compiling than tiny runs otherwise do."""
    return {"XLA_FLAGS": os.environ["XLA_FLAGS"] + " --xla_backend_optimization_level=0"}


@pytest.fixture
def unoptimised(request):
    """Halves the time to compile programs that run only for a moment, as a slow test's do not."""
    import jax

    is_brief = request.node.get_closest_marker("slow") is None
    jax.config.update("jax_disable_most_optimizations", is_brief)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def quick_warp():
    """Optimising Warp's kernels for a CPU takes minutes, and the tests run them for a moment."""
    import warp

    warp.config.optimization_level = 0
    warp.config.cpu_compiler_flags = ""


@pytest.fixture(autouse=True)
def _room_for_the_papers_workers(monkeypatch):
    """Many tests plan a run of the paper's size, which a small machine would refuse."""
    monkeypatch.setattr("lerl.common.runs.resources.memory_limit", lambda: 64e9)


@pytest.fixture(scope="module", autouse=True)
def _no_wait_for_the_disk():
    """A run syncs some ten files for each lifetime, and no test cuts the power."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield
