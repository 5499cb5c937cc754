"""Connects this process to a Ray cluster, and starts one if there is none."""

import contextlib
import importlib.util
import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any

from tfppo.errors import ClusterError, brief, missing_extra

#: The first keeps every server on loopback, and Ray from looking for an outside address.
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
}
#: How many are using a connection that we made.
_users = 0


@contextlib.contextmanager
def connected() -> Iterator[Any]:
    """The module `ray`. A connection that the caller's program has made stays as it is."""
    global _users
    if not importlib.util.find_spec("ray"):
        raise missing_extra("Running on Ray", "ray")
    import ray

    if ray.is_initialized() and not _users:
        yield ray
        return
    if not ray.is_initialized():
        _connect(ray, os.environ.get("RAY_ADDRESS") or "local")
    _users += 1
    try:
        yield ray
    finally:
        _users -= 1
        if not _users:
            ray.shutdown()


@contextlib.contextmanager
def starting_privately() -> Iterator[None]:
    """Nodes that start in here listen on loopback, want a token, and talk to nobody else.

    Even without a dashboard and usage statistics, Ray's API server asks cloud providers' metadata
    services where it is, and no option leaves it out. The monitor only serves the autoscaler.
    """
    from unittest import mock

    with (
        mock.patch.dict(os.environ, PRIVATE),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.node.Node.start_monitor"),
    ):
        yield


def _connect(ray: Any, address: str) -> None:
    usual = signal.getsignal(signal.SIGTERM)
    try:
        if place := re.fullmatch(r"([^/]+):(\d+)", address):  # Ray would keep trying for minutes.
            socket.create_connection((place[1].strip("[]"), int(place[2])), timeout=10).close()
        with starting_privately() if address == "local" else contextlib.nullcontext():
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        ray.shutdown()
        what = "start Ray" if address == "local" else f"join Ray at RAY_ADDRESS={address}"
        raise ClusterError(f"Cannot {what}: {brief(error, 400)}") from None
    finally:
        if threading.current_thread() is threading.main_thread():  # Ray has put in its own.
            signal.signal(signal.SIGTERM, usual or signal.SIG_DFL)
