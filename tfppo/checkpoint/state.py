"""The record of all that a run's next update depends on. docs/runs.md describes its file."""

import dataclasses
import re
from collections.abc import Mapping

from tfppo.aliases import Stored, StoredDict
from tfppo.config import Config, stored
from tfppo.envs.spec import Spec

FORMAT = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState:
    #: Every setting as the text of its flag, and the first values of what `configure` changed.
    settings: dict[str, str]
    initial_settings: dict[str, str]
    #: By policy: its `spec`, its `weights` by part and, if any was switched, what is `trainable`.
    policies: dict[str, StoredDict]
    #: By policy: the members and the variables of each Keras optimiser.
    optimizers: dict[str, list[StoredDict]]
    #: By rank: the `collector`, the random streams for `minibatches`, and the `callbacks`.
    workers: list[StoredDict]
    #: Steps, updates, the clock, recent episodes and the history.
    counters: StoredDict
    #: In a run's numbered checkpoints: how far each log went, the best evaluation and the exports.
    logs: StoredDict = dataclasses.field(default_factory=dict)
    #: What all workers share of any `references` and `opponents`.
    parts: StoredDict = dataclasses.field(default_factory=dict)

    @property
    def config(self) -> Config:
        return stored.completed(self.settings)

    @property
    def specs(self) -> dict[str, Spec]:
        return {name: Spec.from_json(policy["spec"]) for name, policy in self.policies.items()}

    @property
    def updates(self) -> int:
        return self.counters["updates"]

    def to_data(self) -> StoredDict:
        return {"format": FORMAT, **vars(self)}

    @classmethod
    def from_data(cls, data: Mapping[str, Stored]) -> "TrainState":
        """From any format so far. Raises an ordinary error for data of another form."""
        data = {"parts": {}, **(_from_format_1(data) if data["format"] == 1 else data)}
        state = cls(**{field.name: data[field.name] for field in dataclasses.fields(cls)})
        kinds: list[tuple[Mapping[str, object], type]]
        kinds = [(state.settings, str), (state.initial_settings, str), (state.policies, dict)]
        if not all(isinstance(x, kind) for entries, kind in kinds for x in entries.values()):
            raise TypeError("an entry has the wrong type")
        # Names become directories of an export.
        if not state.policies or not all(re.fullmatch(r"[\w-]+", name) for name in state.policies):
            raise ValueError("a policy's name is not valid")
        if not (isinstance(state.updates, int) and state.specs and isinstance(state.workers, list)):
            raise TypeError("an entry has the wrong type")
        return state


def _from_format_1(data: Mapping[str, Stored]) -> StoredDict:
    counters = ("timesteps", "updates", "episodes", "started", "elapsed", "warm", "recent", "spent")
    workers = []
    for worker in data["workers"]:
        collector = dict(worker["collector"])
        collector["policies"] = collector.pop("teams")
        collector["envs"] |= {"attributes": {"changes": [], "for_evaluation": {"dict": []}}}
        workers.append(worker | {"collector": collector, "callbacks": []})
    logs = dict(data.get("logs", {}))
    if "marks" in logs:  # They counted bytes, except for the lines of progress.csv.
        sizes = logs["marks"]
        rows = {"progress.csv": sizes.pop("progress.csv") - 1} if "progress.csv" in sizes else {}
        logs["marks"] = {"rows": rows, "bytes": sizes}
    return {
        "settings": data["config"],
        "initial_settings": {},
        "policies": data["policies"],
        "optimizers": {
            name: [{"members": None, "variables": variables}]
            for name, variables in data["optimizers"].items()
        },
        "workers": workers,
        "counters": {name: data[name] for name in (*counters, "score")},
        "logs": logs,
    }
