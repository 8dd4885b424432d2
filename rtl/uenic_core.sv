// The RV32IM core, its memories, and the decoding of its address map.
//
// The core registers both sides of its buses, so a store or a register's load is answered on the
// cycle that it appears. A line of the data cache comes a word a cycle, after one cycle's wait.
// Instructions need no cache; see InstructionCache.sv.

`default_nettype none

module uenic_core
  import uenic_local_pkg::*;
#(
    parameter int MEMORY_BYTES = 256 << 10,
    parameter int ROM_SIZE_BYTES = 64 << 10,
    parameter ROM_FILE = ""
) (
    input wire clk,
    input wire rst,

    // The boot is over: the core starts in RAM, and is confined.
    input  wire         launched,
    input  wire  [12:0] code_pages,
    input  wire         alert,
    output logic        fault,

    // The access, which stays until the peripheral that is `valid` is `ready`.
    output logic        write,
    output logic [31:0] address,
    output logic [31:0] wdata,

    output logic        bar_valid,
    input  wire         bar_ready,
    input  wire  [31:0] bar_rdata,

    output logic launch_write,

    output logic        system_valid,
    input  wire         system_ready,
    input  wire  [31:0] system_rdata,

    output logic        datapath_valid,
    input  wire         datapath_ready,
    input  wire  [31:0] datapath_rdata,

    // The host's view of the retained memory, which works while the core is in reset.
    input  wire  [$clog2(RETAINED_BYTES)-1:2] retained_address,
    output logic [                      31:0] retained_rdata
);
  if (MEMORY_BYTES < 4096 || MEMORY_BYTES > RAM_BYTES || MEMORY_BYTES % 4096 != 0)
  begin : g_check_memory
    $error("MEMORY_BYTES must be a multiple of 4 KiB, and at most 1 MiB");
  end
  if (ROM_SIZE_BYTES < 4096 || ROM_SIZE_BYTES > ROM_BYTES || ROM_SIZE_BYTES % 4096 != 0)
  begin : g_check_rom
    $error("the ROM must be a multiple of 4 KiB, and at most 64 KiB");
  end

  // `sw zero, 0(zero)`. The core fetches ahead of its branches, so a fetch from outside the map may
  // fault only if it is executed.
  localparam logic [31:0] FAULTING_INSTRUCTION = 32'h0000_2023;
  localparam logic [2:0] LINE_GOES_ON = 3'b010;
  localparam int BLOCK_BYTES = 64;
  localparam int RAM_TOP = $clog2(MEMORY_BYTES) - 1;
  localparam int ROM_TOP = $clog2(ROM_SIZE_BYTES) - 1;

  // `base` is a multiple of the power of two that holds `size`.
  function automatic logic is_in(logic [31:0] place, logic [31:0] base, int size);
    logic [31:0] mask = (32'd1 << $clog2(size)) - 1;
    return (place & ~mask) == base && (place & mask) < 32'(size);
  endfunction

  logic valid, ready;
  logic [31:2] word;
  logic [28:2] fetch_word;
  logic [2:0] unused_line_word;
  logic [31:0] instruction, rdata;
  logic [2:0] burst;
  logic [3:0] lanes;

  /* verilator lint_off PINCONNECTEMPTY */
  VexRiscv cpu (
      .clk,
      .reset(rst),
      .externalResetVector(launched ? RAM : ROM),
      .timerInterrupt(alert),
      .softwareInterrupt(1'b0),
      .externalInterruptArray('0),
      .iBusWishbone_CYC(),
      .iBusWishbone_STB(),
      .iBusWishbone_ACK(1'b0),
      .iBusWishbone_WE(),
      .iBusWishbone_ADR({fetch_word, unused_line_word}),
      .iBusWishbone_DAT_MISO(instruction),
      .iBusWishbone_DAT_MOSI(),
      .iBusWishbone_SEL(),
      .iBusWishbone_ERR(1'b0),
      .iBusWishbone_CTI(),
      .iBusWishbone_BTE(),
      .dBusWishbone_CYC(),
      .dBusWishbone_STB(valid),
      .dBusWishbone_ACK(ready),
      .dBusWishbone_WE(write),
      .dBusWishbone_ADR(word),
      .dBusWishbone_DAT_MISO(rdata),
      .dBusWishbone_DAT_MOSI(wdata),
      .dBusWishbone_SEL(lanes),
      .dBusWishbone_ERR(1'b0),
      .dBusWishbone_CTI(burst),
      .dBusWishbone_BTE()
  );
  /* verilator lint_on PINCONNECTEMPTY */

  assign address = {word, 2'b00};

  wire is_active = valid && !rst;
  wire in_rom = is_in(address, ROM, ROM_SIZE_BYTES);
  wire in_ram = is_in(address, RAM, MEMORY_BYTES);
  wire in_retained = is_in(address, RETAINED, RETAINED_BYTES);
  wire in_bar = is_in(address, BAR, BAR_BYTES);
  wire in_launch = is_in(address, LAUNCH_TRIAL, BLOCK_BYTES);
  wire in_system = is_in(address, SYSTEM_EVENTS, BLOCK_BYTES);
  wire in_window = is_in(address, HEAD, HEAD_BYTES) || is_in(address, FETCHED, FETCHED_BYTES);
  wire in_datapath = in_window || is_in(address, DATAPATH_ADDRESS_LOW, BLOCK_BYTES);
  wire in_memory = in_rom || in_ram || in_retained;

  wire is_code = address[20:8] < code_pages;
  wire is_boot_report = launched && address[12:8] == 0;
  wire is_whole = !write || lanes == '1;

  assign bar_valid = is_active && in_bar && is_whole && !(write && launched);
  assign launch_write = is_active && in_launch && is_whole && write && !launched;
  assign system_valid = is_active && in_system && is_whole;
  assign datapath_valid = is_active && in_datapath && is_whole;

  logic has_read, from_rom, from_ram, fetch_from_rom, fetch_from_ram;
  logic [31:0] rom_rdata, ram_rdata, own_retained_rdata, rom_instruction, ram_instruction;
  // While one word of a line is being answered, the next is read.
  wire [31:2] next_word = {word[31:5], word[4:2] + 3'(has_read)};
  wire unused_high_bits = ^next_word;

  uenic_memory #(.BYTES(ROM_SIZE_BYTES), .FILE(ROM_FILE)) rom (
      .clk,
      .a_address(next_word[ROM_TOP:2]),
      .a_write('0),
      .a_wdata('0),
      .a_rdata(rom_rdata),
      .b_address(fetch_word[ROM_TOP:2]),
      .b_rdata(rom_instruction)
  );

  uenic_memory #(.BYTES(MEMORY_BYTES)) ram (
      .clk,
      .a_address(next_word[RAM_TOP:2]),
      .a_write(is_active && write && in_ram && !is_code ? lanes : '0),
      .a_wdata(wdata),
      .a_rdata(ram_rdata),
      .b_address(fetch_word[RAM_TOP:2]),
      .b_rdata(ram_instruction)
  );

  uenic_memory #(.BYTES(RETAINED_BYTES)) retained (
      .clk,
      .a_address(word[$clog2(RETAINED_BYTES)-1:2]),
      .a_write(is_active && write && in_retained && !is_boot_report ? lanes : '0),
      .a_wdata(wdata),
      .a_rdata(own_retained_rdata),
      .b_address(retained_address),
      .b_rdata(retained_rdata)
  );

  assign instruction = fetch_from_ram ? ram_instruction
                     : fetch_from_rom ? rom_instruction : FAULTING_INSTRUCTION;

  always_comb
    if (has_read) rdata = from_ram ? ram_rdata : from_rom ? rom_rdata : own_retained_rdata;
    else if (in_datapath) rdata = datapath_rdata;
    else if (in_system) rdata = system_rdata;
    else if (in_bar) rdata = bar_rdata;
    else rdata = '0;

  always_comb
    if (datapath_valid) ready = datapath_ready;
    else if (system_valid) ready = system_ready;
    else if (bar_valid) ready = bar_ready;
    else ready = write || !in_memory || has_read;

  always_ff @(posedge clk) begin
    fetch_from_rom <= is_in({3'd0, fetch_word, 2'd0}, ROM, ROM_SIZE_BYTES);
    fetch_from_ram <= is_in({3'd0, fetch_word, 2'd0}, RAM, MEMORY_BYTES);

    has_read <= is_active && !write && in_memory && (!has_read || burst == LINE_GOES_ON);
    from_rom <= in_rom;
    from_ram <= in_ram;

    fault <= 1'b0;
    if (is_active)
      if (in_rom || in_ram) fault <= write && (in_rom || is_code);
      else fault <= !(in_retained || in_bar || in_window || is_register(address));
  end
endmodule

`default_nettype wire
