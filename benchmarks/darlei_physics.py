"""Compares the two values of `Physics.model`, on the `mujoco` back end.

    python benchmarks/darlei_physics.py stability metamorph
    python benchmarks/darlei_physics.py learning metamorph

`stability` drives 30 founders and the folder's bodies at full strength, for a million steps in all.
`learning` trains three of each with `steady_learner.gin`. Each writes its table in `results/`.
"""

import argparse
import time
from pathlib import Path

import mujoco
import mujoco.batch
import numpy as np

import darlei
from darlei.learning.job import Job
from darlei.learning.lifetime import train_lifetime
from darlei.morphology import grow_founders
from darlei.physics.world import CONTROL_STEP, world_spec
from darlei.tasks.environment import MAX_SPEED, MAX_SPIN
from lerl.common import files

MODELS = ("explicit", "implicit")
STEPS, WORLDS, HELD_STEPS, EPISODE_STEPS = 1_000_000, 8, 10, 250
LEARNING_STEPS = 500_000


def flail(body, physics, steps, seed):
    """Returns the blow-ups, and the deepest overlap in each step that had a contact, in metres."""
    world = world_spec(body, physics=physics)
    distance, deepest = 1 << mujoco.mjtConDataField.mjCONDATA_DIST.value, 1
    world.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=(distance, deepest, 1))
    model, random = world.compile(), np.random.default_rng(seed)
    batch, blow_ups, depths = mujoco.batch.Batch(model, WORLDS, nthread=1), 0, []
    qpos, qvel, ctrl, sensors = map(batch.bind, ("qpos", "qvel", "ctrl", "sensordata"))
    for step in range(steps // WORLDS):
        if step % EPISODE_STEPS == 0:
            qpos[:], qvel[:] = model.qpos0, 0
        if step % HELD_STEPS == 0:
            ctrl[:] = np.sign(random.normal(size=ctrl.shape))
        before = qpos[:, :3].copy()
        batch.step(nstep=physics.substeps)
        is_near = np.linalg.norm(qpos[:, :3] - before, axis=1) < MAX_SPEED * CONTROL_STEP
        blew_up = ~(is_near & np.all(np.abs(qvel) < MAX_SPIN, axis=1))
        qpos[blew_up], qvel[blew_up] = model.qpos0, 0
        blow_ups += blew_up.sum()
        depths.extend(-sensors[sensors[:, -1] < 0, -1])
    return blow_ups + batch.warning[..., 1].sum(), depths


def stability(founders, given):
    bodies = [*founders, *given.values()]
    for model in MODELS:
        physics, steps = darlei.Physics("mujoco", model=model), STEPS // len(bodies)
        found = [flail(body, physics, steps, seed) for seed, body in enumerate(bodies)]
        depths = 1000 * np.concatenate([depths for _, depths in found])
        yield {
            "model": model,
            "bodies": len(bodies),
            "blow_ups": sum(blow_ups for blow_ups, _ in found),
            "mean_depth_mm": depths.mean().round(2),
            "99th_percentile_mm": np.percentile(depths, 99).round(1),
        }


def learning(founders, given):
    bodies = {f"founder {id}": body for id, body in enumerate(founders[:3])}
    bodies |= dict(list(given.items())[:3])
    gin_files = [f"gin_configs/darlei/{name}.gin" for name in ("demo", "steady_learner")]
    for seed, (name, body) in enumerate(bodies.items()):
        for model in MODELS:
            bindings = [f"Physics.model = '{model}'", f"Lifetime.num_steps = {LEARNING_STEPS}"]
            settings = darlei.from_gin(gin_files, bindings).lifetime_config
            started = time.process_time()
            result = train_lifetime(Job(0, seed, body, settings))
            yield {
                "body": name,
                "model": model,
                "fitness": round(result.measures.fitness),
                "speed": round(result.measures.speed, 2),
                "blow_ups": result.blow_ups,
                "cpu_seconds": round(time.process_time() - started, 1),
            }


def main():
    parts = {"stability": stability, "learning": learning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("bodies", type=Path, help="a folder of MJCF files")
    flags = parser.parse_args()
    given = {path.stem: darlei.read_body(path) for path in sorted(flags.bodies.glob("*.xml"))}
    table, rows = Path(__file__).with_name("results") / f"darlei_physics_{flags.part}.csv", []
    for row in parts[flags.part](grow_founders(30, np.random.default_rng(0)), given):
        print(row, flush=True)
        rows.append(row)
        files.write_csv(table, rows)


if __name__ == "__main__":
    main()
