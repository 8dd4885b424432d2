// The card. docs/fpga.md says what a shell must supply.

`default_nettype none

module uenic_card
  import uenic_card_pkg::*;
#(
    // Of the AXI4 port and both streams.
    parameter int DATA_BITS = 64,
    parameter int MEMORY_BYTES = 256 << 10,
    parameter int ROM_BYTES = 64 << 10,
    // The boot ROM, for `$readmemh`: a 32-bit word to a line.
    parameter ROM_FILE = "",
    parameter int TX_BUFFER_BYTES = 16 << 10,
    parameter int RX_BUFFER_BYTES = 32 << 10,
    parameter int FLASH_BYTES = 1 << 20,
    parameter int VECTORS = 16,
    parameter logic [31:0] BOARD_ID = 1,
    parameter logic [31:0] BUILD_HASH = 0,
    parameter int CLOCK_PERIOD_PS = 4000,
    parameter int SPI_HALF_PERIOD_CYCLES = 2,
    parameter int AXI_ID_BITS = 1
) (
    input wire clk,
    // Synchronous. It is a power-on: only the flash outlasts it.
    input wire rst,

    // A function-level reset starts as `flr` rises. It is over when `resetting` falls.
    input  wire  flr,
    output logic resetting,
    input  wire  bus_master,

    // BAR 0.
    input  wire  [14:0] s_axil_awaddr,
    input  wire         s_axil_awvalid,
    output logic        s_axil_awready,
    input  wire  [31:0] s_axil_wdata,
    input  wire  [ 3:0] s_axil_wstrb,
    input  wire         s_axil_wvalid,
    output logic        s_axil_wready,
    output logic [ 1:0] s_axil_bresp,
    output logic        s_axil_bvalid,
    input  wire         s_axil_bready,
    input  wire  [14:0] s_axil_araddr,
    input  wire         s_axil_arvalid,
    output logic        s_axil_arready,
    output logic [31:0] s_axil_rdata,
    output logic [ 1:0] s_axil_rresp,
    output logic        s_axil_rvalid,
    input  wire         s_axil_rready,

    // Host memory. Every burst has ID 0.
    output logic [AXI_ID_BITS-1:0] m_axi_awid,
    output logic [           63:0] m_axi_awaddr,
    output logic [            7:0] m_axi_awlen,
    output logic [            2:0] m_axi_awsize,
    output logic [            1:0] m_axi_awburst,
    output logic [            3:0] m_axi_awcache,
    output logic [            2:0] m_axi_awprot,
    output logic                   m_axi_awvalid,
    input  wire                    m_axi_awready,
    output logic [  DATA_BITS-1:0] m_axi_wdata,
    output logic [DATA_BITS/8-1:0] m_axi_wstrb,
    output logic                   m_axi_wlast,
    output logic                   m_axi_wvalid,
    input  wire                    m_axi_wready,
    input  wire  [AXI_ID_BITS-1:0] m_axi_bid,
    input  wire  [            1:0] m_axi_bresp,
    input  wire                    m_axi_bvalid,
    output logic                   m_axi_bready,
    output logic [AXI_ID_BITS-1:0] m_axi_arid,
    output logic [           63:0] m_axi_araddr,
    output logic [            7:0] m_axi_arlen,
    output logic [            2:0] m_axi_arsize,
    output logic [            1:0] m_axi_arburst,
    output logic [            3:0] m_axi_arcache,
    output logic [            2:0] m_axi_arprot,
    output logic                   m_axi_arvalid,
    input  wire                    m_axi_arready,
    input  wire  [AXI_ID_BITS-1:0] m_axi_rid,
    input  wire  [  DATA_BITS-1:0] m_axi_rdata,
    input  wire  [            1:0] m_axi_rresp,
    input  wire                    m_axi_rlast,
    input  wire                    m_axi_rvalid,
    output logic                   m_axi_rready,

    output logic [7:0] msix_vector,
    output logic       msix_valid,
    input  wire        msix_ready,

    // The MAC. Frames have no FCS, and `tuser` on the last beat marks one to drop.
    output logic [  DATA_BITS-1:0] m_axis_tx_tdata,
    output logic [DATA_BITS/8-1:0] m_axis_tx_tkeep,
    output logic                   m_axis_tx_tlast,
    output logic                   m_axis_tx_tuser,
    output logic                   m_axis_tx_tvalid,
    input  wire                    m_axis_tx_tready,
    input  wire  [  DATA_BITS-1:0] s_axis_rx_tdata,
    input  wire  [DATA_BITS/8-1:0] s_axis_rx_tkeep,
    input  wire                    s_axis_rx_tlast,
    input  wire                    s_axis_rx_tuser,
    input  wire                    s_axis_rx_tvalid,
    input  wire                    link_up,
    input  wire  [           31:0] link_mbps,

    output logic spi_cs_n,
    output logic spi_sck,
    output logic spi_mosi,
    input  wire  spi_miso,

    // While `idle`, only an input or the time changes anything. A simulator may then leave cycles
    // out, and add their time with `skip_ns`. A board ties that to zero.
    output logic        idle,
    input  wire  [18:0] skip_ns
);
  // Modifiable but not bufferable, since a fence counts on the response coming from the host.
  localparam logic [3:0] AXI_CACHE = 4'b0010;
  // Unprivileged, non-secure data.
  localparam logic [2:0] AXI_PROT = 3'b010;

  assign {m_axi_awid, m_axi_arid} = '0;
  assign {m_axi_awcache, m_axi_arcache} = {2{AXI_CACHE}};
  assign {m_axi_awprot, m_axi_arprot} = {2{AXI_PROT}};
  wire unused_ids = ^{m_axi_bid, m_axi_rid};

  life_t life;
  logic restart, flush, flushed, raise_all, core_rst, launched, otp_loaded, had_flr;
  logic reset_asked, reboot_asked, confirm_asked, announces_ready;
  logic [1:0] reboot_slot;
  logic [12:0] code_pages;
  logic [19:0] step_ns;
  stop_cause_t core_stop;
  logic staged_program;
  logic [5:0] staged_word;
  logic [31:0] staged_bits;

  logic core_write, core_fault, alert, asleep, launch_write;
  logic [31:0] core_address, core_wdata;
  logic bar_valid, bar_ready, system_valid, system_ready, datapath_valid, datapath_ready;
  logic [31:0] bar_rdata, system_rdata, datapath_rdata, retained_rdata;

  logic bar_read, bar_write, from_core, port_idle, flash_idle;
  logic [14:0] bar_offset;
  logic [31:0] bar_wdata;

  logic datapath_fault, datapath_idle, stalled, dma_fault, discard, doorbell_valid;
  logic [63:0] dma_fault_address;
  logic [15:0] mtu;
  logic [11:0] vlan_id;
  logic [9:0] doorbell_number;
  logic [3:0] datapath_events;
  logic [1:0] overrun;

  always_ff @(posedge clk) had_flr <= flr;

  assign resetting = life.resetting;
  assign idle = (asleep || (life.stopped && !life.on_trial)) && !resetting && !raise_all
      && !staged_program && datapath_idle && port_idle && flash_idle;

  uenic_lifecycle lifecycle (
      .reset_asked(reset_asked || (flr && !had_flr)),
      .address(core_address),
      .wdata(core_wdata),
      .*
  );

  uenic_core #(
      .MEMORY_BYTES(MEMORY_BYTES),
      .ROM_SIZE_BYTES(ROM_BYTES),
      .ROM_FILE(ROM_FILE)
  ) core (
      .rst(core_rst),
      .fault(core_fault),
      .write(core_write),
      .address(core_address),
      .wdata(core_wdata),
      .retained_address(bar_offset[12:2]),
      .*
  );

  uenic_system #(.CLOCK_PERIOD_PS(CLOCK_PERIOD_PS)) system (
      .valid(system_valid),
      .write(core_write),
      .address(core_address),
      .wdata(core_wdata),
      .ready(system_ready),
      .rdata(system_rdata),
      .fault(core_fault || datapath_fault),
      .stop(core_stop),
      .*
  );

  uenic_bar_port bar_port (
      .core_valid(bar_valid),
      .core_offset(core_address[14:0]),
      .core_ready(bar_ready),
      .read(bar_read),
      .write(bar_write),
      .offset(bar_offset),
      .wdata(bar_wdata),
      .rdata(bar_rdata),
      .idle(port_idle),
      .*
  );

  uenic_bar #(
      .MEMORY_BYTES(MEMORY_BYTES),
      .FLASH_BYTES(FLASH_BYTES),
      .SPI_HALF_PERIOD_CYCLES(SPI_HALF_PERIOD_CYCLES),
      .VECTORS(VECTORS),
      .BOARD_ID(BOARD_ID),
      .BUILD_HASH(BUILD_HASH)
  ) bar (
      .read(bar_read),
      .write(bar_write),
      .offset(bar_offset),
      .wdata(bar_wdata),
      .rdata(bar_rdata),
      .*
  );

  uenic_datapath #(
      .DATA_BITS(DATA_BITS),
      .VECTORS(VECTORS),
      .TX_BUFFER_BYTES(TX_BUFFER_BYTES),
      .RX_BUFFER_BYTES(RX_BUFFER_BYTES)
  ) datapath (
      .core_valid(datapath_valid),
      .core_address(core_address[10:2]),
      .core_ready(datapath_ready),
      .core_rdata(datapath_rdata),
      .fault(datapath_fault),
      .events(datapath_events),
      .accept_frames(life.ready),
      .idle(datapath_idle),
      .*
  );
endmodule

`default_nettype wire
