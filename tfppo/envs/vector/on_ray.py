"""Workers as Ray actors. They are sent tfppo and the user's modules, and need no TensorFlow."""

import contextlib
import io
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfppo.envs.vector import variables
from tfppo.errors import brief
from tfppo.jobs import ray_cluster

#: By the folder that they are imported from: the contents of Python files, by their paths in it.
Sources = dict[str, dict[str, bytes]]


class Actors:
    """The `Transport`. Its actors are spread over the nodes, and reserve no cores."""

    def __init__(self) -> None:
        self._closing = contextlib.ExitStack()
        self._ray = ray = self._closing.enter_context(ray_cluster.connected())
        self.cores = int(ray.cluster_resources().get("CPU", 0))
        self._code = ray.put(_code())
        self._class = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_actor_class())
        self._answers: dict[Any, Any] = {}

    def start(self) -> Any:
        return self._class.remote(self._code, os.getcwd())

    def send(self, worker: Any, request: bytes) -> None:
        self._answers[worker] = worker.answer.remote(request)

    def ready(self, workers: list[Any], seconds: float) -> list[Any]:
        by_answer = {self._answers[worker]: worker for worker in workers}
        if not self._ray.wait(list(by_answer), timeout=seconds)[0]:
            return []
        found, _ = self._ray.wait(list(by_answer), num_returns=len(workers), timeout=0)
        return [by_answer[answer] for answer in found]

    def receive(self, worker: Any) -> bytes:
        try:
            return self._ray.get(self._answers.pop(worker))
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise EOFError(f"was lost on Ray ({brief(cause, 300)})") from None

    def stop(self, workers: list[Any], seconds: float) -> None:
        if workers and self._ray.is_initialized():  # Otherwise Ray would start a cluster.
            closing = [worker.close.remote() for worker in workers]
            self._ray.wait(closing, num_returns=len(workers), timeout=seconds)
            for worker in workers:
                self._answers.pop(worker, None)
                self._ray.kill(worker)

    def close(self) -> None:
        self._closing.close()


def _code() -> tuple[bytes, Sources]:
    """A zip file of tfppo and of the user's modules, and the latter as they lie here."""
    sources: Sources = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if name != "__main__" and variables.is_users(file) and os.path.exists(file):
            place = Path(file).absolute()
            root = place.parents[name.count(".") + (place.stem == "__init__")]
            package = root / name.partition(".")[0]
            files = sources.setdefault(str(root), {})
            if str(place.relative_to(root)) not in files:
                files |= _read(
                    root, package.rglob("*.py") if package.is_dir() else root.glob("*.py")
                )
    ours = Path(__file__).parents[2]
    everything = {name: data for files in sources.values() for name, data in files.items()}
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for folder in {parent for name in everything for parent in Path(name).parents[:-1]}:
            archive.writestr(f"{folder}/", b"")  # For a package without an __init__.py.
        for name, data in (everything | _read(ours.parent, ours.rglob("*.py"))).items():
            archive.writestr(name, data)
    return zipped.getvalue(), sources


def _read(root: Path, files: Iterable[Path]) -> dict[str, bytes]:
    return {str(file.relative_to(root)): file.read_bytes() for file in files if file.is_file()}


def _actor_class() -> type:
    """A class inside a function is sent by value, so a node need not have tfppo."""

    class EnvironmentWorker:
        def __init__(self, code: tuple[bytes, Sources], here: str) -> None:
            self._zipped = tempfile.TemporaryFile()  # noqa: SIM115
            self._zipped.write(code[0])
            self._zipped.flush()
            sys.path.insert(0, f"/dev/fd/{self._zipped.fileno()}")
            from tfppo.envs.vector.host import Host

            # Where the node has the very same modules, any data files lie beside those.
            for root, files in code[1].items():
                with contextlib.suppress(OSError):
                    if all(Path(root, name).read_bytes() == data for name, data in files.items()):
                        sys.path.insert(0, root)
            with contextlib.suppress(OSError):
                os.chdir(here)
            self._host = Host()

        def answer(self, request: bytes) -> bytes:
            return self._host.answer(request)

        def close(self) -> None:
            self._host.close()

    return EnvironmentWorker
