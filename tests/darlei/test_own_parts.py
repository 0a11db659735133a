import csv
import dataclasses
import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest

import darlei
from darlei.analysis.history import History
from darlei.config import to_gin
from darlei.evolution import Birth, Individual, breed
from darlei.learning.agent import Agent
from darlei.learning.job import Job
from darlei.learning.lifetime import train_lifetime
from darlei.morphology import mutate
from darlei.morphology.homology import differences
from darlei.training.checks import resolve_defaults
from tests.darlei.quick import SHAPES
from tests.darlei.tasks.written_down import creature, step

EXAMPLES = Path(__file__).parents[2] / "examples" / "darlei"


@pytest.fixture(autouse=True)
def _in_the_examples_folder(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setattr(sys, "path", [*sys.path, str(EXAMPLES)])


def example(part):
    return resolve_defaults(darlei.from_gin([f"own_{part}.gin"], SHAPES))[0]


def test_own_task():
    task, before = example("task").task, creature(at=(2.7, 3.6, 0.8))
    _, outcome = step(creature(at=(2.73, 3.64, 0.8)), before=before, task=task)
    assert (outcome.advance, outcome.terms["arrived"]) == pytest.approx((0.05, 1), abs=1e-5)


def test_own_reward_term():
    _, outcome = step(creature(moving=(0, 0, 0, 3, 0, 4)), task=example("reward").task)
    assert (outcome.terms["steady_head"], outcome.reward) == pytest.approx((-0.25, 0.85))


def test_own_mutation_and_a_body_to_which_it_does_not_apply(pogo):
    settings, rng = example("mutation").tournament, np.random.default_rng(0)
    births = [Birth(0, pogo)]
    for id in range(1, 4):
        births.append(breed([Individual(births[-1], 1.0)] * 2, id, settings, rng))
    assert [birth.mutation for birth in births[1:]] == ["lengthen", "lengthen", "clone"]
    assert [gene.limb.length for gene in births[-1].genotype.genes()] == [0.4, 0.4]


def test_own_selection(pogo, quadruped):
    settings, rng = example("selection").tournament, np.random.default_rng(0)
    records = [(pogo, 9.0, 1.0), (pogo, 1.0, 2.0), (quadruped, 0.0, 0.0)]
    population = [Individual(Birth(id, body), *rest) for id, (body, *rest) in enumerate(records)]
    assert {breed(population, 3, settings, rng).parent for _ in range(20)} == {1, 2}


def test_own_constraint_and_objective(tmp_path):
    experiment = example("design")
    (tmp_path / "config.gin").write_text(to_gin(experiment))
    assert darlei.from_gin([tmp_path / "config.gin"]) == experiment
    search = darlei.Search(experiment.tournament, design=experiment.design)
    for power in (900.0, 1.0):
        search.tell(search.ask(), 1.0, power=power)
    child = search.ask()
    assert child.parent == 1
    bodies = child.genotype, *(one.genotype for one in search.population)
    assert max(joint.gear for x in bodies for g in x.genes() for joint in g.limb.joints) <= 250


def thrifty(population, _):
    return [{one.id: one.distance / one.effort for one in population if one.fitness is not None}]


def test_valid_parts_pass_validation():
    experiment = darlei.from_gin("own_task.gin", "Lifetime.inherited_steps=1")
    experiment = dataclasses.replace(experiment, tournament=darlei.Tournament(selection=thrifty))
    assert resolve_defaults(experiment)[0].tournament.selection is thrifty


def test_a_mutation_may_build_from_lists_but_not_take_the_last_limb():
    joint = darlei.Joint("x", [-30, 30], 150)
    body = darlei.Genotype(500, 500, [darlei.Limb("head", 0.2, (0, 90), [joint], [])])
    assert {body} == {darlei.Genotype.from_dict(body.to_dict())}
    bald = {"bald": lambda body, _: body.spliced((0,))}
    assert mutate(body, np.random.default_rng(0), bald) == (body, "clone")


def test_own_fitness(quadruped):
    measures = train_lifetime(Job(0, 0, quadruped, example("fitness").lifetime_config)).measures
    assert measures.fitness == pytest.approx(measures.episode_return / 4)


def test_own_network_is_told_the_body_learns_and_is_read_back(quadruped):
    settings = example("network").lifetime_config
    job = Job.from_dict(json.loads(json.dumps(Job(0, 0, quadruped, settings).to_dict())))
    result = train_lifetime(job)
    assert result.curve[0]["kl"] > 0
    assert result.policy["params/params/network/Dense_0/kernel"].shape == (52, 16)
    agent = Agent.from_arrays(result.policy, settings.ppo)
    assert agent.joints.parent[:9].tolist() == [-1, 0, -1, 2, -1, 4, -1, 6, -1]
    means = agent.predict(np.zeros(132), settings.ppo)[0].mean
    assert len(set(means[:8].tolist())) == 8


class WrongShapes(nn.Module):
    def __call__(self, features, joints):
        return features[..., :8], features[..., 0]


def test_a_network_that_does_not_fit_is_refused():
    with pytest.raises(darlei.InputError, match=r"PPO\.network failed.*must return the shapes"):
        resolve_defaults(darlei.Experiment(ppo=darlei.PPO(network=WrongShapes)))
    with pytest.raises(darlei.InputError, match="inherited_steps needs the default network"):
        darlei.from_gin("own_network.gin", "Lifetime.inherited_steps=1")


def test_parts_survive_config_gin_and_a_job_and_find_their_compiled_code(pogo, tmp_path):
    experiment = darlei.from_gin(["own_task.gin", "own_reward.gin", "own_mutation.gin"])
    (tmp_path / "config.gin").write_text(to_gin(experiment))
    assert darlei.from_gin([tmp_path / "config.gin"]) == experiment
    job = Job(0, 0, pogo, experiment.lifetime_config)
    assert {Job.from_dict(json.loads(json.dumps(job.to_dict())))} == {job}
    assert (
        darlei.from_gin(["own_task.gin"], ["Fetch.place = (1, 1)"]).task.name
        != experiment.task.name
    )


@pytest.mark.slow
def test_all_four_from_python_and_a_report_where_their_code_is_absent(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "from_python.py", tmp_path], check=True)
    history = History.read(tmp_path)
    child = history.records[2]
    assert (child.mutation, history.written("Task.name")) == ("lengthen", "Fetch")
    assert "0.4" in differences(history.genotype(child.parent), history.genotype(2))[0]
    assert {"arrived", "steady_head"} < history.reward_terms(2).keys()
    with (tmp_path / "bodies/2.curve.csv").open() as curve:
        assert float(next(csv.DictReader(curve))["reward/steady_head"]) < 0

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "my_creatures", None)
    assert "Fitness (return_per_limb)" in darlei.write_report(tmp_path).read_text()
    with pytest.raises(darlei.InputError, match="my_creatures:"):
        darlei.evaluate(tmp_path)


NOTEBOOK = """
import sys, darlei, dataclasses, gin, numpy

@gin.configurable
def amount(value=0.0, shares=()):
    return value * float(sum(shares))

SCALE = 2

def pocket_money(body, before, after, action):
    return SCALE * amount() + 0 * after.head_position[..., 0]

gin.bind_parameter("amount.value", 0.25)
gin.bind_parameter("amount.shares", numpy.full(4, 0.25))
tiny = darlei.from_gin("tiny.gin", "Tournament.num_generations=0")
task = dataclasses.replace(tiny.task, rewards=[pocket_money])
darlei.run_experiment(dataclasses.replace(tiny, task=task), sys.argv[1])
"""


@pytest.mark.slow
def test_a_reward_from_a_notebook_reaches_the_workers_with_its_gin(tmp_path):
    subprocess.run([sys.executable, "-c", NOTEBOOK, tmp_path], check=True)
    terms = History.read(tmp_path).reward_terms(0)
    assert terms["pocket_money"] == terms["alive"] > 0  # Both pay 0.5 for each step.
    assert "amount.value = 0.25" in (tmp_path / "config.gin").read_text()


def test_a_script_without_its_main_guard_gets_one_message_at_once(tmp_path):
    (tmp_path / "script.py").write_text(NOTEBOOK)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "run"]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert said.count("Traceback") == 1
    assert 'under `if __name__ == "__main__":`' in said.splitlines()[-1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("create", [darlei.gymnasium_env, darlei.brax_env])
def test_a_body_from_python_is_checked_before_it_is_simulated(create):
    def body(*directions):
        joints = [darlei.Joint("x", (-30, 30), 150)]
        return darlei.Genotype(500, 500, [darlei.Limb("head", 0.3, d, joints) for d in directions])

    with pytest.raises(darlei.InputError, match="overlap at rest: limb 1 and limb 0"):
        create(body((0, 90), (0, 90)))
    with pytest.raises(darlei.InputError, match="has 12 limbs, and may have 1 to 10"):
        create(body(*itertools.product((45, 90, 135), (90, 135))))


def one_for_each_joint(body, before, after, action):
    return action


def everyone(population, settings):
    return population


def broken(*_):
    return {}["missing"]


class Motorised(darlei.Rules):
    def furnish(self, world):
        world.add_actuator()


class Forgetful(darlei.Rules):
    def next_state(self, body, before, after):
        return after.head_position


class CountsForAll(darlei.Rules):
    def start(self, body, creatures, key):
        return creatures._replace(task_state=np.zeros(3))


class MarksAPlaceInTheAir(darlei.Rules):
    def marked_goal(self, creatures):
        return creatures.head_position


class Backwards(darlei.Rules):
    def observe(self, *seen):
        return super().observe(*seen)[..., ::-1]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"task": darlei.Task(rewards=[one_for_each_joint])}, "one value for each creature"),
        ({"task": darlei.Task(rewards=[broken])}, r"test_own_parts.py:\d+: KeyError"),
        ({"task": darlei.Task(rewards=[lambda *_: 0.0])}, "top level of a module"),
        ({"task": darlei.Task(rewards=[functools.partial(broken, x={1})])}, "plain data"),
        ({"task": darlei.Task(dict)}, "subclass of darlei.Rules"),
        ({"task": darlei.Task(Motorised)}, "no motor"),
        ({"task": darlei.Task(Forgetful)}, "task_state None, but `next_state` gives"),
        ({"task": darlei.Task(CountsForAll)}, r"begin with the axes \(world, creature\)"),
        ({"task": darlei.Task(MarksAPlaceInTheAir)}, "Task.name or Task.rewards failed"),
        (
            {"task": darlei.Task(Backwards), "lifetime": darlei.Lifetime(inherited_steps=1)},
            "observation must begin with",
        ),
        ({"lifetime": darlei.Lifetime(fitness=broken)}, "Lifetime.fitness failed"),
        ({"tournament": darlei.Tournament(mutations=[slice])}, "must return a Genotype"),
        ({"tournament": darlei.Tournament(selection=everyone)}, "a list of dictionaries"),
        ({"design": darlei.Design(constraints=[repr])}, "must return True or False"),
        ({"design": darlei.Design(max_motors=1)}, "No body meets the limits"),
        ({"design": darlei.Design(robot="gymnasium:hopper.xml")}, "held to a plane"),
        (
            {"tournament": darlei.Tournament(objectives=[("mass", "min"), (broken, "max")])},
            "Tournament.objectives failed",
        ),
    ],
)
def test_a_mistake_in_a_part_is_named_before_anything_is_written(settings, named, tmp_path):
    with pytest.raises(darlei.InputError, match=named):
        darlei.run_experiment(darlei.Experiment(**settings), tmp_path / "run")
    assert list(tmp_path.iterdir()) == []
