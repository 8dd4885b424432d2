// Holds each frame until all of it is there, then streams it out, sealed and padded, with no gaps.
//
// The core writes a head straight into the ring, and DMA fills in the payload behind it. Frames
// start on a beat. A position has two more bits than the ring needs, as a frame may be queued before
// there is room for its payload.

`default_nettype none

module uenic_tx_buffer #(
    parameter int DATA_BITS = 64,
    parameter int BUFFER_BYTES = 16384,
    localparam int AT_BITS = $clog2(BUFFER_BYTES) + 2
) (
    input wire clk,
    input wire clear,
    input wire mirror,

    // Only while `has_head_room`. DMA must not write two cycles later: see `pause_payload`.
    input  wire         head_valid,
    input  wire  [ 5:0] head_index,
    input  wire  [31:0] head_word,
    output logic        has_head_room,

    // Only while `has_head_room`, and `level` is under 16. The size is without trailer or padding.
    input  wire                queue,
    input  wire  [       13:0] queue_bytes,
    input  wire                queue_seal,
    input  wire                queue_loop_back,
    input  wire                queue_fenced,
    input  wire                queue_has_payload,
    output logic [AT_BITS-1:0] next_at,
    output logic [        4:0] level,
    output logic               is_running_dry,

    output logic [    AT_BITS-1:0] payload_limit,
    output logic                   pause_payload,
    input  wire  [DATA_BITS/8-1:0] payload_mask,
    input  wire  [    AT_BITS-3:0] payload_at,
    input  wire  [  DATA_BITS-1:0] payload_data,
    input  wire                    payload_done,
    input  wire                    frame_allowed,

    output logic                 out_valid,
    output logic                 out_first,
    output logic                 out_last,
    output logic [DATA_BITS-1:0] out_data,
    output logic [         13:0] out_bytes,
    // The frame is for the receive buffer.
    output logic                 out_is_local,
    output logic                 out_is_mirrored,
    input  wire                  out_ready,
    output logic                 busy
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int LANE_BITS = $clog2(BYTES);
  localparam int RING_BITS = AT_BITS - 2;
  localparam int HEAD_BYTES = 256;
  localparam int MIN_FRAME_BYTES = 60;
  // Two 4 KiB packets may be on their way, which hides the host's latency, and a third still fits.
  localparam int LOW_WATER_BYTES = 10240;

  typedef struct packed {
    logic [13:0] bytes;
    logic        seal;
    logic        loop_back;
    logic        is_fenced;
    logic        has_payload;
  } frame_t;

  typedef struct packed {
    logic        is_first;
    logic        is_last;
    logic        is_local;
    logic        is_mirrored;
    logic [13:0] bytes;
  } about_t;

  // Filling the ring.

  logic [AT_BITS-1:0] freed_at;
  logic [5:0] index;
  logic [31:0] word, head_lanes;
  logic [BYTES-1:0] head_mask;
  logic [RING_BITS-1:0] head_at;
  logic writes_head;

  wire [AT_BITS-1:0] used_bytes = next_at - freed_at;
  // A word lands two bytes early, for the padding, and the first word's padding nowhere.
  wire [BYTES-1:0] word_mask = BYTES'(index == 0 ? 4'b1100 : 4'b1111) << {index[LANE_BITS-3:0], 2'd0};

  assign payload_limit = freed_at + AT_BITS'(BUFFER_BYTES);

  always_ff @(posedge clk) begin
    {pause_payload, index, word} <= {head_valid, head_index, head_word};
    writes_head <= pause_payload;
    head_mask <= {word_mask[1:0], word_mask[BYTES-1:2]};
    head_lanes <= {word[23:16], word[31:24], word[7:0], word[15:8]};
    head_at <= next_at[RING_BITS-1:0] + RING_BITS'({index, 2'd0}) - RING_BITS'(2);

    if (queue) next_at <= (next_at + AT_BITS'(queue_bytes) + AT_BITS'(BYTES - 1)) & ~AT_BITS'(BYTES - 1);
    has_head_room <= used_bytes <= AT_BITS'(BUFFER_BYTES - HEAD_BYTES);
    is_running_dry <= used_bytes <= AT_BITS'(LOW_WATER_BYTES);
    if (clear) {pause_payload, next_at} <= '0;
  end

  // Reading it. A mirrored frame is read twice, and only the last pass frees it.

  frame_t frame;
  about_t about;
  logic has_frame, advance, is_loading, is_reading, seal, needs_copy;
  logic [4:0] payloads_loaded, fences_passed;
  logic [RING_BITS-LANE_BITS-1:0] read_row;
  logic [13:0] stored_bytes;
  logic [15:0] stored_left;
  logic [13-LANE_BITS:0] beats_left;

  wire [13:0] sealed_bytes = frame.bytes + (frame.seal ? 14'd4 : 14'd0);
  wire [13-LANE_BITS:0] last_beat = (14 - LANE_BITS)'((about.bytes - 14'd1) >> LANE_BITS);
  wire starts = !is_reading && !is_loading && has_frame
      && (!frame.has_payload || payloads_loaded != 0) && (!frame.is_fenced || fences_passed != 0);
  wire has_stored = !stored_left[15] && stored_left != 0;

  uenic_fifo #(.WIDTH($bits(frame_t))) frames (
      .clk, .clear, .push(queue),
      .in({queue_bytes, queue_seal, queue_loop_back, queue_fenced, queue_has_payload}),
      .valid(has_frame), .out(frame), .pop(starts), .level
  );

  always_ff @(posedge clk) begin
    payloads_loaded <= payloads_loaded + 5'(payload_done) - 5'(starts && frame.has_payload);
    fences_passed <= fences_passed + 5'(frame_allowed) - 5'(starts && frame.is_fenced);

    if (is_loading) begin
      {is_loading, is_reading, about.is_first} <= 3'b011;
      {read_row, stored_left} <= {freed_at[RING_BITS-1:LANE_BITS], 16'(stored_bytes)};
      beats_left <= last_beat;
      about.is_last <= last_beat == 0;
    end else if (!is_reading) begin
      is_loading <= starts;
      {stored_bytes, seal} <= {frame.bytes, frame.seal};
      about.bytes <= sealed_bytes < 14'(MIN_FRAME_BYTES) ? 14'(MIN_FRAME_BYTES) : sealed_bytes;
      {about.is_local, about.is_mirrored} <= {frame.loop_back, 1'b0};
      needs_copy <= mirror && !frame.loop_back;
    end else if (advance) begin
      read_row <= read_row + 1'b1;
      stored_left <= stored_left - 16'(BYTES);
      beats_left <= beats_left - 1'b1;
      {about.is_first, about.is_last} <= {1'b0, beats_left == 1};
      if (has_stored && !needs_copy) freed_at <= freed_at + AT_BITS'(BYTES);
      if (about.is_last) begin
        {is_reading, is_loading, needs_copy} <= {1'b0, needs_copy, 1'b0};
        {about.is_local, about.is_mirrored} <= 2'b11;
      end
    end
    if (clear) {payloads_loaded, fences_passed, is_loading, is_reading, freed_at} <= '0;
  end

  // Padding and sealing.

  logic [DATA_BITS-1:0] stored, padded, late_data, trailer_mask, trailer;
  logic [1:0] valid, seals;
  about_t [1:0] abouts;
  logic [1:0][15:0] distances;
  logic [BYTES-1:0] stored_lanes;
  about_t late;
  logic late_valid, late_seal;

  uenic_lane_buffer #(.LANES(BYTES), .POSITIONS(BUFFER_BYTES)) ring (
      .clk, .write_mask(writes_head ? head_mask : payload_mask),
      .write_at(writes_head ? head_at : payload_at),
      .write_data(writes_head ? {(BYTES / 4) {head_lanes}} : payload_data),
      .read(advance && is_reading), .read_at({read_row, LANE_BITS'(0)}),
      .read_data(stored)
  );

  always_ff @(posedge clk) begin
    if (advance) begin
      {valid, seals} <= {valid[0], is_reading, seals[0], seal};
      {abouts, distances} <= {abouts[0], about, distances[0], stored_left};
      if (stored_left[15:LANE_BITS] == 0) stored_lanes <= ~('1 << stored_left[LANE_BITS-1:0]);
      else stored_lanes <= {BYTES{!stored_left[15]}};
      for (int i = 0; i < BYTES; i++) padded[8*i+:8] <= stored_lanes[i] ? stored[8*i+:8] : '0;
    end
    if (clear) valid <= '0;
  end

  uenic_trailer #(.DATA_BITS(DATA_BITS), .TAG_BITS($bits(about_t) + 1)) trailers (
      .clk, .clear, .advance, .in_valid(valid[1]), .in_first(abouts[1].is_first), .in_data(padded),
      .in_distance(distances[1]), .in_tag({abouts[1], seals[1]}), .out_valid(late_valid),
      .out_data(late_data), .out_tag({late, late_seal}), .out_trailer_mask(trailer_mask),
      .out_trailer(trailer)
  );

  uenic_skid #(.WIDTH($bits(about_t) + DATA_BITS)) skid (
      .clk, .clear, .in_valid(late_valid),
      .in({late, late_data | (late_seal ? trailer & trailer_mask : '0)}), .advance, .out_valid,
      .out({out_first, out_last, out_is_local, out_is_mirrored, out_bytes, out_data}), .out_ready
  );

  assign busy = level != 0 || is_loading || is_reading || out_valid;
endmodule

`default_nettype wire
