"""Every test process runs TensorFlow quietly and on one thread, since tests run side by side."""

import collections
import gc
import os

from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# A test runs its programs only a few times, so optimising their machine code does not pay.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Tracing makes millions of objects that live on, and each collection looks through them again.
gc.set_threshold(200_000, 20, 20)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow cases")


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests marked `thorough`, apart from the cases at the places in `keep`."""
    if config.getoption("--thorough"):
        return
    places, chosen, left_out = collections.Counter(), [], []
    for item in items:
        mark = item.get_closest_marker("thorough")
        wanted = mark is None or places[item.function] in mark.kwargs.get("keep", ())
        (chosen if wanted else left_out).append(item)
        places[item.function] += 1
    config.hook.pytest_deselected(items=left_out)
    items[:] = chosen
