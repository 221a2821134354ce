"""Keeps a wheel's libraries apart from all others in the process.

PyTorch, NumPy and ONNX Runtime bring a C++ library, Protobuf or oneDNN of their own, in other
releases. The loader takes whichever came first under a file name, and shares some symbols whatever the name.
So in a wheel, each of the toolchain's libraries gets a name of its own, and so does every symbol that they
define.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from tools.build import TRIPLE
from tools.bundle import patchelf
from tools.shell import output

PREFIX = "ridgeline_"


class Isolation:
    def __init__(self, files: Mapping[str, Path], toolchain: Path) -> None:
        """`files` are a bundle's."""
        self.toolchain = toolchain
        foreign = [file for file in files.values() if file.is_relative_to(toolchain / "lib")]
        self.names = {file.name: file.name.replace(".so", "-ridgeline.so", 1) for file in foreign}
        self.files = {
            f"lib/{self.names[file.name]}" if file in foreign else path: file for path, file in files.items()
        }
        self.symbols = {symbol for file in foreign for symbol in self.symbols_of(file, "--defined-only")}

    def symbols_of(self, file: Path, *flags: str) -> set[str]:
        nm = [f"{self.toolchain}/bin/{TRIPLE}-nm", "--dynamic", "--portability", "--without-symbol-versions"]
        rows = [line.split() for line in output([*nm, *flags, file]).splitlines()]
        # Those of the kind A are the names of versions.
        return {name for name, kind, *_ in rows if kind != "A"}

    def apply(self, file: Path) -> None:
        with tempfile.NamedTemporaryFile("w") as table:
            table.writelines(f"{name} {PREFIX}{name}\n" for name in self.symbols & self.symbols_of(file))
            table.flush()
            if table.tell() > 0:
                patchelf(self.toolchain, file, "--rename-dynamic-symbols", table.name)
        edits = [word for names in self.names.items() for word in ("--replace-needed", *names)]
        patchelf(self.toolchain, file, *edits)
        if file.stem in self.names.values():
            patchelf(self.toolchain, file, "--set-soname", file.stem)
