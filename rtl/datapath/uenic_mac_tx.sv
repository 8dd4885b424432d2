// The stream to the MAC. It adds the VLAN tag.
//
// While `cut` is high, frames are dropped, and one that has begun is ended early with `tuser`. So
// neither a reset nor a dead link ever waits for the MAC.

`default_nettype none

module uenic_mac_tx #(
    parameter int DATA_BITS = 64
) (
    input wire        clk,
    input wire        rst,
    input wire        cut,
    input wire [11:0] vlan_id,

    // Frames of at least 16 bytes, with no gaps.
    input  wire                            in_valid,
    input  wire                            in_first,
    input  wire                            in_last,
    input  wire  [          DATA_BITS-1:0] in_data,
    // The frame's size, modulo a beat.
    input  wire  [$clog2(DATA_BITS/8)-1:0] in_odd_bytes,
    output logic                           in_ready,

    output logic [  DATA_BITS-1:0] m_axis_tx_tdata,
    output logic [DATA_BITS/8-1:0] m_axis_tx_tkeep,
    output logic                   m_axis_tx_tlast,
    output logic                   m_axis_tx_tuser,
    output logic                   m_axis_tx_tvalid,
    input  wire                    m_axis_tx_tready
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int TAG_OFFSET = 12;

  // More of a frame is due. Or it is not, but the frame has yet to be ended.
  logic is_open, must_end;
  logic is_second, was_tagged, has_rest;
  logic [11:0] id;
  // What the tag pushed out of the last beat.
  logic [31:0] rest;
  logic [3:0] rest_keep;
  logic [DATA_BITS-1:0] tagged_data;

  wire is_free = !m_axis_tx_tvalid || m_axis_tx_tready;
  wire ends_early = must_end || (is_open && cut);
  wire sends = in_valid && is_free && !has_rest && !must_end && !cut && (in_first || is_open);
  wire is_tagged = in_first ? id != 0 : was_tagged;
  wire [BYTES-1:0] keep = in_last && in_odd_bytes != 0 ? ~('1 << in_odd_bytes) : '1;
  wire spills = is_tagged && in_last && keep[BYTES-4];
  wire [31:0] tag = {id[7:0], 4'd0, id[11:8], 16'h0081};
  wire [DATA_BITS-1:0] moved = {in_data[DATA_BITS-33:0], rest};

  assign in_ready = cut || (is_free && !has_rest && !must_end);

  for (genvar i = 0; i < BYTES; i += 4) begin : g_word
    wire is_before = (in_first && i < TAG_OFFSET) || (is_second && BYTES + i < TAG_OFFSET);
    wire is_tag = (in_first && i == TAG_OFFSET) || (is_second && BYTES + i == TAG_OFFSET);
    assign tagged_data[8*i+:32] = is_before ? in_data[8*i+:32] : is_tag ? tag : moved[8*i+:32];
  end

  always_ff @(posedge clk) begin
    if (!is_open && !sends) id <= vlan_id;
    if (sends && in_last) id <= vlan_id;
    if (sends) begin
      {is_open, is_second, was_tagged} <= {!in_last, in_first && !in_last, is_tagged};
      {rest, rest_keep} <= {in_data[DATA_BITS-1-:32], keep[BYTES-1-:4]};
    end
    if (cut) {is_open, is_second} <= '0;
    must_end <= ends_early && !is_free;

    if (is_free) begin
      m_axis_tx_tvalid <= sends || has_rest || ends_early;
      m_axis_tx_tlast <= (in_last && !spills) || has_rest || ends_early;
      m_axis_tx_tuser <= ends_early;
      m_axis_tx_tdata <= is_tagged ? tagged_data : in_data;
      m_axis_tx_tkeep <= is_tagged ? {keep[BYTES-5:0], 4'hF} : keep;
      if (has_rest) {m_axis_tx_tdata[31:0], m_axis_tx_tkeep} <= {rest, BYTES'(rest_keep)};
      has_rest <= sends && spills;
    end
    if (rst) {m_axis_tx_tvalid, is_open, is_second, must_end, has_rest} <= '0;
  end
endmodule

`default_nettype wire
