import gc
import importlib.metadata
import io
import os
import shutil
from pathlib import Path

import hypothesis
import pytest
from PIL import Image

from lerl.common import machine

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Compilation is most of these tests' time. Many programs recur, also in child processes.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Less work for LLVM. XLA's own passes stay as users have them, since the tests hold its marks.
_FLAGS = [
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
]
if importlib.metadata.version("jax").startswith("0.10."):  # Later releases refuse this flag.
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
# Tracing makes many small objects, which Python would otherwise sweep thousands of times.
gc.set_threshold(50_000)

ALL_CORES = machine.allowed_cores()


def pytest_configure(config):
    """XLA's idle threads spin, so xdist's workers slow each other unless each has its own cores."""
    if worker := getattr(config, "workerinput", None):
        machine.pin_to_share(int(worker["workerid"].removeprefix("gw")), worker["workercount"])


@pytest.fixture(scope="session", autouse=True)
def quick_children():
    """Not before the tests begin, or xdist's own workers would take it too."""
    tests = Path(__file__).parent
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [tests / "children", tests.parent]))


@pytest.fixture(scope="session", autouse=True)
def quick_fonts():
    """Cutting a TrueType font down for each PDF is a third of a report's time, so use Type 3.

    Gives the type that users get, for `real_fonts`.
    """
    from lerl.common.reporting.figures import _STYLE

    real, _STYLE["pdf.fonttype"] = _STYLE["pdf.fonttype"], 3
    return real


@pytest.fixture
def real_fonts(quick_fonts, monkeypatch):
    from lerl.common.reporting.figures import _STYLE

    monkeypatch.setitem(_STYLE, "pdf.fonttype", quick_fonts)


@pytest.fixture
def blank_figures(monkeypatch):
    """Figures are still built, and their numbers written. Rendering them is most of their time."""
    dot = io.BytesIO()
    Image.new("L", (1, 1)).save(dot, "png")
    monkeypatch.setattr(
        "lerl.common.reporting.figures._pictures", lambda _: {"png": dot.getvalue()}
    )


@pytest.fixture(scope="module")
def all_cores():
    """For the tests of how cores are divided."""
    share = machine.allowed_cores()
    machine.pin_to_cores(ALL_CORES)
    yield
    machine.pin_to_cores(share)


@pytest.fixture(scope="session")
def shared_data():
    """Other people's data, which the repository does not hold."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture
def open_page():
    """Opens a file in Chromium. A console error or a network request fails the test."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    faults = []

    def note_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            faults.append(request.url)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_file(path):
            page = browser.new_page(offline=True)
            page.on("pageerror", faults.append)
            page.on("console", lambda line: line.type == "error" and faults.append(line.text))
            page.on("request", note_request)
            page.goto(Path(path).resolve().as_uri())
            return page

        yield open_file
        browser.close()
    assert faults == []
