"""Prints the Rust form of a SystemRDL register map. `cargo xtask regs` runs and formats it."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping

from systemrdl.compiler import RDLCompiler
from systemrdl.messages import RDLCompileError
from systemrdl.node import AddrmapNode, FieldNode, MemNode, Node, RegfileNode, RegNode

Emitter = Callable[[AddrmapNode], Iterable[str]]


class UnsupportedError(Exception):
    """The map uses something that the generated code cannot express."""

    def __init__(self, node: Node, problem: str) -> None:
        super().__init__(f"{node.get_path()}: {problem}")


def blocks(top: AddrmapNode) -> Iterator[RegfileNode]:
    for child in top.children():
        if not isinstance(child, RegfileNode | MemNode) or child.is_array:
            raise UnsupportedError(child, "the map may hold only single regfiles and memories")
        if isinstance(child, RegfileNode):
            yield child


def memories(top: AddrmapNode) -> Iterator[MemNode]:
    return (child for child in top.children() if isinstance(child, MemNode))


def registers(block: RegfileNode) -> Iterator[RegNode]:
    for child in block.children():
        if not isinstance(child, RegNode) or child.is_array or child.size != 4:
            raise UnsupportedError(child, "a regfile may hold only single 32-bit registers")
        yield child


def description(node: Node) -> str:
    text = node.get_property("desc")
    if not text:
        raise UnsupportedError(node, "give it a `desc`")
    return " ".join(text.split())


def doc(node: Node) -> str:
    return "/// " + description(node)


def quoted(node: Node) -> str:
    return json.dumps(description(node))


def mask(fields: Iterable[FieldNode]) -> int:
    return sum(((1 << field.width) - 1) << field.low for field in fields)


def readable_mask(register: RegNode) -> int:
    return mask(field for field in register.fields() if field.is_sw_readable)


def writable_mask(register: RegNode) -> int:
    return mask(field for field in register.fields() if field.is_sw_writable)


def reset_value(register: RegNode) -> int:
    value = 0
    for field in register.fields():
        reset = field.get_property("reset") or 0
        if not isinstance(reset, int):
            raise UnsupportedError(field, "its reset value must be a number")
        value |= reset << field.low
    return value


def handle(register: RegNode) -> str:
    for field in register.fields():
        # `modify` on such a field would clear bits that the caller never named.
        if field.get_property("onread") or field.get_property("onwrite"):
            raise UnsupportedError(field, "no handle is safe for `onread` or `onwrite`")
    if not writable_mask(register):
        return "Ro"
    return "Rw" if readable_mask(register) else "Wo"


def word(value: int) -> str:
    return f"0x{value:09_X}"


def emit_bitfields(block: RegfileNode) -> Iterator[str]:
    # rustfmt leaves a macro's arguments alone, so these lines bring their own indentation.
    yield "    tock_registers::register_bitfields! {"
    yield "        u32,"
    for register in registers(block):
        yield f"        {doc(register)}"
        yield f"        pub {register.inst_name} ["
        for field in register.fields():
            yield f"            {doc(field)}"
            yield f"            {field.inst_name} OFFSET({field.low}) NUMBITS({field.width}) [],"
        yield "        ],"
    yield "    }\n"


def emit_block(block: RegfileNode) -> Iterator[str]:
    yield f"{doc(block)}\npub mod {block.inst_name} {{\n    use crate::Bus;\n"
    yield from emit_bitfields(block)
    for register in registers(block):
        name = register.inst_name
        yield f"/// Where [`{name}`] is in the BAR."
        yield f"pub const {name}_OFFSET: u32 = 0x{register.absolute_address:04X};"
        yield f"/// [`{name}`] at power-on, with 0 in the fields that the board fills in."
        yield f"pub const {name}_RESET: u32 = {word(reset_value(register))};"
    yield f"\n/// The `{block.inst_name}` registers of one card."
    yield "pub struct Block<'a, B: ?Sized>(pub(super) &'a B);\n"
    yield "impl<'a, B: Bus + ?Sized> Block<'a, B> {"
    for register in registers(block):
        name, kind = register.inst_name, f"crate::{handle(register)}"
        yield doc(register)
        yield f"pub fn {name.lower()}(&self) -> {kind}<'a, B, {name}::Register> {{"
        yield f"{kind}::at(self.0, {name}_OFFSET) }}\n"
    yield "}}\n"


def emit_table(top: AddrmapNode) -> Iterator[str]:
    yield "/// Every register, in order of offset."
    yield "pub const REGISTERS: &[RegisterInfo] = &["
    for block in blocks(top):
        for register in registers(block):
            path = f"{block.inst_name}::{register.inst_name}"
            sticky = bool(register.get_property("sticky_across_reset"))
            yield f'RegisterInfo {{ name: "{block.inst_name}.{register.inst_name.lower()}",'
            yield f"offset: {path}_OFFSET, reset: {path}_RESET,"
            yield f"readable: {word(readable_mask(register))},"
            yield f"writable: {word(writable_mask(register))},"
            yield f"sticky: {str(sticky).lower()},"
            yield f"description: {quoted(register)}, fields: &["
            for field in register.fields():
                yield f'FieldInfo {{ name: "{field.inst_name.lower()}", low_bit: {field.low},'
                yield f"bits: {field.width}, description: {quoted(field)} }},"
            yield "] },"
    yield "];"


def emit_memories(top: AddrmapNode, place: str) -> Iterator[str]:
    for memory in memories(top):
        yield f"{doc(memory)}\npub mod {memory.inst_name} {{"
        yield f"/// Where it starts.\npub const {place}: u32 = {word(memory.absolute_address)};"
        yield f"/// Its size.\npub const BYTES: u32 = {memory.size};\n}}\n"


def warning(top: AddrmapNode) -> str:
    source = f"{top.inst_name}.rdl"
    return f"// Generated from {source} by `cargo xtask regs`. Edit that file, not this one.\n"


def emit_preamble() -> Iterator[str]:
    yield "// `register_bitfields!` cannot document all the items that it makes."
    yield "#![allow(missing_docs)]\n"


def emit_addresses(top: AddrmapNode) -> Iterator[str]:
    """For the core's own map, which is reached by address and not through a bus."""
    yield from emit_preamble()
    yield from emit_memories(top, "ADDRESS")
    for block in blocks(top):
        yield f"{doc(block)}\npub mod {block.inst_name} {{"
        yield from emit_bitfields(block)
        for register in registers(block):
            name = register.inst_name
            yield f"/// Where [`{name}`] is."
            yield f"pub const {name}_ADDRESS: u32 = {word(register.absolute_address)};"
        yield "}\n"


def emit_map(top: AddrmapNode) -> Iterator[str]:
    yield from emit_preamble()
    yield "use crate::{Bus, FieldInfo, RegisterInfo, Registers};\n"
    for block in blocks(top):
        yield from emit_block(block)
    yield from emit_memories(top, "OFFSET")
    yield "impl<'a, B: Bus + ?Sized> Registers<'a, B> {"
    for block in blocks(top):
        name = block.inst_name
        yield doc(block)
        yield f"pub fn {name}(&self) -> {name}::Block<'a, B> {{ {name}::Block(self.bus) }}\n"
    yield "}\n"
    yield from emit_table(top)


FORMS = {"bus": emit_map, "addresses": emit_addresses}


def print_map(path: str, emit: Emitter) -> None:
    """Prints what `emit` makes of a SystemRDL file, or exits with the reason why it cannot."""
    compiler = RDLCompiler()
    try:
        compiler.compile_file(path)
        print("\n".join(emit(compiler.elaborate().top)))
    except (OSError, RDLCompileError, UnsupportedError) as error:
        sys.exit(f"error: {error}")


def print_source(about: str | None, forms: Mapping[str, Emitter]) -> None:
    """The command line of a generator of source files."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("map", help="a SystemRDL file")
    parser.add_argument("form", choices=forms)
    arguments = parser.parse_args()
    print_map(arguments.map, lambda top: [warning(top), *forms[arguments.form](top)])


if __name__ == "__main__":
    print_source(__doc__, FORMS)
