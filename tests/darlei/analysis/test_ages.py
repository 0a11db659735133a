"""With racing, bodies are compared at equal ages, and every fitness has its age."""

import csv

import pytest

from darlei import Experiment, Lifetime, Racing, Task, Tournament
from darlei.analysis import trends
from darlei.analysis.compare import run_row
from darlei.analysis.figures import overview, paper
from darlei.analysis.history import History
from darlei.analysis.report import refresh_report
from darlei.evolution import Birth
from darlei.learning.job import STILLBORN, Job, Measures, Result
from darlei.training.recorder import Recorder
from tests.darlei.analysis.conftest import create_run
from tests.darlei.quick import blank_figures


@pytest.fixture
def history(tmp_path, pogo):
    """Child 2 starts below its parent, and passes it. Child 3 is stillborn."""
    experiment = Experiment(
        tournament=Tournament(population_size=2, size=2, total_steps=50_000),
        racing=Racing(ages=(0.25, 1), promoted_share=0.5),
        lifetime=Lifetime(num_steps=4000, num_envs=50, horizon=20, fitness_episodes=1),
        task=Task(episode_steps=10),
    )
    create_run(tmp_path, experiment)
    births = [
        Birth(0, pogo),
        Birth(1, pogo),
        Birth(2, pogo, 0, 1, "gear"),
        Birth(3, pogo, 0, 1, "dof"),
    ]
    stages = [(0, 0, 100), (1, 0, 50), (0, 1, 200), (2, 0, 90), (3, 0, None), (2, 1, 800)]
    with Recorder(tmp_path) as recorder:
        for place, (id, number, fitness) in enumerate(stages):
            stage, result = experiment.stage(id, number), Result(STILLBORN, 1.0, cost=10)
            if fitness:
                row = {"step_reward": 1, "episodes": 1, "episode_length": 9, "termination_rate": 0}
                curve = [{"steps": steps} | row for steps in range(1000, stage.end + 1, 1000)]
                measures = Measures(fitness, fitness, 1.0, 1.0, 0.5, 9.0, 0.0, 0)
                result = Result("ok", 1.0, stage.end, 0, measures, {"alive": 1}, curve, cost=1)
            recorder.started(Job(id, id, pogo, experiment.lifetime_config, stage=stage))
            recorder.finished(births[id], result, place, stage)
    return History.read(tmp_path)


def test_a_mutation_is_judged_at_the_greatest_age_that_child_and_parent_share(history):
    assert trends.fitness_changes(history) == {"dof": {3: None}, "gear": {2: (4000, 800, 200)}}
    assert history.at_shared_age(2, 1) == (1000, 90, 50)
    assert trends.by_mutations([history])[1]["change_mean"] == 300


def test_each_figure_names_its_age(history):
    def labels(plot):
        return [axes.get_ylabel() for axes in plot.figure.axes]

    first, second = "Fitness after 1k steps", "Fitness after 4k steps"
    assert labels(overview.fitness_by_generation(history)) == [first, second]
    assert labels(paper.figure_5(history)) == [first]
    assert labels(paper.figure_7({"run": [history]}, {"run": "red"}))[0] == first
    title = paper.figure_6(history).figure.axes[-1].get_title()
    assert title == "1. gear\nbody 2, fitness 800\nafter 4k steps\n+600 on its parent at 4k"


@blank_figures()
def test_a_stillborn_body_has_not_failed(history):
    row = run_row(history, "race")
    assert (row["failed"], row["stillborn"]) == (0, 1)
    report = refresh_report(history.run.path)
    page = report.read_text()
    assert "<dt>Failed</dt><dd>0</dd>" in page
    assert "<dt>Stillborn</dt><dd>1</dd>" in page
    assert "Failed:" not in page
    with (report.parent / "figures/operators.csv").open() as file:
        assert [(row["change"], row["steps"]) for row in csv.DictReader(file)][1] == (
            "600.0",
            "4000",
        )


@pytest.mark.parametrize("fitness", ["episode_return", "step_reward"])
def test_a_child_that_stopped_early_meets_its_parent_at_that_age(tmp_path, pogo, fitness):
    lifetime = Lifetime(num_steps=3000, num_envs=50, horizon=20, early_stop=0.5, fitness=fitness)
    experiment = Experiment(tournament=Tournament(population_size=1, size=1), lifetime=lifetime)
    create_run(tmp_path, experiment)
    # Each is a parent, the steps, the fitness and the return that was predicted after 1,000.
    lives = [(None, 3000, 900, 100), (0, 1000, 150, 120), (1, 3000, 800, 90), (1, 1000, 160, 70)]
    with Recorder(tmp_path) as recorder:
        for id, (parent, steps, value, promise) in enumerate(lives):
            measures = Measures(value, value, 1.0, 1.0, 0.5, 9.0, 0.0, 0, promise=promise)
            recorder.started(Job(id, id, pogo, experiment.lifetime_config))
            birth = Birth(id, pogo, parent, min(id, 1), "gear" if id else None)
            recorder.finished(birth, Result("ok", 1.0, steps, measures=measures), id)
    history = History.read(tmp_path)
    predicted = {1: (1000, 120, 100), 2: (1000, 90, 120)}
    expected = predicted if fitness == "episode_return" else dict.fromkeys(predicted)
    assert trends.fitness_changes(history) == {"gear": expected | {3: (1000, 160, 150)}}
    assert history.stopped_early == {1, 3}
