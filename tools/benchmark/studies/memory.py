"""Does resident memory stay flat over a long run, in both collection modes?"""

from collections.abc import Iterator

from tools.benchmark.bench import Bench, in_turns
from tools.benchmark.tables import Row, at_most, megabytes

UPDATES = 500
SETTLED = 50  # By this update, everything has been compiled and allocated.
FLAT = 0.01

# A schedule and episodes of varying length are what would make a function retrace. The learning
# rate is tiny, so that episodes stay short and the run quick.
SETTINGS = {"preset": "ppo2", "num_env": 8, "lr": "lambda f: 1e-6 * f", "log_interval": 1}
MODES = {"timesteps": {"nsteps": 64}, "episodes": {"nepisodes": 16}}


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    for mode, settings in MODES.items():
        turns = bench.turns(
            f"memory, by {mode}",
            "ours.memory",
            env="CartPole-v1",
            settings=SETTINGS | settings,
            updates=UPDATES,
        )
        resident = in_turns(turns)[0]["resident"]
        early, late = resident[SETTLED - 1], resident[-1]
        row = {
            "Collecting by": mode,
            f"Update {SETTLED}": megabytes(early),
            f"Update {UPDATES // 2}": megabytes(resident[UPDATES // 2 - 1]),
            f"Update {UPDATES}": megabytes(late),
            "Growth": at_most(late / early - 1, FLAT, ".1%"),
        }
        yield "Resident memory over a run (one run each)", row
