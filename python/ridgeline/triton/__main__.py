"""Adds an engine to a model repository of Triton Inference Server."""

import argparse
import sys

from ridgeline._core import InputError
from ridgeline.triton._repository import write_model


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ridgeline.triton", description=__doc__)
    add = parser.add_argument
    add("engine", help="what 'ridgeline build' or 'tune' wrote")
    add("repository", help="the folder, which is made if need be")
    add("--name", help="the model's name (default: the engine's, without its suffix)")
    add("--max-batch", type=int, metavar="N", help="the most rows in a batch (32). 0 turns batching off")
    add("--delay-us", type=int, default=0, metavar="N", help="how long a request may wait for others (0)")
    add("--instances", type=int, default=1, metavar="N", help="copies of the engine on each device (1)")
    add("--threads", type=int, metavar="N", help="CPU threads of each copy (default: an equal share of all)")
    add("--force-batching", action="store_true", help="does not check that a batch's rows are independent")
    add("--plugin", action="append", default=[], dest="plugins", metavar="LIBRARY", help="is copied in too")
    try:
        print(write_model(**vars(parser.parse_args())))
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
