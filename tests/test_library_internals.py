"""Each private API that we lean on, so that an upgrade which moves one fails here by name."""

import inspect

import gin
import jax
import jax.numpy as jnp
import mujoco
import pytest

from darlei.learning import loop
from darlei.physics import mjx_common
from darlei.wrappers.for_brax import patch_brax_trainers
from lerl import cpu
from lerl.common.gin import registry
from lerl.common.gin.parse import PARSED, Binding, Macro

BALL_ON_THE_FLOOR = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
<body pos="0 0 0.3"><freejoint/><geom size="0.1"/></body></worldbody></mujoco>"""


def test_ray_has_what_we_patch_and_read():
    from ray._private import node, ray_constants, services, utils

    assert callable(node.Node.start_api_server)
    assert callable(node.Node.start_ray_client_server)
    assert callable(services.node_ip_address_from_perspective)
    assert callable(utils.read_ray_address)
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def test_gin_keeps_its_state_where_we_save_and_restore_it():
    @gin.configurable("probe_of_internals")
    def probe(value=0):
        return value

    (entry,) = registry.registered("probe_of_internals")
    gin.clear_config()
    gin.parse_config("WIDTH = 3\nprobe_of_internals.value = %WIDTH")
    with registry.own_state(keeps_parsed=False):
        assert registry.parsed()[1] == [
            Binding("WIDTH", "", 3, PARSED),
            Binding(entry.selector, "value", Macro("WIDTH"), PARSED),
        ]
        registry.bind("", entry, "value", 4)
        registry.register_stand_ins(["StandIn"])
        assert probe() == 4
    assert (probe(), registry.registered("StandIn")) == (3, [])
    gin.clear_config()


def test_mjx_has_the_impl_fields_of_its_jax_implementation():
    from mujoco import mjx

    model = mujoco.MjModel.from_xml_string(BALL_ON_THE_FLOOR)
    raised = mjx_common.with_radius_bound(mjx.put_model(model, impl="jax"), 0.5)
    assert raised._impl.geom_rbound_hfield.tolist() == [0.5, 0.5]
    contacts = mjx_common.contacts(mjx.make_data(model, impl="jax"))
    assert contacts.geom.shape == (1, 2)
    assert contacts.dist.shape == contacts.includemargin.shape == (1,)
    data = mjx.make_data(model, impl="jax")
    assert [x.shape for x in mjx_common.constraints(data)] == [(6, 6), (4, 6), (4,), (4,)]
    without = mjx_common.contacts(mjx_common.with_contacts(data, jnp.zeros(0, int)))
    assert without.dist.shape == without.dim.shape == (0,)


def test_mjx_has_the_impl_fields_of_its_warp_implementation():
    from mujoco import mjx

    model = mujoco.MjModel.from_xml_string(BALL_ON_THE_FLOOR)
    quiet = mjx_common.quiet_and_traceable(mjx.put_model(model, impl="warp"))
    assert not quiet.opt._impl.warn_overflow
    assert not mjx_common.overflow_flags(mjx.make_data(model, impl="warp")).any()


def test_brax_still_needs_the_stand_in_for_device_put_replicated():
    from brax.training.agents.ppo import train

    assert "jax.device_put_replicated" in inspect.getsource(train)
    patch_brax_trainers()
    assert jax.device_put_replicated(jnp.arange(2), jax.devices()[:1]).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    "options",
    [
        *(cpu.training_options(False), cpu.training_options(True), cpu.quick_compilation_options()),
        loop.COMPILER_OPTIONS,
    ],
)
def test_xla_knows_our_options(options):
    assert jax.jit(jnp.negative, compiler_options=options)(1) == -1
