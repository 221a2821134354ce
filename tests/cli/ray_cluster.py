"""A Ray cluster of two nodes that stays on this machine's loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# Every Python process of the cluster loads this. It refuses and records any other host than this one.
GUARD = """
import os, sys
def guard(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        with open(os.path.join(os.path.dirname(__file__), "refused"), "a") as file:
            print(event, host, file=file)
        raise PermissionError(host)
sys.addaudithook(guard)
"""


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def kill_tree(root):
    for pid in [root, *descendants(root)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


@dataclass(frozen=True)
class Cluster:
    """Each node has one CPU, and a resource of its own name: `first` or `second`."""

    folder: Path
    env: dict[str, str]
    address: str
    nodes: list[int]
    """The id of each node's raylet, from which its other processes descend."""

    @staticmethod
    def workers(node):
        """The ids of the Ridgeline workers on a node."""
        found = []
        for pid in descendants(node):
            with contextlib.suppress(OSError):
                if b"/ridgeline-worker\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    found.append(pid)
        return found


@contextlib.contextmanager
def two_nodes():
    # Ray's sockets lie deep in this folder, and pytest's own would make their paths too long.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "sitecustomize.py").write_text(GUARD)
        # Without this file, Ray asks three clouds' metadata services where it runs, even with statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {
            **dict.fromkeys(["HOME", "TMPDIR", "PYTHONPATH"], name),
            "RIDGELINE_PYTHON": sys.executable,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray reports even that statistics are off. This is no address, so the report goes nowhere.
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            # Despite its name, this keeps Ray on the loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, __file__], env={**os.environ, **env}, **pipes) as keeper:
            try:
                yield Cluster(folder, env, *json.loads(keeper.stdout.readline()))
            finally:
                kill_tree(keeper.pid)
        assert not (folder / "refused").exists(), (folder / "refused").read_text()


def keep_nodes():
    """Starts the nodes, prints where they are, and keeps them until its standard input ends."""
    import ray.cluster_utils

    cluster = ray.cluster_utils.Cluster()
    settings = {"num_cpus": 1, "num_gpus": 0, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
    # With a count of TPUs given, Ray asks no metadata service for theirs.
    nodes = [cluster.add_node(resources={name: 1, "TPU": 0}, **settings) for name in ("first", "second")]
    raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
    print(json.dumps([cluster.address, raylets]), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    keep_nodes()
