"""Carries messages between a tuner and its workers on a Ray cluster.

The tuner writes one line of JSON, a `Request`, and gets one back: an `error`, or how many workers there are
and the path of a socket. Each connection to that socket sends the first line that a worker reads, and is
then its standard input and output. The relay adds the messages `place`, `chatter` and `died`. It ends
with its standard input.

This is one file, run as `__main__`, so that Ray sends `Host` by value and a node needs only the executable.
"""

import contextlib
import json
import logging
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

CHUNK_BYTES = 32 << 20
MOST_WORKERS = 256
CLEAR_UP_SECONDS = 4
# Ray counts a resource that only marks a node like any other, so a worker asks for next to none of it.
MARK = 0.001


class Refusal(Exception):
    """What the user has to put right."""


@dataclass(frozen=True)
class Request:
    """An empty string or a 0 leaves the choice to the relay."""

    address: str
    device: str
    threads: int
    workers: int
    resource: str
    executable: str
    files: dict[str, str]
    """The tuner's path of each file, by its path in a worker's folder."""


def line_of(**message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def worker_environment() -> dict[str, str]:
    """Lets a worker find NVIDIA's wheels among its own node's packages."""
    wheels = [Path(packages, "nvidia", name, "lib") for packages in sys.path for name in ("cu13", "cudnn")]
    folders = [*(str(path.absolute()) for path in wheels if path.is_dir()), os.environ.get("LD_LIBRARY_PATH")]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


class Host:
    """The Ray actor that holds one worker process, and a folder with its files."""

    def __init__(self) -> None:
        # It is made with the first file, since an actor that is killed as it starts cannot clear up.
        self.folder = Path(tempfile.gettempdir(), f"ridgeline-worker-{uuid.uuid4().hex}")
        self.writing = threading.Lock()
        self.stopped = False
        self.process: subprocess.Popen[bytes] | None = None
        # Bounded, so that a worker waits for a slow tuner as it would on a pipe.
        self.messages: queue.Queue[bytes | None] = queue.Queue(4)
        self.last_words = ""

    def place(self) -> str:
        import ray

        context = ray.get_runtime_context()
        gpus = "".join(f"/gpu{number}" for number in context.get_accelerator_ids().get("GPU", []))
        return f"{socket.gethostname()}/{context.get_node_id()[:8]}{gpus}"

    def append(self, name: str, chunk: bytes) -> None:
        path = self.folder / name
        with self.writing:
            if self.stopped:
                return
            self.folder.mkdir(0o700, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(chunk)

    def start(self, executable: str, setup: bytes) -> None:
        places = [executable, str(Path(sys.executable).with_name("ridgeline-worker")), "ridgeline-worker"]
        found = next(filter(None, map(shutil.which, places)), None)
        if found is None:
            self.messages.put(line_of(died="its node has no 'ridgeline-worker'. Install it on every node"))
            return
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [found],
            cwd=self.folder,
            env=worker_environment(),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
        threading.Thread(target=self.listen, args=[self.process], daemon=True).start()
        self.write(setup)

    def listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        chatter = threading.Thread(target=self.overhear, args=[process.stderr], daemon=True)
        chatter.start()
        for line in process.stdout:
            # A message goes whole or not at all, and so chatter cannot come between its parts.
            if not line.endswith(b"\n"):
                break
            size = json.loads(line)["bytes"] if line.startswith(b'{"bytes":') else 0
            payload = process.stdout.read(size)
            if len(payload) == size and line.strip():
                self.last_words = ""
                self.messages.put(line + payload)
        status = process.wait()
        chatter.join()
        fate = f"died of signal {-status}" if status < 0 else f"ended with status {status}"
        self.messages.put(line_of(died=": ".join(filter(None, [f"the worker {fate}", self.last_words]))))
        self.messages.put(None)

    def overhear(self, stream: IO[bytes]) -> None:
        for line in stream:
            self.last_words = line.decode(errors="replace").rstrip("\n")
            self.messages.put(line_of(chatter=self.last_words))

    def read(self) -> bytes | None:
        """The worker's next message, or None after its last."""
        return self.messages.get()

    def write(self, line: bytes) -> None:
        assert self.process is not None and self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(line)
            self.process.stdin.flush()

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
        with self.writing:
            self.stopped = True
            shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class Layout:
    """How many workers there are, and what each takes."""

    device: str
    threads: int
    workers: int


def lay_out(request: Request, nodes: list[dict[str, float]]) -> Layout:
    """A worker for each GPU, or for as many CPUs as the smallest node has. `nodes` are their resources."""
    if request.resource:
        nodes = [node for node in nodes if request.resource in node]
        if not nodes:
            raise Refusal(f"no node of the Ray cluster has the resource '{request.resource}'")
    device = request.device or ("cuda" if any(node.get("GPU") for node in nodes) else "cpu")
    threads = request.threads
    if device == "cpu":
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        threads = threads or min(cpus, default=1)
        room = sum(count // threads for count in cpus)
    else:
        room = sum(int(node.get("GPU", 0)) for node in nodes)
    if room == 0:
        raise Refusal(f"no node of the Ray cluster has {'a GPU' if device == 'cuda' else f'{threads} CPUs'}")
    return Layout(device, threads, request.workers or min(room, MOST_WORKERS))


def chunks_of(path: str) -> Iterator[bytes]:
    """At least one, so that an empty file is copied too."""
    with open(path, "rb") as file:
        yield file.read(CHUNK_BYTES)
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


class Relay:
    def __init__(self, request: Request) -> None:
        try:
            import ray
        except ImportError:
            raise Refusal(
                f"--ray needs Ray, which '{sys.executable}' lacks. Install 'ridgeline[ray]', or set "
                "RIDGELINE_PYTHON to the Python that the cluster runs on"
            ) from None
        try:
            ray.init(request.address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError) as error:
            raise Refusal(f"cannot join the Ray cluster at '{request.address}': {error}") from None
        self.ray: Any = ray
        self.request = request
        self.layout = lay_out(request, [node["Resources"] for node in self.ray.nodes() if node["Alive"]])
        on_gpu = self.layout.device == "cuda"
        self.hosts = self.ray.remote(Host).options(
            num_cpus=0 if on_gpu else self.layout.threads,
            num_gpus=int(on_gpu),
            resources={request.resource: MARK} if request.resource else {},
            scheduling_strategy="SPREAD",
            max_concurrency=3,
        )
        self.chunks: list[tuple[str, object]] = []
        self.carriers: list[threading.Thread] = []

    def upload(self) -> Iterator[str]:
        """Yields each chunk's file when the chunk is in the cluster."""
        for name, path in self.request.files.items():
            if ".." in Path(name).parts:
                raise Refusal(f"--ray needs '{path}' to lie within the model's folder")
            try:
                for chunk in chunks_of(path):
                    self.chunks.append((name, self.ray.put(chunk)))
                    yield name
            except OSError as error:
                raise Refusal(f"cannot read '{path}': {error.strerror}") from None

    def serve(self, server: socket.socket) -> None:
        while True:
            connection, _ = server.accept()
            carrier = threading.Thread(target=self.carry, args=[connection, len(self.carriers)], daemon=True)
            carrier.start()
            self.carriers.append(carrier)

    def carry(self, connection: socket.socket, number: int) -> None:
        """One worker's life, which ends when the tuner closes the connection."""
        with connection, connection.makefile("rb") as requests, contextlib.suppress(ConnectionError):
            if not (setup := requests.readline()):
                return
            host = self.hosts.remote()
            try:
                answers = [host, connection, setup, number]
                threading.Thread(target=self.carry_back, args=answers, daemon=True).start()
                for line in requests:
                    host.write.remote(line)
            finally:
                self.ray.wait([host.stop.remote()], timeout=CLEAR_UP_SECONDS / 2)
                self.ray.kill(host)

    def carry_back(self, host: Any, connection: socket.socket, setup: bytes, number: int) -> None:
        ray = self.ray
        with contextlib.suppress(OSError):
            try:
                connection.sendall(line_of(activity="waiting for room on the cluster"))
                connection.sendall(line_of(place=f"{ray.get(host.place.remote())}#{number}"))
                for name, chunk in self.chunks:
                    ray.get(host.append.remote(name, chunk))
                    connection.sendall(line_of(activity="copying the model and the samples"))
                ray.get(host.start.remote(self.request.executable, setup))
                while (message := ray.get(host.read.remote())) is not None:
                    connection.sendall(message)
            except ray.exceptions.RayTaskError as error:
                connection.sendall(line_of(died=f"the worker's node failed: {error.cause}"))
            except ray.exceptions.RayError as error:
                connection.sendall(line_of(died=f"Ray lost the worker ({type(error).__name__})"))

    def close(self) -> None:
        deadline = time.monotonic() + CLEAR_UP_SECONDS
        for carrier in self.carriers:
            carrier.join(max(0, deadline - time.monotonic()))


def main() -> None:
    # Ctrl-C is for the tuner, and what Ray prints is no answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tuner = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        relay = Relay(Request(**json.loads(sys.stdin.buffer.readline())))
        for _ in relay.upload():
            tuner.write(b"\n")
    except Refusal as refusal:
        tuner.write(line_of(error=str(refusal)))
        return
    with tempfile.TemporaryDirectory(prefix="ridgeline-") as folder:
        server = socket.socket(socket.AF_UNIX)
        server.bind(f"{folder}/relay")
        server.listen(MOST_WORKERS)
        threading.Thread(target=relay.serve, args=[server], daemon=True).start()
        tuner.write(line_of(socket=server.getsockname(), **vars(relay.layout)))
        sys.stdin.buffer.read()
        relay.close()
    # Ray ends a driver's actors with it, and its own shutdown would wait for the threads that still read.
    os._exit(0)


if __name__ == "__main__":
    main()
