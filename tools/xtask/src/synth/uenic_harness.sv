// Fits the card's ports to a few pins, for `cargo xtask synth`.
//
// One shift register drives the inputs, and the outputs are folded into another. So no logic can be
// optimised away, and every path to or from a port is timed from a register to a register.

`default_nettype none

module uenic_harness #(
    parameter ROM_FILE = ""
) (
    input  wire  clk,
    input  wire  serial_in,
    output logic serial_out
);
  logic rst, flr, resetting, bus_master, link_up, spi_cs_n, spi_sck, spi_mosi, spi_miso;
  logic [31:0] link_mbps;

  logic [14:0] s_axil_awaddr, s_axil_araddr;
  logic [31:0] s_axil_wdata, s_axil_rdata;
  logic [3:0] s_axil_wstrb;
  logic [1:0] s_axil_bresp, s_axil_rresp;
  logic s_axil_awvalid, s_axil_wvalid, s_axil_bvalid, s_axil_arvalid, s_axil_rvalid;
  logic s_axil_awready, s_axil_wready, s_axil_bready, s_axil_arready, s_axil_rready;

  logic [63:0] m_axi_awaddr, m_axi_araddr, m_axi_wdata, m_axi_rdata;
  logic [7:0] m_axi_awlen, m_axi_arlen, m_axi_wstrb;
  logic [1:0] m_axi_bresp, m_axi_rresp;
  logic m_axi_awvalid, m_axi_wvalid, m_axi_bvalid, m_axi_arvalid, m_axi_rvalid, m_axi_wlast;
  logic m_axi_awready, m_axi_wready, m_axi_bready, m_axi_arready, m_axi_rready, m_axi_rlast;

  logic [63:0] m_axis_tx_tdata, s_axis_rx_tdata;
  logic [7:0] m_axis_tx_tkeep, s_axis_rx_tkeep, msix_vector;
  logic m_axis_tx_tlast, m_axis_tx_tuser, m_axis_tx_tvalid, m_axis_tx_tready;
  logic s_axis_rx_tlast, s_axis_rx_tuser, s_axis_rx_tvalid, msix_valid, msix_ready;

  `define INPUTS { \
      rst, flr, bus_master, link_up, link_mbps, spi_miso, msix_ready, \
      s_axil_awaddr, s_axil_awvalid, s_axil_wdata, s_axil_wstrb, s_axil_wvalid, s_axil_bready, \
      s_axil_araddr, s_axil_arvalid, s_axil_rready, \
      m_axi_awready, m_axi_wready, m_axi_bresp, m_axi_bvalid, m_axi_arready, \
      m_axi_rdata, m_axi_rresp, m_axi_rlast, m_axi_rvalid, m_axis_tx_tready, \
      s_axis_rx_tdata, s_axis_rx_tkeep, s_axis_rx_tlast, s_axis_rx_tuser, s_axis_rx_tvalid}
  `define OUTPUTS { \
      resetting, spi_cs_n, spi_sck, spi_mosi, msix_vector, msix_valid, \
      s_axil_awready, s_axil_wready, s_axil_bresp, s_axil_bvalid, \
      s_axil_arready, s_axil_rdata, s_axil_rresp, s_axil_rvalid, \
      m_axi_awaddr, m_axi_awlen, m_axi_awvalid, m_axi_wdata, m_axi_wstrb, m_axi_wlast, \
      m_axi_wvalid, m_axi_bready, m_axi_araddr, m_axi_arlen, m_axi_arvalid, m_axi_rready, \
      m_axis_tx_tdata, m_axis_tx_tkeep, m_axis_tx_tlast, m_axis_tx_tuser, m_axis_tx_tvalid}

  logic [$bits(`INPUTS)-1:0] inputs;
  logic [$bits(`OUTPUTS)-1:0] outputs;

  assign `INPUTS = inputs;
  assign serial_out = outputs[$high(outputs)];

  // Each input also takes in its own value. Otherwise the card's input registers would be the same
  // as the next ones here, and be merged with them.
  always_ff @(posedge clk) begin
    inputs <= inputs ^ {inputs[$high(inputs)-1:0], serial_in};
    outputs <= (outputs << 1) ^ `OUTPUTS;
  end

  // The ports left open are constants, but for `idle`, which only a simulator uses.
  /* verilator lint_off PINCONNECTEMPTY */
  uenic_card #(.MEMORY_BYTES(256 << 10), .ROM_BYTES(64 << 10), .ROM_FILE(ROM_FILE)) card (
      .m_axi_awid(), .m_axi_awsize(), .m_axi_awburst(), .m_axi_awcache(), .m_axi_awprot(),
      .m_axi_arid(), .m_axi_arsize(), .m_axi_arburst(), .m_axi_arcache(), .m_axi_arprot(),
      .m_axi_bid('0), .m_axi_rid('0), .idle(), .skip_ns('0), .*
  );
  /* verilator lint_on PINCONNECTEMPTY */
endmodule

`default_nettype wire
