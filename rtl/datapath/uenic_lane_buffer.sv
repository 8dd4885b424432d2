// A ring that is read and written a whole beat at a time, from any position.
//
// Each lane is a memory with its own row address. Position `p` always travels in lane `p % LANES`,
// and an access at `at` covers the LANES positions from there. A write can be read two cycles later.

`default_nettype none

module uenic_lane_buffer #(
    parameter int LANES = 8,
    parameter int LANE_BITS = 8,
    parameter int POSITIONS = 16384
) (
    input wire clk,

    input wire [            LANES-1:0] write_mask,
    input wire [$clog2(POSITIONS)-1:0] write_at,
    input wire [  LANES*LANE_BITS-1:0] write_data,

    // The data follows in the next cycle, and stays until the next read.
    input  wire                          read,
    input  wire  [$clog2(POSITIONS)-1:0] read_at,
    output logic [  LANES*LANE_BITS-1:0] read_data
);
  localparam int AT_BITS = $clog2(POSITIONS);
  localparam int INDEX_BITS = $clog2(LANES);
  localparam int ROW_BITS = AT_BITS - INDEX_BITS;

  if (LANES < 2 || LANES != 2 ** INDEX_BITS || POSITIONS != 2 ** AT_BITS) begin : g_check_sizes
    $error("LANES and POSITIONS must be powers of two");
  end

  function automatic logic [ROW_BITS-1:0] row_of(logic [AT_BITS-1:0] at, int lane);
    return lane < int'(at[INDEX_BITS-1:0]) ? at[INDEX_BITS+:ROW_BITS] + 1'b1 : at[INDEX_BITS+:ROW_BITS];
  endfunction

  logic [LANES-1:0] mask;
  logic [LANES*LANE_BITS-1:0] data;
  logic [AT_BITS-1:0] at;

  always_ff @(posedge clk) {mask, data, at} <= {write_mask, write_data, write_at};

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    (* no_rw_check *) logic [LANE_BITS-1:0] rows[2**ROW_BITS];

    always_ff @(posedge clk) begin
      if (mask[lane]) rows[row_of(at, lane)] <= data[lane*LANE_BITS+:LANE_BITS];
      if (read) read_data[lane*LANE_BITS+:LANE_BITS] <= rows[row_of(read_at, lane)];
    end
  end
endmodule

`default_nettype wire
