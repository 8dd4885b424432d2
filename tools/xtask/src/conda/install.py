"""Makes a conda environment as `micromamba create` would, with conda's own library from PyPI."""

import argparse
import asyncio

import rattler


async def create(channel: str, prefix: str, packages: list[str], no_deps: bool) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve([channel], packages, virtual_packages=host)
    if no_deps:
        specs = [rattler.MatchSpec(package) for package in packages]
        records = [record for record in records if any(spec.matches(record) for spec in specs)]
    await rattler.install(records, prefix, execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channel", required=True)
    parser.add_argument("--prefix", required=True)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("packages", nargs="+")
    asyncio.run(create(**vars(parser.parse_args())))
