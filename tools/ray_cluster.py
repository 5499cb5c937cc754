"""Usage: python -m tools.ray_cluster COMMAND...

Runs a command with a Ray cluster of a head and a second node, both on loopback, and then stops
them. The command gets RAY_ADDRESS and the cluster's token. To lose the second node, it can kill the
process SECOND_NODE_PID. The nodes know neither its working directory nor its modules.
"""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfppo.jobs import ray_cluster
from tfppo.jobs.local import signals_as_exits


@contextlib.contextmanager
def two_nodes() -> Iterator[dict[str, str]]:
    """The variables by which a program joins them. Each offers one core."""
    variables = ray_cluster.PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex()}
    os.environ.update(variables, PYTHONPATH=str(Path(__file__).parents[1]))
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        os.environ["RAY_TMPDIR"] = folder
        cluster = Cluster(shutdown_at_exit=False)
        try:
            with ray_cluster.starting_privately():
                cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False)
                second = cluster.add_node(node_ip_address="127.0.0.1")
            pid = second.all_processes["raylet"][0].process.pid
            found = {"RAY_ADDRESS": cluster.address, "RAY_TMPDIR": folder}
            yield variables | found | {"SECOND_NODE_PID": str(pid)}
        finally:
            for node in reversed(cluster.list_all_nodes()):
                node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    here, usual = os.getcwd(), dict(os.environ)
    with signals_as_exits(), two_nodes() as variables:
        sys.exit(subprocess.call(sys.argv[1:], cwd=here, env=usual | variables))
