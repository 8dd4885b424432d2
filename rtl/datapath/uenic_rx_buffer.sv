// The ring of received frames, and the core's view of the oldest.
//
// The heads of the next eight frames are copied out ahead of time, so that the core reads them in one
// cycle and never competes with DMA.

`default_nettype none

module uenic_rx_buffer #(
    parameter int DATA_BITS = 64,
    parameter int BUFFER_BYTES = 32768,
    localparam int RING_BITS = $clog2(BUFFER_BYTES),
    localparam int ROW_BITS = RING_BITS - $clog2(DATA_BITS / 8)
) (
    input wire clk,
    input wire clear,

    input wire                 write,
    input wire [ ROW_BITS-1:0] write_row,
    input wire [DATA_BITS-1:0] write_data,

    input  wire         stored_valid,
    input  wire  [13:0] stored_bytes,
    input  wire  [ 1:0] stored_sealed,
    input  wire         stored_is_mirrored,
    output logic        stored_taken,

    output logic               frame_valid,
    output logic [       13:0] frame_bytes,
    output logic [        1:0] frame_sealed,
    output logic               frame_is_mirrored,
    output logic [RING_BITS:0] frame_at,
    output logic [RING_BITS:0] next_frame_at,
    input  wire                frame_released,

    // The word follows in the next cycle.
    input  wire         head_read,
    input  wire  [ 5:0] head_index,
    output logic [31:0] head_word,

    // The lanes follow three cycles later.
    input  wire  [RING_BITS-1:0] read_at,
    output logic                 read_is_busy,
    output logic [DATA_BITS-1:0] read_data
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int LANE_BITS = $clog2(BYTES);
  localparam int WORDS = DATA_BITS / 32;
  localparam int HEAD_ROW_BITS = 8 - LANE_BITS;
  localparam int READ_CYCLES = 3;

  typedef logic [RING_BITS:0] at_t;

  logic [RING_BITS-1:0] ring_at, copy_at;
  logic [DATA_BITS-1:0] lanes;

  uenic_lane_buffer #(.LANES(BYTES), .POSITIONS(BUFFER_BYTES)) ring (
      .clk, .write_mask({BYTES{write}}), .write_at({write_row, LANE_BITS'(0)}), .write_data,
      .read(1'b1), .read_at(ring_at), .read_data(lanes)
  );

  always_ff @(posedge clk) begin
    ring_at <= read_is_busy ? copy_at : read_at;
    read_data <= lanes;
  end

  // Copying heads. The table's output is registered first, as it comes from block RAM.

  at_t copied_at;
  logic is_copying, is_starting;
  logic [13:0] bytes;
  logic [HEAD_ROW_BITS-1:0] rows_left, head_row;
  logic [READ_CYCLES-1:0] copies;
  logic [2:0] filling_slot, oldest_slot;
  logic [3:0] level;

  wire [8:0] last_head_byte = 9'(bytes[7:0]) + 1'b1;
  wire unused_lane = ^last_head_byte[LANE_BITS-1:0];

  assign stored_taken = copies == 3'b100;

  always_ff @(posedge clk) begin
    bytes <= stored_bytes;
    is_starting <= stored_valid && !is_copying && !is_starting && level < 8;
    copies <= {copies[READ_CYCLES-2:0], read_is_busy};
    if (is_starting) begin
      {is_copying, read_is_busy} <= 2'b11;
      copy_at <= copied_at[RING_BITS-1:0] - RING_BITS'(2);
      copied_at <= (copied_at + at_t'(bytes) + at_t'(BYTES - 1)) & ~at_t'(BYTES - 1);
      rows_left <= bytes[13:8] != 0 || last_head_byte[8] ? '1 : last_head_byte[7:LANE_BITS];
      head_row <= '0;
    end
    if (read_is_busy) begin
      copy_at <= copy_at + RING_BITS'(BYTES);
      rows_left <= rows_left - 1'b1;
      read_is_busy <= rows_left != 0;
    end
    if (copies[READ_CYCLES-1]) head_row <= head_row + 1'b1;
    if (stored_taken) {is_copying, filling_slot} <= {1'b0, filling_slot + 1'b1};
    if (frame_released) {frame_at, oldest_slot} <= {next_frame_at, oldest_slot + 1'b1};
    if (clear) begin
      {is_starting, is_copying, read_is_busy, copies} <= '0;
      {copied_at, frame_at, filling_slot, oldest_slot} <= '0;
    end
  end

  uenic_fifo #(.WIDTH(17 + $bits(at_t)), .DEPTH(8)) frames (
      .clk, .clear, .push(stored_taken), .in({bytes, stored_sealed, stored_is_mirrored, copied_at}),
      .valid(frame_valid), .out({frame_bytes, frame_sealed, frame_is_mirrored, next_frame_at}),
      .pop(frame_released), .level
  );

  logic [WORDS-1:0][31:0] words;
  logic [LANE_BITS-3:0] word_index;

  uenic_lane_buffer #(.LANES(WORDS), .LANE_BITS(32), .POSITIONS(512)) heads (
      .clk, .write_mask({WORDS{copies[READ_CYCLES-1]}}),
      .write_at({filling_slot, head_row, (LANE_BITS - 2)'(0)}),
      .write_data({read_data[DATA_BITS-17:0], head_row == 0 ? 16'd0 : read_data[DATA_BITS-1-:16]}),
      .read(head_read), .read_at({oldest_slot, head_index} & ~9'(WORDS - 1)), .read_data(words)
  );

  always_ff @(posedge clk) word_index <= head_index[LANE_BITS-3:0];

  assign head_word = {<<8{words[word_index]}};
endmodule

`default_nettype wire
