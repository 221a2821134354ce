"""The `ridgeline` command, and the worker that a cluster's nodes run."""

import os
import signal
import sys

from ridgeline._native import PROGRAMS, worker_environment


def main(program: str = "ridgeline") -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(PROGRAMS / program, [str(PROGRAMS / program), *sys.argv[1:]], os.environ | worker_environment())


def worker() -> None:
    main("ridgeline-worker")


if __name__ == "__main__":
    main()
