"""What can be true of a setting. Code asks for settings by these properties, never by a list."""

import dataclasses
from typing import Any

from tfppo.config.values import Reader


@dataclasses.dataclass(frozen=True)
class Setting:
    """The declaration of one field of `Config`."""

    default: Any
    read: Reader
    help: str
    #: It may be unset, although its default is not.
    optional: bool = False
    #: It may change when a run is resumed.
    resumable: bool = False
    #: `PPO.configure` may change it.
    live: bool = False
    #: It concerns one host, so the workers of a cluster may differ in it.
    local: bool = False
    #: It shapes the networks, so a run that starts from stored weights inherits it.
    shapes_network: bool = False
    #: It decides what a policy is shown, so an export records it.
    shapes_inputs: bool = False
    #: It belongs to one launch, as the paths written to do, so a repeat must not take it over.
    per_launch: bool = False
    #: It changes neither what a run learns nor how, so a grid reuses a run that differs in it.
    bookkeeping: bool = False
    #: It may name code of the user's, as `module:callable`.
    names_code: bool = False
    #: The largest value accepted, which is well above real use.
    limit: int | None = None


def setting(default: Any, read: Reader, help: str, **properties: Any) -> Any:
    """A dataclass field that carries its `Setting`."""
    metadata = {"setting": Setting(default, read, help, **properties)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)
