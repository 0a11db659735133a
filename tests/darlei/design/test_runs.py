"""One small race of a user's robot, whose file is then deleted, and all that reads such a run."""

import csv
import dataclasses
import json
import runpy
import shutil
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest

import darlei
from darlei.__main__ import main
from darlei.analysis import robustness, scoring
from darlei.analysis.history import History
from darlei.analysis.report import refresh_report
from darlei.learning import lifetime
from darlei.morphology.spaces import mass_of
from lerl.common import files
from tests.darlei.design.robots import ANT, HUMANOID, ROVER, write_rover
from tests.darlei.quick import DEMO, SHAPES, blank_figures, in_process, only_figures

EXAMPLE = Path(__file__).parents[3] / "examples/darlei/play_exported.py"
RACE = (
    *SHAPES,
    *(
        "Lifetime.num_steps = 256",
        "Lifetime.inherited_steps = 256",
        "Lifetime.fitness_episodes = 2",
    ),
    *("Tournament.population_size = 2", "Tournament.size = 2", "Tournament.total_steps = 2600"),
    *("Racing.final_share = 0.3", "Racing.finalists = 1", "Racing.playoff_episodes = 4"),
    *("Workers.count = 1", "Design.max_mass = 7", "PPO.observation = 'full'"),
    "Tournament.objectives = [('fitness', 'max'), ('mass', 'min')]",
)


@pytest.fixture(scope="module", autouse=True)
def _quickly():
    with in_process(), only_figures("pareto_front"), blank_figures():
        yield


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raced")
    robot = write_rover(folder / "robot")
    darlei.run_gin(folder / "run", [DEMO], [*RACE, f"Design.robot = '{robot}'"])
    shutil.rmtree(folder / "robot")
    return folder / "run"


@pytest.fixture
def run(raced, tmp_path):
    return shutil.copytree(raced, tmp_path / "run")


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_each_line_has_its_mass_motors_power_and_cost(raced):
    history, lines = History.read(raced), files.read_json_lines(raced / "individuals.jsonl")
    assert history.unchanged_robot.id == 0
    assert any(line["parent"] is not None for line in lines)
    for line in lines:
        model = mujoco.MjModel.from_xml_path(str(raced / f"bodies/{line['id']}.xml"))
        assert (line["mass"], line["motors"]) == (pytest.approx(model.body_mass.sum(), 1e-4), 4)
        joules = line["power"] * line["episode_length"] * 0.016
        cost = joules / (9.81 * line["mass"] * line["distance"]) if line["distance"] > 0 else None
        assert line["cost_of_transport"] == (cost and pytest.approx(cost, rel=1e-4))
        assert line["power"] > 0


def test_the_report_has_the_data_sheet_the_factors_and_the_front(raced):
    history, page = History.read(raced), (raced / "report.html").read_text()
    titles = "Data sheet", "Peak torque", "Deepest contact", "Unchanged robot", "length of thigh"
    assert [title for title in titles if title not in page] == []
    assert history.evaluation(history.unchanged_robot).measures["peak_torque"] > 0
    points = {
        id: (one.fitness, mass_of(history.genotype(id))) for id, one in history.records.items()
    }
    unbeaten = {
        id
        for id, (fitness, mass) in points.items()
        if not any(
            f >= fitness and m <= mass and (f, m) != (fitness, mass) for f, m in points.values()
        )
    }
    front = table(raced / "figures/pareto_front.csv")
    assert {int(row["id"]) for row in front} == unbeaten
    assert list(front[0])[:3] == ["id", "fitness", "mass"]


@pytest.mark.parametrize(("metres", "expected"), [(12.0, ["1"]), (9.0, [])])
def test_a_body_that_only_topples_is_not_on_the_reports_front(run, metres, expected):
    objectives = [("distance", "max"), ("cost_of_transport", "min")]
    config = run / "config.gin"
    config.write_text(f"{config.read_text()}\nTournament.objectives = {objectives}\n")
    lines = files.read_json_lines(run / "individuals.jsonl")
    for line in lines:
        distance, cost = (metres, 2.0) if line["id"] == 1 else (0.8, 0.3)
        line |= {"distance": distance, "cost_of_transport": cost}
    (run / "individuals.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    page = refresh_report(run).read_text()
    front = run / "figures/pareto_front.csv"
    assert ([row["id"] for row in table(front)] if front.exists() else []) == expected
    assert "Tournament.min_travel, 10 m" in page
    assert ("No body is on the front" in page) == (not expected)


def test_it_is_extended_without_its_file_and_not_with_another(run, capsys):
    longer = ["train", f"--base_dir={run}", "--gin_bindings=Tournament.total_steps=3400"]
    folder = Path(History.read(run).experiment.design.robot).parent
    write_rover(folder, ROVER.replace('mass="3"', 'mass="4"'))
    try:
        assert main(longer) == 2
    finally:
        shutil.rmtree(folder)
    assert "holds another robot" in capsys.readouterr().err
    before = len(History.read(run).lines)
    assert main(longer) == 0
    assert len(History.read(run).lines) > before


def test_robustness_is_written_and_reported(run, monkeypatch, capsys):
    some = ("none", "timestep / 4", "mass x 1.2", "friction x 0.5")  # A delay is another program.
    monkeypatch.setattr(robustness, "CHANGES", {name: robustness.CHANGES[name] for name in some})
    assert main(["evaluate", str(run), "--robustness", "--episodes=8"]) == 0
    rows = table(run / "robustness.csv")
    assert list(rows[0])[:4] == ["change", "score", "low", "high"]
    assert [row["change"] for row in rows] == list(some)
    assert len({row["score"] for row in rows}) == 4
    assert float(rows[0]["score"]) == pytest.approx(darlei.evaluate(run, episodes=8).estimate.value)
    assert "friction x 0.5" in capsys.readouterr().out
    assert "friction x 0.5" in (run / "report.html").read_text()
    assert main(["evaluate", str(run), "--robustness", "--course=1"]) == 2


@pytest.mark.parametrize("spoiled", [1, 4])
def test_in_both_playoffs_the_worse_timestep_counts(raced, monkeypatch, spoiled):
    """The episodes of one timestep are made to earn 1,000 less."""
    evaluate, seen = lifetime.loop.Trainer.evaluate, []

    def spoiling(trainer, agent, key, count):
        [refinement], results = (
            trainer.settings.changes.refinements,
            evaluate(trainer, agent, key, count),
        )
        seen.append((refinement, count))
        return results._replace(total_reward=results.total_reward - 1000 * (refinement == spoiled))

    monkeypatch.setattr(lifetime.loop.Trainer, "evaluate", spoiling)
    history = History.read(raced)
    job, stage = history.job(0), history.experiment.stage(0, history.experiment.racing.playoff)
    in_a_race = lifetime.train_lifetime(dataclasses.replace(job, stage=stage)).measures.fitness
    after_a_run = scoring._fitness_in_play(job, raced / "bodies/0.policy.npz", 8, 4)
    assert max(in_a_race, after_a_run) < -800
    assert seen == [(1, 2), (4, 2), (1, 4), (4, 4)]


def test_the_papers_file_and_stored_runs_have_no_finer_playoff():
    stored = Path(__file__).parents[2] / "fixtures/release_0_2/darlei_racing"
    for experiment in (
        darlei.from_gin("gin_configs/darlei/paper.gin"),
        History.read(stored).experiment,
    ):
        assert experiment.stage(0, experiment.racing.playoff).refinement == 1


def played_exported(run, monkeypatch, most=1000):
    """Returns the example's variables after at `most` that many episodes and steps."""
    model, policy = run / "out/body.xml", run / "out/policy.onnx"
    assert main(["export", str(run), f"--mjcf={model}", f"--onnx={policy}"]) == 0
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(model), str(policy)])
    return runpy.run_path(str(EXAMPLE), {"range": lambda count: range(min(count, most))})


def test_the_example_sees_and_moves_as_our_own_environment_does(run, monkeypatch):
    theirs, policy = played_exported(run, monkeypatch, most=14), darlei.load_policy(run)
    env = darlei.gymnasium_env(policy.genotype, policy.task)
    env.reset(seed=0)
    rest = env._environment.body.at_rest
    rest = rest._replace(qpos=rest.qpos.at[7:12].set(theirs["start"]))
    observation = np.asarray(env._environment.observe(rest, np.zeros(20)))
    env._episode = env._episode._replace(creatures=rest)
    for _ in range(14):
        observation, *_ = env.step(policy(observation))
    assert np.abs(observation[52:112]).max() > 0.1
    np.testing.assert_allclose(theirs["observe"](theirs["last_action"])[0], observation, atol=5e-3)
    batch = np.stack([observation, 0 * observation])
    action, *_ = onnxruntime.InferenceSession(run / "out/policy.onnx").run(
        None, {"observation": batch}
    )
    np.testing.assert_allclose(action, policy(batch), atol=1e-5)


@pytest.mark.parametrize(
    "flags", [[], ["--mjcf=."], ["--mjcf=a", "--onnx=a"], ["--onnx=a", "--individual=99"]]
)
def test_an_export_that_cannot_be_writes_nothing(raced, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(raced), *flags]) == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_example_finds_our_speed_in_a_body_that_has_learned(tmp_path, monkeypatch):
    runner = EXAMPLE.parents[2] / "benchmarks/results/laptop_champion.xml"
    bindings = [
        *(f"Founders.files = ['{runner}']", "Tournament.population_size = 1", "Workers.count = 1"),
        *("Tournament.num_generations = 0", "Lifetime.num_steps = 200_000"),
    ]
    monkeypatch.setattr("darlei.running._score_and_report", lambda _: None)
    monkeypatch.setattr(scoring, "EPISODES_AT_ONCE", 32)
    darlei.run_gin(tmp_path, [DEMO], bindings)
    ours = darlei.evaluate(tmp_path).measures["speed"]
    assert ours > 1
    assert np.mean(played_exported(tmp_path, monkeypatch)["speeds"]) == pytest.approx(
        ours, rel=0.05
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "bindings",
    [
        [f"Design.robot = '{HUMANOID}'", "Task.name = 'variable_terrain'"],
        [f"Design.robot = '{ANT}'", "Task.name = 'sumo'", "Changes.masses = [1, 2]"],
        [f"Design.robot = '{ANT}'", "Arena.radius = 1", "Arena.copies = 2", "Changes.delays = [1]"],
    ],
)
def test_a_robot_evolves_and_is_filmed_on_other_tasks(bindings, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "unscored", lambda _: [])
    sizes = [
        *(*SHAPES, "Lifetime.num_steps = 256", "Workers.count = 1", "Tournament.size = 2"),
        *("Tournament.population_size = 2", "Tournament.tournaments_per_generation = 1"),
        *("Tournament.num_generations = 1", "Tournament.playoff_episodes = 4"),
    ]
    darlei.run_gin(tmp_path, [DEMO], [*sizes, *bindings])
    assert [(line.status, line.all_blow_ups) for line in History.read(tmp_path).lines] == [
        ("ok", 0)
    ] * 3
    darlei.evaluate(tmp_path, episodes=8, video=tmp_path / "walk.mp4")
    assert (tmp_path / "walk.mp4").stat().st_size > 10_000
