"""Whatever a reader is given, it returns or raises `InputError`. The examples are seeded."""

import contextlib
import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lerl import records
from lerl.analysis.compare.baselines import read_baselines
from lerl.analysis.compare.loading import read_dopamine_run
from lerl.common.conditions import read_sweep
from lerl.common.errors import InputError
from lerl.config import load_gin, to_gin
from lerl.records import read_run
from lerl.replay.dataset import Steps
from tests.fuzzing import as_json, changed, damaged, fuzz, leaves, values

CARTPOLE = "gin_configs/lerl/dqn_cartpole.gin"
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
        load_gin([CARTPOLE], [head + text])


# Values that each name takes, in any combination.
GOOD_VALUES = {
    "create_agent.agent_name": ["'jax_dqn'", "'jax_rainbow'", "'pqn'"],
    "Runner.create_environment_fn": ["@create_gym_environment"],
    "Runner.num_iterations": ["1", "1e3"],
    "create_gym_environment.environment_name": ["'cartpole'", "MountainCar-v0"],
    "create_gym_environment.version": ["'v0'", "0"],
    "Dataset.path": ["None"],
    "Evolution.cycle": ["None", "2"],
    "Evolution.zeta_o": ["0", "0.25"],
    "Evolution.perception": ["None"],
    "Tasks.bindings": ["{}", "{'a': ['Evolution.cycle = 3']}"],
    "JaxDQNAgent.seed": ["None", "7"],
    "JaxDQNAgent.network": ["None", "@ClassicControlDQNNetwork", "@a/ClassicControlDQNNetwork"],
    "JaxDQNAgent.eval_mode": ["False"],
    "JaxDQNAgent.optimizer": ["'adam'", "rmsprop"],
}
good_bindings = st.sampled_from([f"{n} = {v}" for n, good in GOOD_VALUES.items() for v in good])
any_bindings = st.builds("{} = {!r}".format, st.sampled_from(list(GOOD_VALUES)), values)


@fuzz
@given(any_bindings)
def test_a_gin_value_is_taken_or_is_itself_refused(binding):
    try:
        load_gin([CARTPOLE], [binding])
    except InputError as error:
        # A missing data set is named by its path, and a wrong version with its game.
        has_place = not binding.startswith(("Dataset.path", "create_gym_environment.version"))
        message = str(error)
        assert message.startswith("--gin_bindings=") or not has_place, message


def test_gin_values_that_are_taken_come_back_from_config_gin():
    reached_the_end = []

    @settings(fuzz, max_examples=80)
    @given(st.lists(good_bindings, max_size=3), st.integers(0, 3), any_bindings)
    def check(good, lot, other):
        bindings = [*good, other] if lot == 3 else good
        try:
            config = to_gin(load_gin([CARTPOLE], bindings).experiment)
        except InputError:
            assert other in bindings
            reached_the_end.append(False)
        else:
            assert to_gin(load_gin([], [config]).experiment) == config
            reached_the_end.append(True)

    check()
    assert np.mean(reached_the_end) > 0.6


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
        assert all(np.isfinite(column).all() for column in Steps.read(folder / "steps.npz")[:5])
