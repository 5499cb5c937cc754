"""Chooses where jobs run."""

from pathlib import Path

from tfppo import resources
from tfppo.errors import UsageError
from tfppo.jobs.local import LocalExecutor
from tfppo.jobs.protocol import Allotment, Executor

#: The flags of a command that become arguments of `make_executor`.
FLAGS: dict[str, tuple] = {
    "executor": ("local", "Where the runs go: local, ray or slurm."),
    "jobs": (int, "Runs at a time. If unset, one per core, or 16 on Slurm.", 1),
    "job_cores": (int, "On Ray or Slurm, the cores for each run. 1 if unset.", 1),
    "job_gpus": (int, "On Ray or Slurm, the GPUs for each run. 0 if unset.", 0),
}


def make_executor(
    out: Path,
    stop_seconds: float,
    executor: str = "local",
    jobs: int | None = None,
    job_cores: int | None = None,
    job_gpus: int | None = None,
) -> Executor:
    """One for `jobs` at a time, which write to `out` and get `stop_seconds` to save."""
    allotment = Allotment(job_cores or 1, job_gpus or 0, stop_seconds)
    if executor == "ray":
        from tfppo.jobs.on_ray import RayExecutor

        return RayExecutor(jobs, out, allotment)
    if executor == "slurm":
        from tfppo.jobs.on_slurm import SlurmExecutor

        return SlurmExecutor(jobs, out, allotment)
    if executor != "local":
        raise UsageError(f"`executor` is local, ray or slurm, not {executor!r}.")
    if job_cores or job_gpus:
        raise UsageError("`job_cores` and `job_gpus` need `executor='ray'` or `executor='slurm'`.")
    return LocalExecutor(jobs or resources.cores(), stop_seconds)
