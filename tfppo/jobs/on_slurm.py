"""Runs jobs on Slurm, through submitit."""

import importlib.util
import pickle
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfppo.errors import NotFoundError, UsageError, brief, missing_extra
from tfppo.jobs.protocol import Allotment, JobFailed
from tfppo.jobs.remote import POLL_SECONDS, Outcome, RemoteExecutor

#: Cancels our jobs once its input closes, which the system does even after SIGKILL. The second
#: time is for any that was on its way in.
_GUARD = 'read -r _; scancel --me --name="$1"; sleep 5; scancel --me --name="$1"; rm -rf "$2"'
_SLOTS = 16
#: Slurm's controller is asked about a job this seldom, unless that is about to end.
_QUERY_SECONDS = 20
_FAILED = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "OUT_OF_MEMORY")
_PRE_EMPTED = ("NODE_FAIL", "PREEMPTED", "TIMEOUT")


class SlurmExecutor(RemoteExecutor):
    """The partition, account, time limit and memory come from the variables that sbatch reads."""

    def __init__(self, slots: int | None, out: Path, allotment: Allotment) -> None:
        if not importlib.util.find_spec("submitit"):
            raise missing_extra("Running on Slurm", "slurm")
        if not shutil.which("sbatch"):
            raise NotFoundError("`executor='slurm'` needs sbatch. Run it on a login node.")
        import submitit

        super().__init__(slots or _SLOTS, out, allotment)
        name, self._lock = self._folder.name.replace(".jobs", "tfppo"), threading.Lock()
        # As the batch script itself, Python hears Slurm's SIGTERM and is waited for.
        self._slurm = submitit.SlurmExecutor(
            self._folder, python=f"exec {shlex.quote(sys.executable)}"
        )
        self._slurm.update_parameters(
            job_name=name,
            cpus_per_task=allotment.cores,
            gpus_per_node=allotment.gpus or None,
            time=None,
            wckey=None,
            setup=["cd /"],  # No file in the working directory is to stand in for a library.
            use_srun=False,
            stderr_to_stdout=True,
        )
        guard = subprocess.Popen(
            ["sh", "-c", _GUARD, "tfppo-guard", name, self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._closing.enter_context(guard)
        self._closing.callback(guard.kill)

    def _attempt(self, work: Callable[[], Outcome]) -> Outcome:
        from submitit.core.utils import FailedJobError

        try:
            with self._lock:
                job = self._slurm.submit(work)
        except FailedJobError as error:
            raise UsageError(f"Slurm refused a job: {brief(error, 400)}") from None
        state, path = self._wait_for(job), job.paths.result_pickle
        for _ in range(60 * (state == "COMPLETED")):  # A shared file system may be behind.
            if path.exists() or self._killing.wait(1):
                break
        kind, outcome = pickle.loads(path.read_bytes()) if path.exists() else ("lost", None)
        if kind == "success" and (outcome or state not in _FAILED):
            return outcome
        if state in _PRE_EMPTED or self._stopping.is_set():
            return None
        last_line = "" if kind == "success" else (job.stdout() or "").strip().rpartition("\n")[2]
        raise JobFailed(f"Slurm's job {job.job_id} ended as {state}. {brief(last_line)}".strip())

    def _wait_for(self, job: Any) -> str:
        """The state in which `job` ends. Slurm may requeue it on the way."""
        path, asked, cancelled = job.paths.result_pickle, time.monotonic(), False
        while True:
            killed = self._killing.wait(5 * POLL_SECONDS)
            if self._stopping.is_set() and not cancelled:
                cancelled = not _slurm("scancel", job.job_id).returncode
            if killed:
                return "CANCELLED"
            ending = cancelled or (path.exists() and time.time() - path.stat().st_mtime < 60)
            if ending or time.monotonic() - asked > _QUERY_SECONDS:
                answer = _slurm("squeue", "--noheader", "--states=all", "-o%T", "-j", job.job_id)
                state = "COMPLETED" if "Invalid job id" in answer.stderr else answer.stdout.strip()
                if state in ("COMPLETED", *_FAILED, *_PRE_EMPTED):
                    return state
                asked = time.monotonic()


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, start_new_session=True)
