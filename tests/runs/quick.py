"""A fixture for tests of run directories that are not about the SavedModel."""

import pytest

from tfppo.export import saved_model as export


@pytest.fixture(autouse=True)
def empty_exports(monkeypatch):
    """A real export takes longer than a whole tiny run."""

    def export_next(policies, config, base):
        version = base / str(len(list(base.glob("*"))) + 1)
        version.mkdir(parents=True)
        (version / "saved_model.pb").touch()

    monkeypatch.setattr(export, "export_next", export_next)
