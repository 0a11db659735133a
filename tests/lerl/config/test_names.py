"""Games and other names as people type them."""

import functools
import re

import pytest

import lerl
from lerl import create_atari_environment
from lerl.config import load_gin, to_gin

FILES = {
    "create_atari_environment.game_name": "gin_configs/lerl/dqn_atari.gin",
    "create_minatar_env.game_name": "gin_configs/lerl/dqn_minatar.gin",
    "create_gym_environment.environment_name": "gin_configs/lerl/dqn_cartpole.gin",
}
ATARI, MINATAR, GYM = FILES


@pytest.mark.parametrize(
    ("setting", "spellings", "written"),
    [
        (ATARI, ["chopper_command", "ALE/ChopperCommand-v5"], "'ChopperCommand'"),
        (ATARI, ["Ms. Pac-Man", "MSPACMANNoFrameskip-v4"], "'MsPacman'"),
        (MINATAR, ["SpaceInvaders-MinAtar", "MinAtar/space invaders-v1"], "'space_invaders'"),
        (GYM, ["cartpole", "CART_POLE-V0"], "'CartPole'"),
    ],
)
def test_every_spelling_of_a_game_gives_one_config(setting, spellings, written):
    (config,) = {
        to_gin(load_gin([FILES[setting]], [f"{setting}={name}"]).experiment) for name in spellings
    }
    assert f"{setting} = {written}\n" in config


def test_the_later_of_two_versions_wins():
    def version(*bindings):
        return load_gin([FILES[GYM]], bindings).experiment.create_environment.keywords["version"]

    assert version(f"{GYM}=cartpole-v1") == "v1"
    assert version(f"{GYM}=cartpole-v1", "create_gym_environment.version=0") == "v0"


def test_a_game_from_python_is_written_in_the_same_spelling():
    experiment = lerl.Experiment(functools.partial(create_atari_environment, "kung_fu_master"))
    assert f"{ATARI} = 'KungFuMaster'" in to_gin(experiment)


@pytest.mark.parametrize(
    ("setting", "line", "meant"),
    [
        (ATARI, f"{ATARI} = 'ALE/Astrix-v5'", "Asterix"),
        (MINATAR, f"{MINATAR} = 'brakeout'", "breakout"),
        (GYM, f"{GYM} = 'Acrobot'", "Acrobot-v1"),
        (GYM, "create_agent.agent_name = 'DQN'", "jax_dqn"),
        (GYM, "Evolution.score = 'evalution'", "evaluation"),
        (GYM, "Evolution.num_iterations = 3", "Runner.num_iterations"),
        (GYM, "JaxDQNAgent.network = @NatureDQNNetwrok", "NatureDQNNetwork"),
        (GYM, "Runner.create_environment_fn = 'create_minatar_env'", "@create_minatar_env"),
    ],
)
def test_a_misspelt_name_gets_its_line_and_the_right_one(tmp_path, setting, line, meant):
    (tmp_path / "a.gin").write_text(f"include '{FILES[setting]}'\n{line}")
    with pytest.raises(lerl.InputError, match=rf"a\.gin:2: .*Did you mean {re.escape(meant)}"):
        load_gin([tmp_path / "a.gin"])
