"""Whatever a reader is given, it returns or raises `InputError`. The examples are seeded."""

import contextlib
import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lerl import records
from lerl.analysis.compare.baselines import read_baselines
from lerl.analysis.compare.loading import read_dopamine_run
from lerl.common.conditions import read_sweep
from lerl.common.errors import InputError
from lerl.config import load_gin
from lerl.records import read_run
from lerl.replay.dataset import Steps
from tests.fuzzing import as_json, changed, damaged, fuzz, leaves, values

GIN_PIECES = [
    *"=:,.[](){}@%'\"#\\/~-\t\r\n\0\ufeff é",
    *("Sweep.grid", "Sweep.conditions", "Sweep.seeds", "Sweep", "include ", "from ", "A", " = "),
    *("1", "1e6", "1e999", "0x", "None", "true", "'A.b=1'", "'''", "\n  "),
]
gin_text = st.lists(st.sampled_from(GIN_PIECES), max_size=12).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing")


@fuzz
@given(head=st.sampled_from(["", "Sweep.grid = ", "Sweep.conditions = {'a': "]), text=gin_text)
def test_gin_text(folder, head, text):
    (folder / "a.gin").write_bytes((head + text).encode())
    with contextlib.suppress(InputError):
        read_sweep(folder / "a.gin").expand()
    with contextlib.suppress(InputError):
        load_gin([], [head + text])


NAMES = [
    *("create_agent.agent_name", "Runner.create_environment_fn", "Runner.num_iterations"),
    *("create_gym_environment.environment_name", "create_gym_environment.version", "Dataset.path"),
    *("Evolution.cycle", "Evolution.zeta_o", "Evolution.perception", "Tasks.bindings"),
    *("JaxDQNAgent.seed", "JaxDQNAgent.network", "JaxDQNAgent.eval_mode", "JaxDQNAgent.optimizer"),
]


@fuzz
@given(st.sampled_from(NAMES), values)
def test_gin_values(name, value):
    with contextlib.suppress(InputError):
        # No game has this name, which ends the reading before an environment is built.
        unknown = "create_gym_environment.environment_name = '?'"
        load_gin(["gin_configs/lerl/dqn_cartpole.gin"], [unknown, f"{name} = {value!r}"])


@fuzz
@given(
    as_json(st.lists(changed({"Agent": "DQN", "Iteration": 0, "Value": 1}), max_size=3) | values)
)
def test_baselines(folder, data):
    (folder / "pong.json").write_bytes(data)
    with contextlib.suppress(InputError):
        assert all(np.isfinite(c.returns()).all() for c in read_baselines("Pong", "tf", folder))


RUN = {"format": 1, "system": "lerl", "status": "finished", "seed": 0, "champion": 0, "members": 1}
RUN |= {"device": "cpu", "agent": "DQN", "optimizer": "adam", "environment": "Pong", "cycle": 1}
RUN |= {"frames_per_step": 4, "sticky_actions": True}
METRICS = f"{','.join(records.COLUMNS)}\n{','.join('0' * len(records.COLUMNS))}\n"
RUN_FILES = {
    "run.json": RUN,
    "evolution.jsonl": {"iteration": 0, "roles": ["elite"], "parents": [[]]},
    "evaluations/0.json": {"progress": 1, "returns": [1], "seed": 0, "measures": {}},
}


@fuzz
@given(
    st.one_of(
        *(st.tuples(st.just(name), as_json(changed(whole))) for name, whole in RUN_FILES.items()),
        st.tuples(st.just("metrics.csv"), damaged(st.just(METRICS.encode()))),
    )
)
def test_a_run_directory(folder, damage):
    (folder / "evaluations").mkdir(exist_ok=True)
    (folder / "metrics.csv").write_text(METRICS)
    for name, whole in RUN_FILES.items():
        (folder / name).write_text(json.dumps(whole) + "\n")
    assert read_run(folder).evaluation.returns == (1,)
    (folder / damage[0]).write_bytes(damage[1])
    with contextlib.suppress(InputError):
        read_run(folder).evaluation  # noqa: B018


@fuzz
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(changed({"train_episode_returns": [1.0], "train_episode_lengths": [3]}), st.integers(0, 9))
def test_dopamines_logs(folder, iteration, missing):
    (folder / "logs").mkdir(exist_ok=True)
    (folder / "logs/log_0").write_bytes(
        pickle.dumps({"iteration_0": iteration})[: -missing or None]
    )
    with contextlib.suppress(InputError):
        assert read_dopamine_run(folder).steps.shape == (1, 1)


def archive(arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


columns = st.lists(leaves, max_size=2) | leaves
STEPS = {"observations": [0, 1], "actions": [0, 1], "rewards": [0, 1], "terminals": [0, 1]}


@fuzz
@given(
    damaged(st.dictionaries(st.sampled_from(Steps._fields), columns).map(STEPS.__or__).map(archive))
)
def test_a_data_set(folder, data):
    (folder / "steps.npz").write_bytes(data)
    with contextlib.suppress(InputError):
        assert all(np.isfinite(column).all() for column in Steps.read(folder / "steps.npz"))
