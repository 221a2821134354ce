"""Does the job of `micromamba create` with py-rattler: conda_install.py PREFIX [--no-deps] SPEC..."""

import asyncio
import sys

import rattler


async def create(prefix: str, words: list[str]) -> None:
    specs = [word for word in words if word != "--no-deps"]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    if "--no-deps" in words:
        names = {spec.split()[0] for spec in specs}
        records = [record for record in records if record.name.normalized in names]
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
