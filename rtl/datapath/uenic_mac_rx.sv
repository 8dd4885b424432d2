// The stream from the MAC. It strips the VLAN tag, measures each frame and marks those to discard.
//
// Every beat in gives one beat out, so frames may come back to back. A last beat may come out empty.

`default_nettype none

module uenic_mac_rx #(
    parameter int DATA_BITS = 64
) (
    input wire        clk,
    input wire        rst,
    input wire [11:0] vlan_id,
    input wire [13:0] longest_bytes,

    input wire [  DATA_BITS-1:0] s_axis_rx_tdata,
    input wire [DATA_BITS/8-1:0] s_axis_rx_tkeep,
    input wire                   s_axis_rx_tlast,
    input wire                   s_axis_rx_tuser,
    input wire                   s_axis_rx_tvalid,

    output logic                 out_valid,
    output logic                 out_first,
    output logic                 out_last,
    output logic [DATA_BITS-1:0] out_data,
    // These two are for the last beat.
    output logic [         13:0] out_bytes,
    output logic                 out_is_bad
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int COUNT_BITS = $clog2(BYTES) + 1;
  localparam int TAG_OFFSET = 12;
  localparam int ETHERNET_BYTES = 14;

  typedef struct packed {
    logic                 is_first;
    logic                 is_second;
    logic                 is_last;
    logic                 is_damaged;
    logic [DATA_BITS-1:0] data;
  } beat_t;

  // `held` waits for `newest`, whose first word fills the hole that the tag leaves.
  beat_t newest, held;
  logic has_newest, has_held, expects_first, expects_second, strips, tag_is_ours;
  logic [COUNT_BITS-1:0] newest_bytes;
  // Without the tag. It is negative for the shortest runts, and stops at 16384.
  logic [15:0] bytes;
  logic [11:0] id;

  wire [31:0] tag = newest.data[8*(TAG_OFFSET%BYTES)+:32];
  wire [DATA_BITS-1:0] moved = {newest.data[31:0], held.data[DATA_BITS-1:32]};
  wire passes = has_held && (has_newest || held.is_last);
  wire unused_priority = ^tag[23:20];

  always_ff @(posedge clk) begin
    id <= vlan_id;
    has_newest <= s_axis_rx_tvalid;
    if (s_axis_rx_tvalid) begin
      newest <= {expects_first, expects_second, s_axis_rx_tlast, s_axis_rx_tuser, s_axis_rx_tdata};
      newest_bytes <= '0;
      for (int i = 0; i < BYTES; i++) if (s_axis_rx_tkeep[i]) newest_bytes <= COUNT_BITS'(i + 1);
      {expects_first, expects_second} <= {s_axis_rx_tlast, expects_first && !s_axis_rx_tlast};
    end

    has_held <= has_newest || (has_held && !passes);
    if (has_newest) begin
      held <= newest;
      if (newest.is_first) begin
        strips <= id != 0;
        bytes <= 16'(newest_bytes) - (id != 0 ? 16'd4 : 16'd0);
      end else if (!bytes[14]) begin
        bytes <= bytes + 16'(newest_bytes);
      end
      if (BYTES > TAG_OFFSET ? newest.is_first : newest.is_second) begin
        tag_is_ours <= tag[15:0] == 16'h0081 && {tag[19:16], tag[31:24]} == id;
      end
    end

    out_valid <= passes;
    if (passes) begin
      {out_first, out_last, out_bytes} <= {held.is_first, held.is_last, bytes[13:0]};
      out_is_bad <= held.is_damaged || (strips && !tag_is_ours)
          || bytes < 16'(ETHERNET_BYTES) || bytes > 16'(longest_bytes);
      for (int i = 0; i < BYTES; i += 4) begin
        if (!strips || (held.is_first && i < TAG_OFFSET) || (held.is_second && BYTES + i < TAG_OFFSET)) begin
          out_data[8*i+:32] <= held.data[8*i+:32];
        end else begin
          out_data[8*i+:32] <= moved[8*i+:32];
        end
      end
    end
    if (rst) {has_newest, has_held, out_valid, expects_first, expects_second} <= 5'b00010;
  end
endmodule

`default_nettype wire
