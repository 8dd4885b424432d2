// The receive side: frames from the wire and from our own transmit side are checked and stored.

`default_nettype none

module uenic_receiver #(
    parameter int DATA_BITS = 64,
    parameter int BUFFER_BYTES = 32768,
    localparam int RING_BITS = $clog2(BUFFER_BYTES)
) (
    input wire        clk,
    input wire        rst,
    input wire        clear,
    input wire        accept_frames,
    input wire [11:0] vlan_id,
    input wire [13:0] longest_bytes,

    input wire [  DATA_BITS-1:0] s_axis_rx_tdata,
    input wire [DATA_BITS/8-1:0] s_axis_rx_tkeep,
    input wire                   s_axis_rx_tlast,
    input wire                   s_axis_rx_tuser,
    input wire                   s_axis_rx_tvalid,

    input  wire                  own_valid,
    input  wire                  own_first,
    input  wire                  own_last,
    input  wire  [DATA_BITS-1:0] own_data,
    input  wire  [         13:0] own_bytes,
    input  wire                  own_is_mirrored,
    output logic                 own_ready,

    // These are as in `uenic_rx_buffer`.
    output logic                 frame_valid,
    output logic [         13:0] frame_bytes,
    output logic [          1:0] frame_sealed,
    output logic                 frame_is_mirrored,
    output logic [  RING_BITS:0] frame_at,
    output logic [  RING_BITS:0] next_frame_at,
    input  wire                  frame_released,
    input  wire                  head_read,
    input  wire  [          5:0] head_index,
    output logic [         31:0] head_word,
    input  wire  [  RING_BITS:0] read_at,
    output logic                 read_is_busy,
    output logic [DATA_BITS-1:0] read_data,
    input  wire  [  RING_BITS:0] freed_at,

    output logic [1:0] overrun,
    output logic       discard,
    output logic       busy
);
  localparam int LANE_BITS = $clog2(DATA_BITS / 8);

  logic [DATA_BITS-1:0] mac_data, wire_data;
  logic [13:0] mac_bytes, wire_bytes;
  logic mac_valid, mac_first, mac_last, mac_is_bad;
  logic wire_valid, wire_first, wire_last, wire_is_bad;
  logic [1:0] wire_sealed, checked_sealed, local_sealed, stored_sealed;

  uenic_mac_rx #(.DATA_BITS(DATA_BITS)) mac (
      .out_valid(mac_valid), .out_first(mac_first), .out_last(mac_last), .out_data(mac_data),
      .out_bytes(mac_bytes), .out_is_bad(mac_is_bad), .*
  );

  uenic_seal_checker #(.DATA_BITS(DATA_BITS)) wire_checker (
      .clk, .clear, .advance(1'b1), .in_valid(mac_valid), .in_first(mac_first), .in_last(mac_last),
      .in_data(mac_data), .in_bytes(mac_bytes), .in_tag(mac_is_bad), .out_valid(wire_valid),
      .out_first(wire_first), .out_last(wire_last), .out_data(wire_data), .out_bytes(wire_bytes),
      .out_tag(wire_is_bad), .out_sealed(wire_sealed)
  );

  logic [DATA_BITS-1:0] checked_data, local_data;
  logic [13:0] checked_bytes, local_bytes;
  logic checked_valid, unused_first, checked_last, checked_is_mirrored;
  logic local_valid, local_last, local_is_mirrored, local_ready;

  uenic_seal_checker #(.DATA_BITS(DATA_BITS)) own_checker (
      .clk, .clear, .advance(own_ready), .in_valid(own_valid), .in_first(own_first),
      .in_last(own_last), .in_data(own_data), .in_bytes(own_bytes), .in_tag(own_is_mirrored),
      .out_valid(checked_valid), .out_first(unused_first), .out_last(checked_last),
      .out_data(checked_data), .out_bytes(checked_bytes), .out_tag(checked_is_mirrored),
      .out_sealed(checked_sealed)
  );

  uenic_skid #(.WIDTH(DATA_BITS + 18)) skid (
      .clk, .clear, .in_valid(checked_valid), .advance(own_ready),
      .in({checked_last, checked_is_mirrored, checked_sealed, checked_bytes, checked_data}),
      .out_valid(local_valid), .out_ready(local_ready),
      .out({local_last, local_is_mirrored, local_sealed, local_bytes, local_data})
  );

  logic [RING_BITS-LANE_BITS-1:0] write_row;
  logic [DATA_BITS-1:0] write_data;
  logic [13:0] stored_bytes;
  logic write, stored_valid, stored_is_mirrored, stored_taken;

  wire unused_position_bits = ^{read_at[RING_BITS], freed_at[LANE_BITS-1:0]};

  uenic_rx_store #(.DATA_BITS(DATA_BITS), .BUFFER_BYTES(BUFFER_BYTES)) store (
      .freed_row(freed_at[RING_BITS:LANE_BITS]), .frame_valid(stored_valid),
      .frame_bytes(stored_bytes), .frame_sealed(stored_sealed),
      .frame_is_mirrored(stored_is_mirrored), .frame_taken(stored_taken), .*
  );

  uenic_rx_buffer #(.DATA_BITS(DATA_BITS), .BUFFER_BYTES(BUFFER_BYTES)) buffer (
      .read_at(read_at[RING_BITS-1:0]), .*
  );

  assign busy = s_axis_rx_tvalid || local_valid || read_is_busy;
endmodule

`default_nettype wire
