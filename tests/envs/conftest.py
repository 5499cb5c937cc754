import pytest


@pytest.fixture(autouse=True)
def current_mpe(request):
    """The last mpe2 for Python 3.10 has older versions of most games."""
    if "mpe/" in request.node.name and "speaker_listener" not in request.node.name:
        pytest.importorskip("mpe2", minversion="1.2")
