"""The trackers that `log_format` can name. Each is a file with a `Tracker`, and a line here."""

import importlib.util

from tfppo.config import Config
from tfppo.errors import UsageError, missing_extra

#: By their name in `log_format`, which is also that of their package and their extra.
TRACKERS = {
    "mlflow": "tfppo.logs.trackers.mlflow_tracker:MlflowTracker",
    "wandb": "tfppo.logs.trackers.wandb_tracker:WandbTracker",
}


def require_trackers(config: Config) -> None:
    """Raises unless those in `log_format` can work, without the cost of importing their clients."""
    for name in (name for name in config.log_format if name in TRACKERS):
        found = importlib.util.find_spec(name)
        if not (found and found.origin):  # A folder of logs named wandb is found too, but has none.
            # Not a NotFoundError, which PPO.load would take for a missing environment.
            raise UsageError(str(missing_extra(f"`log_format='{name}'`", name)))
        if not config.log_path:
            raise UsageError(
                f"`log_format='{name}'` needs a `log_path`, where the run keeps its id and its "
                "export. Give one, such as `log_path='runs/first'`."
            )


def without_trackers(config: Config) -> Config:
    formats = [name for name in config.log_format if name not in TRACKERS]
    return config.replace(log_format=formats) if len(formats) < len(config.log_format) else config
