// Merges the host's AXI4-Lite accesses and the core's into one port on the BAR.
//
// Every access takes the same three cycles, and nothing behind the port can stall it. The host goes
// first, so it waits for one access of the core's at most.

`default_nettype none

module uenic_bar_port (
    input wire clk,
    input wire rst,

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

    // The core may be reset in mid-access, and then drops `core_valid`.
    input  wire         core_valid,
    input  wire         core_write,
    input  wire  [14:0] core_offset,
    input  wire  [31:0] core_wdata,
    output logic        core_ready,

    output logic        read,
    output logic        write,
    output logic        from_core,
    output logic [14:0] offset,
    output logic [31:0] wdata,
    // On the cycle after `read`.
    input  wire  [31:0] rdata,

    output logic idle
);
  logic is_accessing, is_answering, was_read;

  assign s_axil_bresp = '0;
  assign s_axil_rresp = '0;
  assign s_axil_wready = s_axil_awready;
  assign core_ready = is_answering && from_core;
  assign idle = !is_accessing && !is_answering;

  always_ff @(posedge clk) begin
    {read, write, is_accessing, s_axil_awready, s_axil_arready} <= '0;
    is_answering <= is_accessing;
    was_read <= s_axil_arready;
    if (s_axil_bready) s_axil_bvalid <= 1'b0;
    if (s_axil_rready) s_axil_rvalid <= 1'b0;

    // Only aligned whole words do anything.
    if (idle)
      if (s_axil_awvalid && s_axil_wvalid && !s_axil_bvalid) begin
        {is_accessing, from_core, s_axil_awready} <= 3'b101;
        write  <= s_axil_wstrb == '1 && s_axil_awaddr[1:0] == 0;
        offset <= s_axil_awaddr;
        wdata  <= s_axil_wdata;
      end else if (s_axil_arvalid && !s_axil_rvalid) begin
        {is_accessing, from_core, s_axil_arready} <= 3'b101;
        read   <= 1'b1;
        offset <= s_axil_araddr;
      end else if (core_valid) begin
        {is_accessing, from_core} <= 2'b11;
        read   <= !core_write;
        write  <= core_write;
        offset <= core_offset;
        wdata  <= core_wdata;
      end

    if (is_answering && !from_core)
      if (was_read) begin
        s_axil_rvalid <= 1'b1;
        s_axil_rdata  <= offset[1:0] == 0 ? rdata : '0;
      end else s_axil_bvalid <= 1'b1;

    if (rst) begin
      {read, write, is_accessing, is_answering} <= '0;
      {s_axil_awready, s_axil_arready, s_axil_bvalid, s_axil_rvalid} <= '0;
    end
  end
endmodule

`default_nettype wire
