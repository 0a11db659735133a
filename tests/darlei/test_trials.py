"""`transfer`, `contest` and a run of sumo, with real physics but tiny lifetimes."""

import csv
import json
import re
import shutil
import sys

import jax
import numpy as np
import pytest

import darlei
from darlei.__main__ import main
from darlei.analysis.history import History
from darlei.learning.agent import Agent
from darlei.learning.games import MeanPolicy
from darlei.learning.job import Result
from darlei.run_files import read_policy
from darlei.training import driver
from darlei.trials.contest import Match, elo_ratings, tally
from darlei.trials.entrants import read_entrants
from darlei.trials.transfer import _upright_table, success_rate
from lerl.common import files
from tests.darlei.quick import blank_figures, in_process

OPEN_WORKERS = driver.open_workers
TINY = [
    *("Lifetime.num_steps = 1536", "Lifetime.num_envs = 8", "Lifetime.fitness_episodes = 4"),
    *("Task.episode_steps = 60", "PPO.hidden_sizes = (8,)", "PPO.epochs = 1", "Workers.count = 1"),
]
FLAGS = [f"--gin_bindings={binding}" for binding in TINY]


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module", autouse=True)
def _quickly():
    with in_process():
        yield


@pytest.fixture(scope="module")
def bodies(tmp_path_factory, quadruped, pogo):
    folder = tmp_path_factory.mktemp("bodies")
    darlei.write_body(quadruped, folder / "<b>four.xml")
    darlei.write_body(pogo, folder / "pogo.xml")
    (folder / "cube.txt").write_text('<mujoco><worldbody><geom size="1"/></worldbody></mujoco>')
    return folder


@pytest.fixture(scope="module")
def sumo_run(tmp_path_factory, quadruped, pogo):
    run = tmp_path_factory.mktemp("runs") / "ring"
    founders = list(darlei.Founders([quadruped, pogo]).files)
    sizes = {"population_size": 2, "tournaments_per_generation": 1, "num_generations": 2, "size": 2}
    bindings = [f"Tournament.{name} = {value}" for name, value in sizes.items()]
    bindings += [*TINY, f"Founders.files = {founders}", "Lifetime.inherited_steps = 512"]
    with blank_figures():
        darlei.run_gin(run, ["gin_configs/darlei/sumo.gin"], bindings)
    return run


def test_transfer_trains_each_body_once_and_reports_it(bodies, tmp_path, open_page, capsys):
    command = ["transfer", str(bodies), "--tasks", "manipulate_ball", f"--out={tmp_path}", *FLAGS]
    assert main([*command, "--seeds", "4"]) == 0
    first = rows(tmp_path / "transfer.csv")
    assert list(first[0])[:6] == ["body", "task", "seed", "steps", "score", "untrained_score"]
    assert [list(row.values())[:4] for row in first] == [
        [body, "manipulate_ball", "4", "1536"] for body in ("<b>four", "pogo")
    ]
    assert len({row[name] for row in first for name in ("score", "untrained_score")}) == 4
    page = open_page(tmp_path / "report.html")
    assert page.locator("td", has_text="<b>four").count() == 4
    capsys.readouterr()
    assert main([*command, "--seeds", "4"]) == 0
    said = "".join(capsys.readouterr())
    assert ("return" in said, "4 of 4 results" in said) == (False, True)
    assert rows(tmp_path / "transfer.csv") == first


OWN_TASKS = """
import jax.numpy as jnp
import darlei

class Paid(darlei.Rules):
    def __init__(self, wage=0.0):
        self.goal = wage

    def has_fallen(self, body, creatures):
        return jnp.zeros(creatures.qpos.shape[:-1], bool)

    def reward_terms(self, body, before, after, action):
        is_small = body.has_joint.sum() < 8
        return {"wage": jnp.where(is_small, jnp.nan, self.goal * %s)}
"""


@pytest.mark.slow
def test_own_tasks_take_their_bindings_and_a_failure_spares_the_other_bodies(
    bodies, tmp_path, monkeypatch
):
    monkeypatch.setattr(driver, "open_workers", OPEN_WORKERS)  # They import the edited task anew.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    bindings = [*TINY, "import wages", "low/Paid.wage = 1", "high/Paid.wage = 3"]
    settings = {"tasks": ["@low/wages.Paid", "@high/wages.Paid"], "gin_bindings": bindings}
    for factor in (1, 10):  # An edited task is not taken for the old one.
        (tmp_path / "wages.py").write_text(OWN_TASKS % factor)
        with pytest.raises(darlei.RunError, match=r"report.html has the others.* pogo on low/"):
            darlei.transfer([bodies], "out", seeds=[0], **settings)
        found = [(row["body"], float(row["score"])) for row in rows(tmp_path / "out/transfer.csv")]
        assert found == [("<b>four", 60 * factor), ("<b>four", 180 * factor)]
    report = (tmp_path / "out/report.html").read_text()
    assert ("failed" in report, "Paid.wage = 3" in report) == (True, True)


def test_tasks_become_rows_where_they_outnumber_the_bodies():
    def cells(header, *body_rows):
        return re.findall(r"<t[hd]\b[^>]*>(.*?)<", _upright_table(header, body_rows))

    assert cells(["Body", "a", "b"], ["x", "1", "2"]) == ["Task", "x", "a", "1", "b", "2"]
    assert cells(["Body", "a"], ["x", "1"]) == ["Body", "a", "x", "1"]


def test_a_contest_counts_each_bout_for_both_and_films_one(bodies, tmp_path):
    assert (
        main(["contest", str(bodies), "--game=sumo", f"--out={tmp_path}", "--seeds=0", *FLAGS]) == 0
    )
    assert (tmp_path / "contest.csv").read_text().startswith("body,opponent,wins,draws,losses")
    ours, theirs = (list(row.values()) for row in rows(tmp_path / "contest.csv"))
    assert (ours[:2], ours[2:]) == (theirs[1::-1], theirs[:1:-1])
    assert sum(map(int, ours[2:])) == 8
    ratings = [float(row["rating"]) for row in rows(tmp_path / "ratings.csv")]
    assert (sum(ratings), ratings) == (pytest.approx(2000), sorted(ratings, reverse=True))
    assert (tmp_path / "bout.mp4").stat().st_size > 5000


def test_children_meet_the_hall_of_fame_whose_last_is_the_champion(sumo_run, tmp_path, monkeypatch):
    monkeypatch.setattr("darlei.trials.contest.write_video", lambda *_: None)
    lines = files.read_json_lines(sumo_run / "individuals.jsonl")
    first = max(lines[:2], key=lambda line: line["fitness"])["id"]
    assert [line["opponents"] for line in lines] == [[], [], [first], [2, first]]
    history = History.read(sumo_run)
    assert history.champion.id == json.loads((sumo_run / "run.json").read_text())["champion"] == 3
    motion = history.motion(3, history.walk(3))
    assert motion.living - motion.own == 1 + history.genotype(2).num_limbs
    assert len(darlei.evaluate(sumo_run, episodes=9, out=tmp_path / "played").returns) == 9
    darlei.contest([sumo_run], tmp_path, game="sumo", seeds=[0], hall_of_fame=True)
    names = {row["body"] for row in rows(tmp_path / "contest.csv")}
    assert names == {f"generation {n} (body {id})" for n, id in enumerate((first, 2, 3))}


def test_a_loaded_policy_gives_the_motors_what_training_gave_them(sumo_run):
    policy = darlei.load_policy(sumo_run, individual=0)
    env = darlei.gymnasium_env(policy.genotype, policy.task)
    observation, _ = env.reset(seed=0)
    for _ in range(5):
        observation, *_ = env.step(policy(observation))
    settings = History.read(sumo_run).job(0).settings.ppo
    assert settings.position_gain > 0
    trained = MeanPolicy(
        Agent.from_arrays(read_policy(sumo_run / "bodies/0.policy.npz"), settings), settings
    )
    expected = jax.jit(MeanPolicy.__call__)(
        trained, observation, env._environment.body, env._episode.creatures
    )
    np.testing.assert_allclose(policy(observation), expected[:8].clip(-1, 1), atol=1e-5)
    assert policy(np.stack([observation] * 3)).shape == (3, 8)
    with pytest.raises(darlei.InputError, match="142 numbers"):
        policy(observation[:132])


def test_bodies_get_names_that_tell_them_apart(sumo_run, bodies, pogo, tmp_path):
    shutil.copy(bodies / "<b>four.xml", tmp_path / "pogo.xml")
    given = [sumo_run, sumo_run / "bodies/1.xml", bodies / "pogo.xml", tmp_path / "pogo.xml", pogo]
    entrants = read_entrants(given, with_founders=True)
    assert list(entrants) == ["ring", "ring founder", "ring 1", "pogo", "pogo (2)", "body"]
    history = History.read(sumo_run)
    assert entrants["ring"] == history.genotype(3)
    assert entrants["ring founder"] == history.genotype(history.origins[3].founder)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("transfer pogo.xml --tasks patrol partol", "Did you mean patrol?"),
        ("transfer pogo.xml --tasks patrol patrol", "patrol twice"),
        ("transfer pogo.xml --tasks sumo", "darlei contest"),
        ("transfer pogo.xml cube.txt", "cube.txt: not a UNIMAL"),
        ("transfer pogo.xml absent.xml", "absent.xml"),
        ("transfer pogo.xml --seeds 1 1", "none twice"),
        ("transfer pogo.xml --gin_bindings=Arena.radius=2", "cannot run in an arena"),
        ("contest pogo.xml --game sumo", "at least two bodies"),
        ("contest . --game chess", "race, sumo"),
        ("contest . --game sumo --hall_of_fame", "not a run"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(
    command, named, bodies, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(bodies)
    assert main([*command.split(), f"--out={tmp_path / 'out'}"]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert list(tmp_path.iterdir()) == []


def test_the_job_is_to_move_the_prop_or_reach_the_goal_or_travel():
    def rate(**terms):
        return success_rate(Result("ok", 0, episodes={"advance": np.array([0.9, 1, 4, 5])} | terms))

    goal = np.array([10, 0, 0, 20])
    assert (rate(), rate(goal=goal), rate(goal=goal, approach=goal)) == (0.25, 0.5, 0.75)


def test_a_pairs_bouts_from_both_sides_are_added():
    def match(body, opponent, *outcomes):
        terms = {name: np.equal(outcomes, name) for name in ("win", "draw", "loss")}
        return Match(body, opponent, 0, None, Result("ok", 0, episodes=terms))

    matches = [match("a", "b", "win", "win", "draw"), match("b", "a", "win", "loss", "loss")]
    assert tally(matches, ["a", "b"]).tolist() == [[[0, 0, 0], [4, 1, 1]], [[1, 1, 4], [0, 0, 0]]]


def test_odds_of_ten_to_one_are_400_elo_points():
    # With the one draw that is added, these are 10 to 1, 10 to 1 and 100 to 1.
    points = np.array([[0, 9.5, 99.5], [0.5, 0, 9.5], [0.5, 0.5, 0]])
    np.testing.assert_allclose(elo_ratings(points), [1400, 1000, 600], atol=0.1)
    assert np.isfinite(elo_ratings(np.array([[0, 50], [0, 0]]))).all()
