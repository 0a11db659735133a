import csv
import functools
import hashlib
import http.server
import json
import os
import pickle
import shutil
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl import records
from lerl.__main__ import main
from lerl.analysis import compare as comparison
from lerl.analysis.compare import baselines, figures
from lerl.analysis.compare.curves import Condition, Curves
from lerl.analysis.compare.loading import load_inputs
from lerl.analysis.compare.summaries import equal_points, references
from lerl.common import files
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.evaluation import Evaluation

ITERATION = 250_000


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(comparison, "_figures", lambda _: [])


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def made_up_run(folder, returns, seed=0, score=None, steps=ITERATION, **changes):
    """A run directory whose training returns are `returns`, as [iteration, member]."""
    size = len(returns[0])
    details = {"agent": "DQN", "optimizer": "adam", "environment": "Asterix", "cycle": 2}
    details |= {"frames_per_step": 4, "sticky_actions": True, "members": size} | changes
    config = f"JaxDQNAgent.seed = {seed}\nEvolution.cycle = {details['cycle']}\n"
    config += "".join(f"Made.{k} = {v}\n" for k, v in details.items() if k != "cycle")
    run = RunDirectory.create(
        folder, system="lerl", seed=seed, config=config, device="cpu", libraries=[], **details
    )
    for iteration, values in enumerate(returns):
        known = {"iteration": [iteration] * size, "member": range(size), "train_return": values}
        blank = {name: [np.nan] * size for name in records.COLUMNS}
        records.append_metrics(folder, blank | known | {"steps": [steps] * size})
        if details["cycle"] and (iteration + 1) % details["cycle"] == 0:
            line = {"iteration": iteration, "roles": ["elite"] * size, "parents": [[]] * size}
            files.append_json_line(folder / records.EVOLUTIONS, line)
    run.update(status="finished", champion=0)
    if score is not None:
        Evaluation(0, len(returns), 0, (score - 1, score + 1)).save(folder)
    return folder


def test_the_control_is_the_nearest_condition_that_does_not_evolve():
    def condition(name, cycle, shares):
        settings = {("Evolution.cycle", str(cycle)), ("Evolution.shared_replay", str(shares))}
        runs = (Curves(*np.ones((3, 1, 7))),)
        return Condition("Pong", name, "lerl", runs, 4, cycle=cycle, settings=frozenset(settings))

    conditions = [condition("sharing", None, True), condition("apart", None, False)]
    conditions += [condition("lerl", 5, False), condition("plus", 1, True)]
    found = [[other.name for other in references(each, conditions)] for each in conditions]
    assert found == [[], ["sharing"], ["apart"], ["sharing"]]


def test_a_single_agent_that_stopped_early_is_a_control_beside_the_one_that_does_not_evolve():
    def condition(name, shape, cycle=None, **evolution):
        settings = {(f"Evolution.{key}", str(value)) for key, value in evolution.items()}
        settings = frozenset({*settings, ("Runner.training_steps", "1")})
        runs = (Curves(*np.ones((3, *shape))),)
        return Condition("Pong", name, "lerl", runs, 4, cycle=cycle, settings=settings)

    single = condition("single", (2, 1), shared_replay=True, single_agent=True)
    conditions = [single, condition("apart", (9, 7), zeta_o=0)]
    plus = condition("plus", (9, 7), 5, shared_replay=True)
    assert [other.name for other in references(plus, [*conditions, plus])] == ["apart", "single"]


@pytest.mark.usefixtures("no_figures")
def test_a_population_is_set_beside_a_single_agent_with_its_steps_or_a_note_says_so(tmp_path):
    def compared(*names):
        folders = [tmp_path / name for name in names]
        report = lerl.compare(folders, tmp_path / "out", baseline_set="none").read_text()
        pairs = {
            (row["condition"], row["reference"]) for row in rows(tmp_path / "out/improvement.csv")
        }
        return "No single agent here had the total steps" in report, ("seven", "whole") in pairs

    made_up_run(tmp_path / "seven", np.ones((2, 7)), steps=100)
    made_up_run(tmp_path / "one", np.ones((2, 1)), steps=100, cycle=None)
    made_up_run(tmp_path / "whole", np.ones((2, 1)), steps=700, cycle=None, note="whole")
    assert compared("seven", "one") == (True, False)
    assert compared("seven", "one", "whole") == (False, True)


@pytest.mark.usefixtures("blank_figures")
def test_returns_are_drawn_against_the_cpu_time_of_runs_that_have_recorded_it(tmp_path):
    for seed, seconds in enumerate([(30, 60), (90, 60)]):
        folder = made_up_run(tmp_path / f"runs/new_seed{seed}", [[1, 2], [5, 3 + 4 * seed]], seed)
        for iteration, each in enumerate(seconds):
            records.append_cpu_time(folder, iteration, each)
    resumed = made_up_run(tmp_path / "runs/resumed", [[1, 2], [3, 4]], cycle=None)
    records.append_cpu_time(resumed, 1, 10)
    lerl.compare([tmp_path / "runs"], tmp_path / "out", baseline_set="none")
    drawn = rows(tmp_path / "out/figures/cpu_time.csv")
    assert [(row["condition"], float(row["x"]), float(row["y"])) for row in drawn] == [
        ("new", 1, 2),
        ("new", 2, 6),
    ]
    assert [row["cpu_seconds"] for row in rows(tmp_path / "out/summary.csv")] == [
        "90.0",
        "150.0",
        "",
    ]


@pytest.fixture
def published(tmp_path):
    """Five runs of 12 iterations, in Dopamine's two layouts. Run r has 10(i + 1) + r at i."""
    folder = tmp_path / "baselines"
    folder.mkdir()

    def row(agent, iteration, run, offset=0):
        return {
            "Iteration": iteration,
            "Value": 10.0 * (iteration + 1) + run + offset,
            "Agent": agent,
        }

    blocks = [
        row(agent, i, run, offset)
        for agent, offset in [("DQN", 1000), ("DQN (Adam + MSE in JAX)", 2000)]
        for run in range(5)
        for i in range(12)
    ]
    interleaved = [row("DQN", i, (run + i) % 5) for i in range(12) for run in range(5)]
    (folder / "asterix.json").write_text(json.dumps(blocks))
    (folder / "asterix_CNN.json").write_text("\ufeff" + json.dumps(interleaved, indent="\t"))
    return folder


@pytest.mark.parametrize(
    ("game", "tensorflow", "jax", "shortcut"),
    [
        ("Asterix", [2711, 13453, 18367, 10374], [16655, 25834, 18125, 13048], "blank_figures"),
        ("chopper_command", [2691, 5718, 12338, 9282], [1107, 1437, 2952, 2693], "no_figures"),
    ],
)
def test_the_published_means_at_the_last_iteration(
    shared_data, tmp_path, request, game, tensorflow, jax, shortcut
):
    request.getfixturevalue(shortcut)
    flags = [f"--baselines={shared_data / 'dopamine-baselines'}", f"--game={game}"]
    assert main(["compare", *flags, f"--out={tmp_path}"]) == 0
    found = {
        r["condition"]: round(float(r["train_return"])) for r in rows(tmp_path / "summary.csv")
    }
    agents = ["DQN", "C51", "Rainbow", "IQN"]
    assert [found[f"Dopamine {agent} (JAX)"] for agent in agents] == jax
    names = ["DQN (TensorFlow, RMSProp)", *(f"{agent} (TensorFlow)" for agent in agents[1:])]
    assert [found[f"Dopamine {name}"] for name in names] == tensorflow


def test_only_the_tensorflow_file_has_runs_that_can_be_followed(published):
    (rmsprop, _), (jax,) = (
        baselines.read_baselines("Asterix", s, published) for s in ("tf", "jax")
    )
    assert_array_equal(rmsprop.runs[3].train_return[:3, 0], [1013, 1023, 1033])
    assert (rmsprop.is_unlinked, jax.is_unlinked) == (False, True)


@pytest.mark.parametrize(
    ("changes", "baseline_set", "expected"),
    [
        ({}, None, "is Dopamine DQN (JAX)"),
        ({}, "tf", "is Dopamine DQN (early JAX, Adam)"),
        ({"optimizer": "rmsprop"}, None, "is Dopamine DQN (TensorFlow, RMSProp)"),
        ({"optimizer": "rmsprop"}, "jax", "has no baseline: it uses RMSProp"),
        ({"sticky_actions": False}, None, "has no baseline: Dopamine's curves were made with"),
        ({"agent": "Full Rainbow"}, None, "publishes no curve of Full Rainbow"),
    ],
)
def test_the_baseline_matches_the_implementation(
    tmp_path, published, changes, baseline_set, expected
):
    run = made_up_run(tmp_path / "run", [[1, 2]], **changes)
    (note,) = load_inputs([run], None, published, baseline_set).notes
    assert expected in note


def test_c51_meets_the_curves_that_have_its_learning_rate():
    run = {"agent": "C51", "optimizer": "adam", "sticky_actions": True}
    assert baselines.matching_baseline(run, None) == ("tf", "Dopamine C51 (TensorFlow)")
    assert "learning rate" in baselines.matching_baseline(run, "jax")


def drawn(folder, name, published=None):
    """The axes of one of a comparison's figures."""
    conditions = load_inputs([folder], None, published, None if published else "none").conditions
    specs = comparison._figures(comparison._coloured(sorted(conditions, key=lambda c: c.task)))
    return [spec.draw().figure.axes for spec in specs if spec.name == name][0]  # noqa: RUF015


def keys_of(strip):
    legend = strip.get_legend()
    return dict(zip((text.get_text() for text in legend.texts), legend.legend_handles, strict=True))


def test_a_method_keeps_its_colour_and_its_bands_and_steps_are_named(tmp_path):
    task = {"frames_per_step": 1, "sticky_actions": None}
    made_up_run(tmp_path / "a_X", [[1]], environment="X", cycle=None, **task)
    made_up_run(tmp_path / "b_X", [[1]], environment="X", **task)
    for seed in range(3):
        made_up_run(tmp_path / f"b_Y/seed_{seed}", [[seed]], seed, environment="Y", **task)
    first, axes, second, _ = drawn(tmp_path, "equal_frames")
    first, second = keys_of(first), keys_of(second)
    assert first["a_X"].get_color() != first["b_X"].get_color() == second["b_Y"].get_color()
    assert (list(first), list(second)) == (["a_X", "b_X"], ["b_Y", "95% interval over the seeds"])
    assert axes.get_xlabel() == "Steps per agent"


@pytest.mark.parametrize("name", ["figure2_dqn", "figure4", "equal_frames"])
def test_a_published_curve_is_drawn_only_beside_runs_that_reach_it(tmp_path, published, name):
    short = made_up_run(tmp_path / "short", [[1, 2]] * 2, steps=1000)
    assert list(keys_of(drawn(short, name, published)[0])) == ["short"]
    strip, axes, *_ = drawn(made_up_run(tmp_path / "long", [[1, 2]] * 2), name, published)
    assert "Dopamine DQN (JAX)" in keys_of(strip)
    assert axes.get_xlabel() == "Frames per agent"


@pytest.mark.usefixtures("no_figures")
def test_long_names_leave_the_numbers_in_view(tmp_path, open_page):
    for name, cycle in (("population", 2), ("no_evolution", None)):
        folder = tmp_path / "runs" / f"{name}_game_name=space_invaders_learning_rate=0.00025"
        for seed in range(2):
            made_up_run(folder / f"seed_{seed}", [[1, 2 + seed]], seed, score=seed, cycle=cycle)
    page = open_page(lerl.compare([tmp_path / "runs"], tmp_path / "out", baseline_set="none"))
    hidden = page.eval_on_selector_all(
        ".scroll", "all => all.map(e => e.scrollWidth - e.clientWidth)"
    )
    assert hidden == [0, 0]


def test_a_comparison_worked_out_by_hand(tmp_path, published, open_page):
    name = "_a <img src=x> & 100% $x^$"
    for seed in range(3):
        returns = np.array([[10, 20], [30, 40], [30, 60], [38, 44 + 40 * seed]])
        made_up_run(tmp_path / "runs" / name / f"seed_{seed}", returns, seed, score=5 + seed)
        made_up_run(tmp_path / f"runs/plain_seed{seed}", returns, seed, score=4 + seed, cycle=None)
    out = tmp_path / "out"
    page = open_page(lerl.compare([tmp_path / "runs"], out, baselines=published))
    assert f"{name} has 3 seeds, so few that its intervals are too narrow" in page.inner_text("ul")
    assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)") == [True] * 4
    assert r"\_a \textless{}img src=x\textgreater{} \& 100\% \$x" in (out / "table.tex").read_text()

    first = rows(out / "summary.csv")[0]
    assert (first["condition"], first["score"], first["train_return"]) == (name, "5.0", "41.0")
    counts = [first[key] for key in ("steps_per_agent", "steps", "frames_per_agent", "frames")]
    assert counts == ["1000000", "2000000", "4000000", "8000000"]

    found = {
        (row["reference"], row["measure"].split()[0]): [
            float(row[key])
            for key in ("reference_steps", "value", "reference_value", "probability_of_improvement")
        ]
        for row in rows(out / "improvement.csv")
        if row["condition"] == name
    }
    # The means (41, 61, 81) meet 40 to 44. The best (44, 84, 124) meet 80 to 84, twice as late.
    assert found["Dopamine DQN (JAX)", "mean"] == pytest.approx([1e6, 61, 42, 11.5 / 15])
    assert found["Dopamine DQN (JAX)", "best"] == pytest.approx([2e6, 84, 82, 9.5 / 15])
    assert found["plain", "score"] == pytest.approx([2e6, 6, 5, 7 / 9])

    curves = {}
    for row in rows(out / "figures/figure3.csv"):
        curves.setdefault((row["condition"], row["curve"]), []).append(float(row["y"]))
    # The best of each cycle: 40 and 84 for us, and 24 and 44 for the baseline.
    assert_allclose(curves[name, "growth rate"], [84 / 40])
    assert_allclose(curves["Dopamine DQN (JAX)", "growth rate"], [44 / 24])
    assert_allclose(curves[name, "ratio of best scores"], [40 / 24, 84 / 44])


@pytest.mark.usefixtures("blank_figures")
def test_a_short_run_with_one_seed_is_told_so(tmp_path, published, capsys):
    run = made_up_run(tmp_path / "short", [[1, 2]] * 4, steps=1000)
    assert main(["compare", str(run), f"--out={tmp_path / 'out'}", f"--baselines={published}"]) == 0
    said = capsys.readouterr().out
    assert "short ends at 4,000 steps per agent, before the first point of Dopamine DQN" in said
    assert "short has 1 seed, too few for an interval" in said
    assert rows(tmp_path / "out/improvement.csv") == []


def test_equal_points_allow_for_the_end_of_an_episode():
    nominal = np.array([100, 200, 300])
    assert equal_points(np.array([103, 205]), nominal) == (1, 1)
    assert equal_points(nominal, np.arange(10, 260, 10)) == (1, 19)
    assert equal_points(np.array([10, 20]), nominal) is None


def test_smoothing_keeps_a_straight_line_and_spreads_a_spike():
    assert_allclose(figures.smoothed(np.arange(200.0)), np.arange(200))
    assert_allclose(figures.smoothed(11 * np.eye(200)[15])[9:22], [0, *[1] * 11, 0])
    assert_allclose(figures.smoothed(3 * np.eye(30)[15])[13:18], [0, 1, 1, 1, 0])


def test_a_short_run_is_not_smoothed_into_returns_that_it_never_had():
    returns = [15.0, 20, 60, 110, 150, 190]
    assert figures.smoothed(np.array(returns)).tolist() == returns


def test_a_diverged_member_leaves_the_others_of_its_condition(tmp_path):
    run = made_up_run(tmp_path / "run", [[1, 2, 3], [4, np.nan, 8]], cycle=None)
    report = lerl.compare([run], tmp_path / "out", baseline_set="none").read_text()
    (row,) = rows(tmp_path / "out/summary.csv")
    assert (float(row["train_return"]), float(row["best_train_return"])) == (6, 8)
    assert "1 of the 3 members have no last training return" in report
    assert (tmp_path / "out/figures/figure2_dqn.png").exists()


def test_a_seed_added_by_hand_joins_the_condition_of_a_sweep(tmp_path):
    swept = made_up_run(tmp_path / "lerl_cycle/seed_0", [[1]])
    RunDirectory(swept).update(condition="lerl cycle=2")
    added = made_up_run(tmp_path / "by hand", [[3]], seed=1)
    (condition,) = load_inputs([added, swept], None, None, "none").conditions
    assert (condition.name, len(condition.runs)) == ("lerl cycle=2", 2)


def test_the_same_seed_twice_and_a_run_as_the_output_are_refused(tmp_path):
    first, second = (made_up_run(tmp_path / name, [[1]]) for name in "ab")
    with pytest.raises(lerl.InputError, match="same settings and the same seed"):
        lerl.compare([first, second], tmp_path / "out", baseline_set="none")
    with pytest.raises(lerl.InputError, match="is a run directory"):
        lerl.compare([first], second, baseline_set="none")
    with pytest.raises(lerl.InputError, match="is not a writable folder"):
        lerl.compare([first], second / "run.json" / "out", baseline_set="none")
    assert not (tmp_path / "out").exists()


def write_dopamine_log(folder, content):
    (folder / "logs").mkdir(parents=True)
    (folder / "logs/log_1").write_bytes(pickle.dumps(content, pickle.HIGHEST_PROTOCOL))
    return folder


@pytest.mark.usefixtures("blank_figures")
def test_a_run_that_dopamine_wrote_is_read(tmp_path):
    iteration = {
        "train_episode_returns": [np.float64(1), np.int32(4)],
        "train_episode_lengths": [7, 3],
    }
    log = {"iteration_0": iteration, "iteration_1": iteration | {"eval_episode_returns": [9.0]}}
    stock = write_dopamine_log(tmp_path / "stock", log)
    ours = made_up_run(tmp_path / "ours", [[1], [2]], steps=10)
    report = lerl.compare([stock, ours], tmp_path / "out", baseline_set="none")
    assert "logs are pickles" in report.read_text()
    row = rows(tmp_path / "out/summary.csv")[1]
    keys = ("condition", "steps", "frames", "train_return", "eval_return")
    assert [row[key] for key in keys] == ["stock (Dopamine)", "20", "80", "2.5", "9.0"]


def test_dopamines_runs_of_different_agents_are_not_taken_for_seeds(tmp_path):
    for agent, value in [("dqn", 1.0), ("rainbow", 9.0)]:
        for run in "12":
            log = {"iteration_0": {"train_episode_returns": [value], "train_episode_lengths": [1]}}
            write_dopamine_log(tmp_path / agent / "Pong" / run, log)
    conditions = load_inputs(
        [tmp_path / "dqn", tmp_path / "rainbow"], None, None, "none"
    ).conditions
    assert {c.name: c.returns().ravel().tolist() for c in conditions} == {
        "dqn/Pong (Dopamine)": [1, 1],
        "rainbow/Pong (Dopamine)": [9, 9],
    }


def test_a_condition_meets_the_control_that_differs_only_in_evolution(tmp_path):
    for rate in ("slow", "fast"):
        made_up_run(tmp_path / f"evolving {rate}", [[1]], rate=rate)
        made_up_run(tmp_path / f"plain {rate}", [[1]], rate=rate, cycle=None)
    conditions = load_inputs([tmp_path], None, None, "none").conditions
    assert {c.name: [other.name for other in references(c, conditions)] for c in conditions} == {
        "evolving fast": ["plain fast"],
        "evolving slow": ["plain slow"],
        "plain fast": [],
        "plain slow": [],
    }


def test_a_baseline_that_lacks_a_row_says_where_it_ends(published):
    whole = json.loads((published / "asterix.json").read_text())
    (published / "asterix.json").write_text(json.dumps(whole[:7] + whole[8:]))
    short, other = baselines.read_baselines("Asterix", "tf", published)
    assert (short.num_iterations, other.caveat) == (7, None)
    assert "all 5 runs of DQN at iteration 7" in short.caveat


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    stock = write_dopamine_log(tmp_path / "stock", {"iteration_0": MakesAFolder()})
    with pytest.raises(lerl.InputError, match="mkdir, which is not plain data"):
        lerl.compare([stock], tmp_path / "out")
    assert not (tmp_path / "made").exists()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands for Dopamine's `baselines/`, from which the curves are downloaded."""
    folder = tmp_path / "served"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setattr(baselines, "SOURCE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(baselines.pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder
        server.shutdown()


def test_baselines_are_downloaded_once(published, served):
    shutil.copytree(published, served / "atari/data")
    baselines.read_baselines("Asterix", "jax", None)
    (served / "atari/data/asterix_CNN.json").unlink()
    (kept,) = baselines.read_baselines("Asterix", "jax", None)
    with pytest.raises(lerl.InputError, match="pass it as --baselines"):
        baselines.read_baselines("Pong", "jax", None)
    assert kept.returns()[-1].mean() == 122


def test_a_download_with_another_hash_is_not_used(tmp_path, served, monkeypatch):
    (served / "mujoco/data").mkdir(parents=True)
    (served / "mujoco/data/ant.json").write_text(text := f"[{ROW.replace('DQN', 'SAC')}]")
    run = made_up_run(tmp_path / "run", [[1]], environment="Ant-v5", sticky_actions=None)
    (note,) = load_inputs([run], None, None, None).notes
    assert "mujoco/data/ant.json (another file came)" in note
    monkeypatch.setitem(baselines.MUJOCO_TASKS, "Ant", hashlib.sha256(text.encode()).hexdigest())
    assert load_inputs([run], None, None, None).conditions[0].baseline == baselines.SAC


def test_a_retyped_agent_stays_one_agent(published):
    path = published / "asterix.json"
    path.write_text(path.read_text().replace('"DQN"', '" dqn."', 1))
    dqn, _ = baselines.read_baselines("Asterix", "tf", published)
    assert (dqn.agent, dqn.returns().shape) == ("DQN", (12, 5, 1))


ROW = '{"Agent": "DQN", "Iteration": 0, "Value": 1}'


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("[]", 1),
        ("{}", 1),
        ("[" * 100_000, 1),
        ("\n[\n1]", 3),
        (f"[{ROW},\r\n\r\n{ROW}\r\n{ROW}]", 4),
        (f"[{ROW},\r{ROW.replace('0', '0.5')}]", 2),
        (f"[\n\t{ROW},\n\t{ROW},\n\t{ROW.replace('1', 'NaN')}]", 4),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_baseline_file_is_named_with_the_line(tmp_path, text, line):
    (tmp_path / "asterix.json").write_bytes(text.encode())
    with pytest.raises(lerl.InputError, match=rf"asterix\.json:{line}: "):
        baselines.read_baselines("Asterix", "tf", tmp_path)


@pytest.mark.parametrize(
    ("typed", "task"),
    [
        ("ALE/asterix-v5", "Asterix"),
        ("asterix_minatar", "Asterix-MinAtar"),
        ("cartpole", "CartPole-v0"),
    ],
)
def test_the_game_flag_chooses_among_the_runs_in_any_spelling(tmp_path, typed, task):
    for name in ("Asterix", "Asterix-MinAtar", "CartPole-v0"):
        made_up_run(tmp_path / name, [[1]], environment=name)
    assert [c.task for c in load_inputs([tmp_path], typed, None, "none").conditions] == [task]


@pytest.mark.usefixtures("real_fonts")
def test_a_runs_name_stays_text_in_every_output(tmp_path, capsys):
    name = "=1+1 $\\frac$ <b>&--[red] 実験 \x1b \udce9"
    runs = [
        made_up_run(tmp_path / name, [[1], [2]]),
        made_up_run(tmp_path / "b", [[1], [2]], cycle=3),
    ]
    out = tmp_path / "out"
    assert main(["compare", *map(str, runs), f"--out={out}", "--baseline-set=none"]) == 0
    assert r"=1+1 $\frac$ <b>&--[red] 実験 \x1b \udce9" in capsys.readouterr().out
    assert rows(out / "summary.csv")[0]["condition"].startswith("'=1+1")
    assert "&lt;b&gt;&amp;--[red] 実験" in (out / "report.html").read_text("utf-8")
    latex = r"=1+1 \$\textbackslash{}frac\$ \textless{}b\textgreater{}\&-{}-{[}red] 実験"
    assert latex in (out / "table.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("run.json", '{"format": 1, "system": "lerl"}', r"run\.json is damaged: it lacks status"),
        ("evolution.jsonl", "[]\n", r"evolution\.jsonl:1 is damaged"),
        ("evaluations/0.json", '{"progress": 1, "returns": []}', r"0\.json is damaged"),
    ],
)
def test_a_damaged_file_of_a_run_is_named(tmp_path, file, text, message):
    run = made_up_run(tmp_path / "run", [[1]], score=1)
    (run / file).write_text(text)
    with pytest.raises(lerl.InputError, match=message):
        load_inputs([run], None, None, "none")


@pytest.mark.parametrize(
    ("task", "name", "shown"),
    [
        ("Pong", "best game_name=Pong cycle=2", "best cycle=2"),
        ("SpaceInvaders-MinAtar", "best game_name=space_invaders", "best"),
        ("CartPole-v1", "environment_name=CartPole-v1", "environment_name=CartPole-v1"),
        ("Pong", "best from=pong_long", "best from=pong_long"),
    ],
)
def test_a_legend_leaves_the_game_to_the_title(task, name, shown):
    condition = Condition(task, name, "lerl", (Curves(*np.ones((3, 2, 1))),), 4)
    strip = figures.equal_frames([[condition]]).figure.axes[0]
    assert [text.get_text() for text in strip.get_legend().get_texts()] == [shown]
