import pytest

import darlei
from tests.darlei.design.robots import ANT, write_rover


@pytest.fixture(scope="session")
def rover_file(tmp_path_factory):
    return write_rover(tmp_path_factory.mktemp("rover"))


@pytest.fixture(scope="session")
def rover(rover_file):
    return darlei.read_robot(rover_file)


@pytest.fixture(scope="session")
def ant():
    return darlei.read_robot(ANT)
