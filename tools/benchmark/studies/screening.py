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


def screen(name: str, bench: Bench) -> list[dict[Setup, Sample]]:
    """Heats of the setups worth trying. Each is run in turns, with the winner of the one before.

    The choices are made one after another, since each affects its own part of the loop: the
    first peer's thread count, then the vector class, then the other peers with that class.
    Those also run on a single core, which can suit JAX better when the network is small.
    """
    workload = WORKLOADS[name]
    if not (workload.peers and bench.peers_python):
        return []
    first, *others = workload.peers
    cores = len(available_cores())
    vector = None if first == "rejax" else "DummyVecEnv"
    heats: list[dict[Setup, Sample]] = []

    def heat(*setups: Setup) -> Setup:
        samples = in_turns(*(setup.turns(name, bench) for setup in setups))
        heats.append(dict(zip(setups, samples, strict=True)))
        return fastest(heats[-1])

    best = heat(*(Setup(first, threads, vector) for threads in sorted({1, min(4, cores), cores})))
    if vector and workload.settings["num_env"] > 1:
        best = heat(best, replace(best, vector="SubprocVecEnv"))
    for library in others:
        single = cores > 1 and workload.settings.get("network") != "cnn"
        best = heat(best, Setup(library, cores, best.vector), *[Setup(library, 1, vector)] * single)
    return heats


def fastest(heat: dict[Setup, Sample]) -> Setup:
    return max(heat, key=lambda setup: heat[setup]["speed"])
