"""Brings the settings and checkpoints of earlier releases up to date.

Nothing else in tfppo knows of an older format.
"""

from collections.abc import Mapping
from typing import Any

#: The checkpoint format that this release writes.
FORMAT = 3


def earlier_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run's settings, with the value that it behaved by for each that came later.

    A setting needs a line here only if that value is not its default.
    """
    network = stored.get("network", "")
    later = {
        "embedding_size": None,
        "environment_units": False,
        "exact_layers": False,
        "grids_as_images": ":" in network and network.startswith("cnn"),
        "integer_inputs": False,
        "legacy_networks": True,
        "precision": "float32",
        "replace_normalizers": False,
    }
    settings = later | dict(stored)
    if network.removeprefix("cnn_") in ("lstm", "gru"):
        settings["memory_cell"] = None  # It could be set beside such a network, to no effect.
    return settings


def checkpoint(data: dict[str, Any]) -> dict[str, Any]:
    """The content of a checkpoint of any format, as this release would have written it."""
    for upgrade in (_from_format_1, _from_format_2)[data["format"] - 1 :]:
        data = upgrade(data)
    return data | {"format": FORMAT}


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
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
    kept = ("timesteps", "updates", "episodes", "started", "elapsed", "warm", "recent", "spent")
    # With no history, that of the run's progress.csv is taken.
    added = {"schedule_start": 0, "open_ended": False, "history": []}
    return {
        "settings": data["config"],
        "initial_settings": {},
        "policies": data["policies"],
        "optimizers": {
            name: [{"members": None, "variables": variables}]
            for name, variables in data["optimizers"].items()
        },
        "workers": workers,
        "counters": {name: data[name] for name in (*kept, "score")} | added,
        "logs": logs,
    }


def _from_format_2(data: dict[str, Any]) -> dict[str, Any]:
    optional = {"rate_factors": dict.fromkeys(data["policies"], 1.0), "references": {}}
    workers = [optional | each for each in data["workers"]]
    scale = float(data["settings"]["reward_scale"]) or 1.0
    for worker in workers:
        for policy in worker["collector"]["policies"].values():
            if "reward" in policy["carried"]:  # The open rows' rewards were already scaled.
                policy["carried"]["reward"] = policy["carried"]["reward"] / scale
    policies = {name: {"trainable": None} | each for name, each in data["policies"].items()}
    logs = dict(data.get("logs", {}))
    if logs.get("best") is not None:
        logs["best"] = {"eval_eprewmean": logs["best"]}
    return {"parts": {}} | data | {"workers": workers, "policies": policies, "logs": logs}
