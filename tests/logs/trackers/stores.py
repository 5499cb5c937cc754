"""Reads back what each kind of tracker has stored, as one dict per run."""

import json
import struct
from pathlib import Path

_BLOCK, _HEADER = 2**15, 7


def notebook_runs():
    return [json.loads(path.read_text()) for path in Path().glob("*.notebook")]


def mlflow_runs(uri=None):
    import mlflow

    client = mlflow.MlflowClient(uri)
    outcomes = {"FINISHED": "finished", "KILLED": "stopped", "FAILED": "failed"}

    def read(run):
        history = client.get_metric_history(run.info.run_id, "eprewmean")
        history = sorted(history, key=lambda each: each.step)
        stored = Path(run.info.artifact_uri.removeprefix("file://")).rglob("*")
        latest = {k.removeprefix("latest."): v for k, v in run.data.tags.items() if "latest." in k}
        return {
            "settings": run.data.params | latest,
            "steps": [each.step for each in history],
            "returns": [each.value for each in history],
            "export": sorted({path.name for path in stored if path.is_file()}),
            "outcome": outcomes.get(run.info.status),
            "columns": set(run.data.metrics),
            "parent": run.data.tags.get("mlflow.parentRunId"),
        }

    experiments = [each.experiment_id for each in client.search_experiments()]
    return list(map(read, client.search_runs(experiments)))


def wandb_runs():
    """Offline, each launch has a file of its own, which `wandb sync` joins by the run's id."""
    runs = {}
    for path in sorted(Path().rglob("run-*.wandb"), key=lambda path: path.stat().st_mtime):
        empty = {"settings": {}, "steps": [], "returns": [], "export": [], "columns": set()}
        run = runs.setdefault(path.stem, empty)
        for record in _records(path):
            run["settings"] |= {k: str(v) for k, v in _items(record.config.update).items()}
            if row := _items(record.history.item):
                run["steps"].append(record.history.step.num)
                run["returns"].append(row["eprewmean"])
                run["columns"] |= row.keys()
            if record.HasField("artifact"):
                run["export"] = [entry.path for entry in record.artifact.manifest.contents]
            if record.HasField("exit"):
                run["outcome"] = {0: "finished", 255: "stopped", 1: "failed"}[record.exit.exit_code]
    return list(runs.values())


def _items(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(path):
    """The file is a LevelDB log: blocks of fragments, of which kinds 1 and 4 end a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, record = path.read_bytes(), _HEADER, b""
    while position + _HEADER <= len(data):
        if (left := _BLOCK - position % _BLOCK) < _HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += _HEADER + length
        record += data[position - length : position]
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


READERS = {"notebook": notebook_runs, "mlflow": mlflow_runs, "wandb": wandb_runs}
