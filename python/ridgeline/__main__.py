"""The `ridgeline` command."""

import os
import signal
import sys

from ridgeline._native import EXECUTABLE, environment


def main() -> None:
    for number in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores these, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execve(EXECUTABLE, [str(EXECUTABLE), *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
