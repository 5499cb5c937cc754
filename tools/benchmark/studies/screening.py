"""Finds the fastest way to run the peers on a workload."""

from dataclasses import asdict, dataclass, replace

from tfppo.config import Config, presets
from tools.benchmark import matching
from tools.benchmark.bench import Bench, Sample, Turns, available_cores, in_turns
from tools.benchmark.workloads import WORKLOADS


@dataclass(frozen=True)
class Setup:
    library: str
    threads: int
    vector: str | None = None

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return ", ".join(filter(None, [self.library, threads, self.vector]))

    def turns(self, name: str, bench: Bench) -> Turns:
        workload = WORKLOADS[name]
        config = Config(env=workload.env, seed=0, num_timesteps=10**9, **workload.settings)
        # No value clipping is SB3's default, and less work for it.
        config = presets.resolve(config, "default").replace(clip_value=False)
        arguments = {
            "python": bench.peers_python,
            "recipe": asdict(matching.to_recipe(config)),
            "seconds": bench.seconds,
            "warmup": workload.warmup,
        }
        if self.library in ("sbx", "rejax"):  # JAX has no thread count: it takes one per core.
            arguments["cores"] = self.threads
        if self.library == "rejax":
            return bench.turns(f"{name}, {self}", "rejax_ppo.speed", **arguments)
        return bench.turns(f"{name}, {self}", "sb3.speed", **asdict(self), **arguments)


def screen(name: str, bench: Bench) -> dict[Setup, Sample]:
    """One run of each setup worth trying.

    The choices are made one after another, since each affects its own part of the loop: the
    first peer's thread count, then the vector class, then the other peers with that class.
    Those also run on a single core, which can suit JAX better when the network is small.
    """
    workload = WORKLOADS[name]
    if not (workload.peers and bench.peers_python):
        return {}
    first, *others = workload.peers
    cores = len(available_cores())
    vector = None if first == "rejax" else "DummyVecEnv"
    runs: dict[Setup, Sample] = {}

    def attempt(setup: Setup) -> None:
        (runs[setup],) = in_turns(setup.turns(name, bench))

    for threads in sorted({1, min(4, cores), cores}):
        attempt(Setup(first, threads, vector))
    if vector and workload.settings["num_env"] > 1:
        attempt(replace(fastest(runs), vector="SubprocVecEnv"))
    for library in others:
        attempt(Setup(library, cores, fastest(runs).vector))
        if cores > 1 and workload.settings.get("network") != "cnn":
            attempt(Setup(library, 1, vector))
    return runs


def fastest(runs: dict[Setup, Sample]) -> Setup:
    return max(runs, key=lambda setup: runs[setup]["speed"])
