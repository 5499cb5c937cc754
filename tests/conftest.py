"""Every test process runs TensorFlow quietly and on one thread, since tests run side by side."""

import gc
import os
import sys

import pytest
from hypothesis import settings

from tests import hurry

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# Tracing makes millions of objects that live on, and each collection looks through them again.
gc.set_threshold(200_000, 20, 20)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all_cases", action="store_true", help="not only a test's quick ones")


def pytest_configure(config):
    """A test runs its programs only a few times, so optimising their machine code does not pay."""
    flags = ["--xla_backend_optimization_level=0"]
    if not config.getoption("all_cases"):  # These take two thirds off XLA's time.
        flags += [
            "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
            "--xla_cpu_parallel_codegen_split_count=1",
            "--xla_llvm_disable_expensive_passes=true",
        ]
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def pytest_collection_finish(session):
    """Nor does optimising their graphs. The processes that tests start still do that."""
    if "tensorflow" in sys.modules and not session.config.getoption("all_cases"):
        optimizer = sys.modules["tensorflow"].config.optimizer
        optimizer.set_experimental_options({"disable_meta_optimizer": True})
        hurry.run_eager_ops_directly()
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    """Every test runs. Of one that is marked `quick`, only the cases that the mark names do."""

    def runs(item):
        mark = item.get_closest_marker("quick")
        return not mark or config.getoption("all_cases") or item.callspec.id in mark.args

    kept, others = [x for x in items if runs(x)], [x for x in items if not runs(x)]
    if len(others) > 1 and (idle := {x.function for x in others} - {x.function for x in kept}):
        raise pytest.UsageError(f"The quick mark of {idle.pop().__name__} names none of its cases.")
    config.hook.pytest_deselected(items=others)
    items[:] = kept


@pytest.fixture(scope="session", autouse=True)
def own_cache_directory(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_exports(monkeypatch):
    """For tests of run directories. A real export takes longer than a whole tiny run."""

    def export_next(policies, config, base):
        version = base / str(len(list(base.glob("*"))) + 1)
        version.mkdir(parents=True)
        (version / "saved_model.pb").touch()

    monkeypatch.setattr("tfppo.export.saved_model.export_next", export_next)
