import os
import subprocess
import sys

import pytest

SCRIPT = """
import jax, jax.monitoring
from lerl.common import machine

machine._WORTH_KEEPING_SECONDS = 0
jax.numpy.ones(3)  # As a user's script may have done.
machine.enable_compilation_cache()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
assert jax.jit(lambda x: 3 * x)(2) == 6
print(int("/jax/compilation_cache/cache_hits" in events))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_a_later_process_finds_the_code_and_a_cache_that_cannot_be_made_is_no_fault(tmp_path):
    def hits(cache):
        environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
        environment |= {"XDG_CACHE_HOME": str(cache), "JAX_PLATFORMS": "cpu"}
        command = [sys.executable, "-c", SCRIPT]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        assert done.stderr == ""
        return int(done.stdout)

    (tmp_path / "file").touch()
    assert [hits(tmp_path), hits(tmp_path), hits(tmp_path / "file")] == [0, 1, 0]
