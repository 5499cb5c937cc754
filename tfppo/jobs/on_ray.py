"""Runs jobs as tasks on Ray, which ends them when the process that submitted them ends."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from tfppo.errors import UsageError, brief
from tfppo.jobs import ray_cluster
from tfppo.jobs.protocol import Allotment, JobFailed
from tfppo.jobs.remote import POLL_SECONDS, Outcome, RemoteExecutor


class RayExecutor(RemoteExecutor):
    """Without `slots`, it runs as many jobs at a time as the cluster has room for now."""

    def __init__(self, slots: int | None, out: Path, allotment: Allotment) -> None:
        with contextlib.ExitStack() as stack:
            self._ray = ray = stack.enter_context(ray_cluster.connected())
            needs = {"CPU": allotment.cores, "GPU": allotment.gpus}
            room = sum(
                int(
                    min(node["Resources"].get(k, 0) // count for k, count in needs.items() if count)
                )
                for node in ray.nodes()
                if node["Alive"]
            )
            if not (room or (slots and os.environ.get("RAY_ADDRESS"))):
                raise UsageError(
                    f"No Ray node has {allotment.cores} cores and {allotment.gpus} GPUs. Lower "
                    "`job_cores` or `job_gpus` or, for a cluster that grows, give `jobs`."
                )
            super().__init__(slots or room, out, allotment)
            self._closing.push(stack.pop_all())
        self._variables = dict(os.environ)
        self._task = ray.remote(
            num_cpus=allotment.cores,
            num_gpus=allotment.gpus,
            max_calls=1,
            max_retries=0,
            # A job notices by itself that its worker has gone, and saves before it ends.
            runtime_env={"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}},
        )(lambda work: work())

    def _attempt(self, work: Callable[[], Outcome]) -> Outcome:
        ray, errors = self._ray, self._ray.exceptions
        task = self._task.remote(work)
        while not ray.wait([task], timeout=POLL_SECONDS)[0]:
            if self._stopping.is_set():
                ray.cancel(task, force=self._killing.is_set())
            if self._killing.is_set():
                return None
        try:
            return ray.get(task)
        except (errors.RayTaskError, errors.OutOfMemoryError) as error:
            raise JobFailed(f"Ray could not run it: {brief(error, 600)}") from None
        except errors.RayError:  # It was cancelled, or its worker or node is lost.
            return None
