"""The peers' own virtual environment, which keeps PyTorch and JAX apart from TensorFlow."""

import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
DEFAULT_DIRECTORY = CHECKOUT / ".venv-peers"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def install(directory: Path) -> Path:
    """Brings the environment in `directory` to the pinned versions and returns its Python."""
    python = directory.absolute() / "bin" / "python"
    if not python.exists():
        print(f"Installing the peers into {directory}. This takes minutes, once.", file=sys.stderr)
        venv.create(directory, with_pip=True)
    pip = subprocess.run(
        [python, "-m", "pip", "install", "-r", REQUIREMENTS, *_same_environment_code()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if pip.returncode:
        raise SystemExit(f"{pip.stdout[-2000:]}\nerror: pip could not install into {directory}.")
    return python


def _same_environment_code() -> list[str]:
    """Requirements for the simulators that are installed here, at the same versions."""
    here = {package.name: package.version for package in metadata.distributions()}
    extras = ",".join({"mujoco", "box2d"} & set(map(str.lower, here)))
    gymnasium = f"gymnasium[{extras}]" if extras else "gymnasium"
    others = [f"{name}=={here[name]}" for name in ("mujoco", "ale-py", "MinAtar") if name in here]
    return [f"{gymnasium}=={metadata.version('gymnasium')}", *others]
