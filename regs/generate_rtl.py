"""Prints the SystemVerilog forms of a SystemRDL register map. `cargo xtask regs` runs it."""

from collections.abc import Iterable, Iterator

from generate import UnsupportedError, blocks, memories, print_source, registers
from systemrdl.node import AddrmapNode, FieldNode, Node, RegNode


def is_built(node: Node) -> bool:
    """The RTL has no encryption."""
    return "needs_cipher" not in node.list_properties()


def all_registers(top: AddrmapNode) -> Iterator[RegNode]:
    return (register for block in filter(is_built, blocks(top)) for register in registers(block))


def all_fields(top: AddrmapNode) -> Iterator[FieldNode]:
    return (field for register in all_registers(top) for field in register.fields())


def name(node: Node) -> str:
    """As in `control_status_ready`."""
    return "_".join(node.get_path().split(".")[1:]).lower()


def logic(width: int) -> str:
    return "logic" if width == 1 else f"logic [{width - 1}:0]"


def bits(field: FieldNode) -> str:
    return f"[{field.low}]" if field.width == 1 else f"[{field.high}:{field.low}]"


def reset(field: FieldNode) -> str:
    value = field.get_property("reset")
    if not isinstance(value, int):
        raise UnsupportedError(field, "its reset value must be a number")
    return f"{field.width}'h{value:X}"


def is_stored(field: FieldNode) -> bool:
    return field.is_sw_readable and field.is_sw_writable


def is_input(field: FieldNode) -> bool:
    return not field.is_sw_writable and field.is_hw_writable


def is_output(field: FieldNode) -> bool:
    return field.is_sw_writable and field.is_hw_readable


def is_command(register: RegNode) -> bool:
    return not register.has_sw_readable


def emit_struct(type_name: str, members: Iterable[tuple[str, int]]) -> Iterator[str]:
    yield "  typedef struct packed {"
    yield from (f"    {logic(width)} {member};" for member, width in members)
    yield f"  }} {type_name};"


def layout(register: RegNode) -> Iterator[tuple[str, int]]:
    """Its fields and the gaps between them, highest first."""
    end = 32
    for field in sorted(filter(is_built, register.fields()), key=lambda field: -field.low):
        if field.high + 1 < end:
            yield f"reserved_{field.high + 1}", end - field.high - 1
        yield field.inst_name.lower(), field.width
        end = field.low
    if end > 0:
        yield "reserved_0", end


def emit_package(top: AddrmapNode, package: str, body: Iterable[str]) -> Iterator[str]:
    yield f"package {package};"
    yield "  /* verilator lint_off UNUSEDPARAM */"
    for memory in filter(is_built, memories(top)):
        upper = name(memory).upper()
        yield f"  localparam logic [31:0] {upper} = 32'h{memory.absolute_address:08X};"
        yield f"  localparam logic [31:0] {upper}_BYTES = 32'h{memory.size:08X};"
    for register in all_registers(top):
        upper = name(register).upper()
        yield f"  localparam logic [31:0] {upper} = 32'h{register.absolute_address:08X};"
    yield "  /* verilator lint_on UNUSEDPARAM */"
    yield from body
    yield "endpackage"


def emit_local_package(top: AddrmapNode) -> Iterator[str]:
    def body() -> Iterator[str]:
        for register in all_registers(top):
            if len(register.fields()) > 1:
                yield ""
                yield from emit_struct(f"{name(register)}_t", layout(register))
        yield "\n  function automatic logic is_register(logic [31:0] address);"
        yield "    case (address)"
        yield ",\n".join(f"      {name(each).upper()}" for each in all_registers(top)) + ":"
        yield "        return 1'b1;\n      default: return 1'b0;\n    endcase\n  endfunction"

    return emit_package(top, "uenic_local_pkg", body())


def emit_bar_package(top: AddrmapNode) -> Iterator[str]:
    def members(fields: Iterable[FieldNode]) -> list[tuple[str, int]]:
        return [(name(field), field.width) for field in fields]

    def body() -> Iterator[str]:
        yield "\n  // What the card shows."
        yield from emit_struct("bar_inputs_t", members(filter(is_input, all_fields(top))))
        yield "\n  // What is written. A write-only field is valid while its register's `_written` is."
        strobes = [(f"{name(each)}_written", 1) for each in all_registers(top) if is_command(each)]
        fields = members(filter(is_output, all_fields(top)))
        yield from emit_struct("bar_outputs_t", fields + strobes)

    return emit_package(top, "uenic_bar_pkg", body())


BLOCK_HEAD = """\
`default_nettype none

module uenic_bar_registers
  import uenic_bar_pkg::*;
(
    input  wire               clk,
    input  wire               rst,
    // Returns the registers that are not sticky to their reset values.
    input  wire               restart,
    input  wire               read,
    input  wire               write,
    input  wire        [31:0] offset,
    input  wire        [31:0] wdata,
    // On the cycle after `read`.
    output logic       [31:0] rdata,
    input  wire bar_inputs_t  inputs,
    output bar_outputs_t      outputs
);"""


def emit_register(register: RegNode) -> Iterator[str]:
    is_written = f"write && offset == {name(register).upper()}"
    cleared = "rst" if register.get_property("sticky_across_reset") else "rst || restart"
    if is_command(register):
        yield f"  assign outputs.{name(register)}_written = {is_written};"
    for field in register.fields():
        source = f"wdata{bits(field)}"
        if is_stored(field):
            yield f"  {logic(field.width)} {name(field)};"
            yield "  always_ff @(posedge clk)"
            yield f"    if ({cleared}) {name(field)} <= {reset(field)};"
            yield f"    else if ({is_written}) {name(field)} <= {source};"
            source = name(field)
        elif field.is_sw_writable and not is_command(register):
            raise UnsupportedError(field, "a write-only field needs a write-only register")
        if is_output(field):
            yield f"  assign outputs.{name(field)} = {source};"


def reading(field: FieldNode) -> str:
    if is_stored(field):
        return name(field)
    return f"inputs.{name(field)}" if is_input(field) else reset(field)


def emit_bar_registers(top: AddrmapNode) -> Iterator[str]:
    yield BLOCK_HEAD
    for register in all_registers(top):
        if register.has_sw_writable:
            yield ""
            yield from emit_register(register)
    yield "\n  always_ff @(posedge clk)\n    if (read) begin\n      rdata <= '0;\n      case (offset)"
    for register in all_registers(top):
        if register.has_sw_readable:
            yield f"        {name(register).upper()}: begin"
            yield from (f"          rdata{bits(f)} <= {reading(f)};" for f in register.fields())
            yield "        end"
    yield "        default: ;\n      endcase\n    end\nendmodule\n\n`default_nettype wire"


FORMS = {
    "uenic_bar_pkg": emit_bar_package,
    "uenic_bar_registers": emit_bar_registers,
    "uenic_local_pkg": emit_local_package,
}


if __name__ == "__main__":
    print_source(__doc__, FORMS)
