"""Prints a SystemRDL register map as Markdown, for docs/reference.md."""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

from generate import UnsupportedError, blocks, description, memories, print_map, registers
from systemrdl.node import AddrmapNode, FieldNode, RegfileNode, RegNode

ACCESS = {"r": "RO", "w": "WO", "rw": "RW"}


def row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def heading(*titles: str) -> Iterator[str]:
    yield row(*titles)
    yield row(*["---"] * len(titles))


def bits(field: FieldNode) -> str:
    return f"{field.high}:{field.low}" if field.width > 1 else str(field.low)


def reset(field: FieldNode) -> str:
    value = field.get_property("reset")
    if value is None:
        return "-"
    if not isinstance(value, int):
        raise UnsupportedError(field, "its reset value must be a number")
    return f"0x{value:X}" if value >= 1 << 24 else str(value)


def is_sticky(register: RegNode) -> bool:
    name = "sticky_across_reset"
    return name in register.list_properties() and bool(register.get_property(name))


def emit_block(block: RegfileNode, digits: int) -> Iterator[str]:
    yield f"\n### `{block.inst_name}`\n\n{description(block)}\n"
    yield from heading("Address", "Name", "Bits", "Access", "Reset", "Meaning")
    for register in registers(block):
        address = f"0x{register.absolute_address:0{digits}X}"
        sticky = "sticky" if is_sticky(register) else ""
        yield row(address, f"**`{register.inst_name}`**", "", "", sticky, description(register))
        for field in register.fields():
            access = ACCESS[field.get_property("sw").name]
            yield row(
                "", f"`.{field.inst_name}`", bits(field), access, reset(field), description(field)
            )


def emit_map(top: AddrmapNode) -> Iterator[str]:
    digits = len(f"{top.size - 1:X}")
    yield from heading("Address", "Bytes", "Name", "Access", "What it is")
    parts = [(block, f"[`{block.inst_name}`](#{block.inst_name})", "") for block in blocks(top)]
    windows = [
        (memory, f"`{memory.inst_name}`", ACCESS[memory.get_property("sw").name])
        for memory in memories(top)
    ]
    for part, name, access in sorted(parts + windows, key=lambda found: found[0].absolute_address):
        yield row(
            f"0x{part.absolute_address:0{digits}X}", part.size, name, access, description(part)
        )
    for block in blocks(top):
        yield from emit_block(block, digits)


def opening_comment(path: Path) -> Iterator[str]:
    lines = itertools.takewhile(lambda line: line.startswith("//"), path.read_text().splitlines())
    return (line.removeprefix("//").strip() for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("map", type=Path, help="a SystemRDL file")
    path = parser.parse_args().map
    print_map(str(path), lambda top: [*opening_comment(path), "", *emit_map(top)])


if __name__ == "__main__":
    main()
