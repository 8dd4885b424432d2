// Eight slots of 1 KiB for fetched bytes, and the core's view of the oldest.
//
// A slot holds the host's aligned words, so a fetch starts up to three bytes into it: its skew.

`default_nettype none

module uenic_fetch_buffer #(
    parameter int DATA_BITS = 64
) (
    input wire clk,
    input wire clear,

    input  wire        queued,
    input  wire  [1:0] queued_skew,
    input  wire        done,
    input  wire        taken,
    output logic       is_full,
    output logic       has_fetched,

    // As for a `uenic_lane_buffer`. A word is written if any of its bytes is.
    input wire [DATA_BITS/8-1:0] write_mask,
    input wire [           10:0] write_word_at,
    input wire [  DATA_BITS-1:0] write_data,

    // The word follows in the next cycle.
    input  wire         read,
    input  wire  [ 7:0] read_index,
    output logic [31:0] read_word
);
  localparam int WORDS = DATA_BITS / 32;
  localparam int INDEX_BITS = $clog2(WORDS);

  logic [3:0] queued_count, done_count, taken_count;
  logic [WORDS-1:0] word_mask;
  logic [WORDS-1:0][31:0] words;
  logic [INDEX_BITS-1:0] word_index;
  logic [1:0] skews[8];
  logic [1:0] skew;

  assign is_full = queued_count == (taken_count ^ 4'd8);
  assign has_fetched = done_count != taken_count;
  assign read_word = 32'({words[INDEX_BITS'(word_index+1'b1)], words[word_index]} >> {skew, 3'd0});

  for (genvar i = 0; i < WORDS; i++) begin : g_mask
    assign word_mask[i] = |write_mask[4*i+:4];
  end

  uenic_lane_buffer #(.LANES(WORDS), .LANE_BITS(32), .POSITIONS(2048)) slots (
      .clk, .write_mask(word_mask), .write_at(write_word_at), .write_data,
      .read, .read_at({taken_count[2:0], read_index}), .read_data(words)
  );

  // A fetch shows one cycle late, when its last beat is in the memory.
  logic was_done;

  always_ff @(posedge clk) begin
    word_index <= read_index[INDEX_BITS-1:0];
    skew <= skews[taken_count[2:0]];
    if (queued) skews[queued_count[2:0]] <= queued_skew;
    was_done <= done;
    if (queued) queued_count <= queued_count + 1'b1;
    if (was_done) done_count <= done_count + 1'b1;
    if (taken) taken_count <= taken_count + 1'b1;
    if (clear) {was_done, queued_count, done_count, taken_count} <= '0;
  end
endmodule

`default_nettype wire
