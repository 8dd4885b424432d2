// Takes the place of VexRiscv's module of this name, so that the core runs straight from memory.
//
// The firmware's work for one packet does not fit the core's 4 KiB cache, and the memory is block
// RAM already. So this reads a word ahead and keeps nothing: a jump costs one more cycle, and there
// are no misses.
//
// The core's instruction bus is only a way out of the module. It carries a word's address where a
// line's would go, with no handshake, and the word is back here two cycles later.

`default_nettype none

module InstructionCache (
    input wire clk,
    input wire reset,

    // An instruction moves through three stages. The first knows only its address.
    input  wire         io_cpu_prefetch_isValid,
    input  wire  [31:0] io_cpu_prefetch_pc,
    output logic        io_cpu_prefetch_haltIt,
    input  wire         io_cpu_fetch_isStuck,
    output logic [31:0] io_cpu_fetch_data,
    input  wire         io_cpu_decode_isStuck,
    output logic [31:0] io_cpu_decode_data,

    output logic [31:0] io_mem_cmd_payload_address,
    input  wire  [31:0] io_mem_rsp_payload_data,

    // Only a cache or an MMU has a use for the rest.
    /* verilator lint_off UNUSEDSIGNAL */
    input wire io_flush, io_cpu_fill_valid, io_cpu_fetch_isValid, io_cpu_fetch_isRemoved,
    input wire io_cpu_decode_isValid, io_cpu_decode_isUser,
    input wire io_cpu_fetch_mmuRsp_isIoAccess, io_cpu_fetch_mmuRsp_isPaging,
    input wire io_cpu_fetch_mmuRsp_allowRead, io_cpu_fetch_mmuRsp_allowWrite,
    input wire io_cpu_fetch_mmuRsp_allowExecute, io_cpu_fetch_mmuRsp_exception,
    input wire io_cpu_fetch_mmuRsp_refilling, io_cpu_fetch_mmuRsp_bypassTranslation,
    input wire io_mem_cmd_ready, io_mem_rsp_valid, io_mem_rsp_payload_error,
    input wire [31:0] io_cpu_fetch_pc, io_cpu_decode_pc, io_cpu_fill_payload,
    input wire [31:0] io_cpu_fetch_mmuRsp_physicalAddress,
    /* verilator lint_on UNUSEDSIGNAL */
    output logic io_cpu_decode_cacheMiss, io_cpu_decode_error,
    output logic io_cpu_decode_mmuRefilling, io_cpu_decode_mmuException,
    output logic [31:0] io_cpu_fetch_physicalAddress, io_cpu_decode_physicalAddress,
    output logic io_mem_cmd_valid,
    output logic [2:0] io_mem_cmd_payload_size
);
  assign {io_cpu_decode_cacheMiss, io_cpu_decode_error} = '0;
  assign {io_cpu_decode_mmuRefilling, io_cpu_decode_mmuException} = '0;
  assign {io_cpu_fetch_physicalAddress, io_cpu_decode_physicalAddress} = '0;
  assign {io_mem_cmd_valid, io_mem_cmd_payload_size} = '0;

  // The word that can enter the fetch stage next, and for how long it has been left waiting.
  logic [31:2] expected;
  logic has_waited, has_waited_twice, is_arriving;
  logic [31:0] waiting, held;

  wire [31:2] wanted = io_cpu_prefetch_pc[31:2];
  wire unused_byte = ^io_cpu_prefetch_pc[1:0];
  wire is_expected = wanted == expected && !reset;
  wire moves = is_expected && io_cpu_prefetch_isValid && !io_cpu_fetch_isStuck;
  wire [31:2] following = expected + 1'b1;
  wire [31:2] asked = is_expected ? following : wanted;
  wire [31:0] waited_for = has_waited_twice ? waiting : io_mem_rsp_payload_data;

  assign io_cpu_prefetch_haltIt = !is_expected;
  assign io_cpu_fetch_data = is_arriving ? io_mem_rsp_payload_data : held;
  // 27 bits get out. No memory has bit 27 or the three highest set, so those share one.
  assign io_mem_cmd_payload_address = {asked[28], |{asked[31:29], asked[27]}, asked[26:2], 5'd0};

  always_ff @(posedge clk) begin
    expected <= moves ? following : wanted;
    has_waited <= is_expected && !moves;
    has_waited_twice <= is_expected && !moves && has_waited;
    waiting <= waited_for;
    is_arriving <= !io_cpu_fetch_isStuck && !has_waited;
    held <= io_cpu_fetch_isStuck ? io_cpu_fetch_data : waited_for;
    if (!io_cpu_decode_isStuck) io_cpu_decode_data <= io_cpu_fetch_data;
  end
endmodule

`default_nettype wire
