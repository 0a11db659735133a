import mujoco
import numpy as np

from darlei.analysis import interactive
from darlei.analysis.render import video
from darlei.analysis.render.motion import Motion
from darlei.physics.world import world_spec
from darlei.settings import LifetimeConfig, Task
from darlei.tasks.building import model_xml
from darlei.tasks.catalogue import rules_of
from darlei.tasks.rules import Rules
from lerl.common.reporting import report

# How many pixels of the canvas are orange.
COUNT_BOX_PIXELS = """() => {
  const canvas = document.querySelector("#viewer canvas");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, at) => at % 4 == 0 && red - data[at + 2] > 100).length;
}"""


COUNT_PINK_PIXELS = COUNT_BOX_PIXELS.replace(
    "red - data[at + 2] > 100", "red - data[at + 1] > 25 && data[at + 2] - data[at + 1] > 10"
)


def standing(body, task, places, scene=None):
    """The body, and a box if there is one, at each of `places` for a frame."""
    model = mujoco.MjModel.from_xml_string(
        model_xml(body, LifetimeConfig(task=Task(task, courses=1)))
    )
    walk = np.tile(model.qpos0, (2 * len(places), 1))
    walk[:, :3] += np.repeat(places, 2, axis=0)
    return Motion.of(body, model, np.insert(walk, [9] * 18, 0, axis=1), scene)


def test_the_terrain_that_is_drawn_is_the_tasks_and_the_camera_climbs_it(pogo):
    motion = standing(pogo, "variable_terrain", np.linspace((0, 0, 0), (8, 0, 1), 40))
    points = np.random.default_rng(0).uniform((0, -7), (70, 7), (200, 2))
    expected = rules_of(Task("variable_terrain", courses=1)).ground(points)
    np.testing.assert_allclose(motion.terrain.under(points), expected, atol=0.006)
    np.testing.assert_allclose(motion.footing[-1], (8, 0, 1), atol=1e-6)
    camera = video.Camera(motion.distance, motion.height)
    level, rough = (camera.picture(motion, 0, np.array([x, 0, 0])) for x in (-20, 6))
    assert rough[:, :, 0].std() > level[:, :, 0].std() + 2


class Laden(Rules):
    def furnish(self, world):
        world.body("head").add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.1] * 3, pos=[0, 0, 0.2])
        world.body("limb0").add_geom(size=[0.07, 0, 0])


def test_a_load_is_drawn_where_the_creature_carries_it(pogo):
    laden, bare = (standing(pogo, task, [(0, 0, 0), (3, 0, 0)]) for task in (Laden, "flat"))
    np.testing.assert_allclose(laden.ends[:, : laden.own], bare.ends)
    assert (laden.colours[: laden.own], laden.radii[-1]) == (bare.colours, 0.07)
    heads = bare.ends[:, 0, 0]
    np.testing.assert_allclose(laden.faces.mean(axis=(1, 2)), np.add(heads, (0, 0, 0.2)), atol=1e-6)
    assert (video.still(laden, 0) != video.still(bare, 0)).any()


def test_the_box_is_drawn_where_it_is_in_the_video_and_in_the_viewer(pogo, tmp_path, open_page):
    motion = standing(pogo, "push_box", [(3, 0, 0)] * 40 + [(-30, 0, 0)] * 40)
    box = motion.faces[0].reshape(-1, 24, 3)[1]
    np.testing.assert_allclose([box.min(0), box.max(0)], [(3.75, -0.25, 0), (4.25, 0.25, 0.5)])
    camera, in_video = video.Camera(motion.distance, motion.height), []
    section = report.Section("Walk", "", interactive.viewer(motion))
    page, viewed = open_page(report.write_report(tmp_path, "Box", "", {}, [section])), []
    for frame in (0, 79):
        red, _, blue = camera.picture(motion, frame, motion.footing[frame]).astype(int).T
        in_video.append((red - blue > 100).sum())
        page.locator("#viewer input").fill(str(frame))
        viewed.append(page.evaluate(COUNT_BOX_PIXELS))
    # Far from the box only the head is that orange, and a box is far larger than a head.
    for near, far in (in_video, viewed):
        assert near > 4 * far > 0


def test_every_creature_is_drawn_in_the_video_and_in_the_viewer(
    pogo, quadruped, tmp_path, open_page
):
    model, other = (world_spec(body).compile() for body in (pogo, quadruped))
    walk, others = np.tile(model.qpos0, (4, 1)), np.tile(other.qpos0, (4, 2, 1))
    others[..., :2] = (1.5, 0), (0, -30)  # The second is behind the camera.
    counts = []
    for scene in ({"others": others}, {}):
        motion = Motion.of(pogo, model, walk, scene, quadruped)
        red, green, blue = video.still(motion, 0).astype(int).T
        section = report.Section("Walk", "", interactive.viewer(motion))
        page = open_page(report.write_report(tmp_path, "Bout", "", {}, [section]))
        page.locator("#viewer input").fill("1")
        in_video = ((red - green > 25) & (blue - green > 10)).sum()
        counts.append((len(motion.radii), in_video, page.evaluate(COUNT_PINK_PIXELS)))
    assert counts[0][0] == 3 + 5 + 5
    assert 50 < min(counts[0][1:]) < max(counts[0][1:]) < 20_000
    assert counts[1] == (3, 0, 0)


def test_a_ball_a_goal_and_a_slope_are_where_the_task_has_them(pogo):
    motion = standing(pogo, "manipulate_ball", [(0, 0, 0)], {"goal": np.tile([5.0, 1], (2, 1))})
    ball, pole = motion.ends[0, 3:]
    np.testing.assert_allclose([ball, pole], [[(4, 0, 0.2)] * 2, [(5, 1, 0), (5, 1, 0.8)]])
    points = np.array([(-3, 2), (10.5, -4)])
    slope = standing(pogo, "incline", [(0, 0, 0)]).terrain.under(points)
    np.testing.assert_allclose(slope, np.tan(np.radians(10)) * points[:, 0], atol=1e-4)
