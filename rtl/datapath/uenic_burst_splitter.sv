// Cuts a transfer into AXI bursts that have at most 256 beats and cross no 4 KiB boundary.

`default_nettype none

module uenic_burst_splitter #(
    parameter int DATA_BITS = 64,
    parameter int AT_BITS = 14
) (
    input wire clk,
    input wire clear,

    // Only while `valid` is low. `start_at` is the first byte's position in a buffer.
    input wire               start,
    input wire [       63:0] start_address,
    input wire [       13:0] start_bytes,
    input wire [AT_BITS-1:0] start_at,

    output logic                           valid,
    // Of the burst's first byte.
    output logic [                   63:0] address,
    // As AxLEN.
    output logic [                    7:0] last_beat,
    output logic [$clog2(DATA_BITS/8)-1:0] last_lane,
    // The position that belongs to lane 0 of the first beat.
    output logic [            AT_BITS-1:0] at,
    output logic                           is_final,
    input  wire                            taken
);
  localparam int LANE_BITS = $clog2(DATA_BITS / 8);
  // Each burst stays inside an aligned window of this size.
  localparam int WINDOW_BITS = LANE_BITS + 8 < 12 ? LANE_BITS + 8 : 12;

  // Both count from the start of the current window.
  logic [14:0] final_byte;
  logic [AT_BITS-1:0] window_at;

  wire [WINDOW_BITS-1:0] last_byte = is_final ? final_byte[WINDOW_BITS-1:0] : '1;
  wire [WINDOW_BITS-LANE_BITS-1:0] first_row = address[WINDOW_BITS-1:LANE_BITS];

  assign is_final = final_byte[14:WINDOW_BITS] == 0;
  assign last_beat = 8'(last_byte[WINDOW_BITS-1:LANE_BITS]) - 8'(first_row);
  assign last_lane = last_byte[LANE_BITS-1:0];
  assign at = window_at + (AT_BITS'(first_row) << LANE_BITS);

  always_ff @(posedge clk) begin
    if (start) begin
      address <= start_address;
      final_byte <= 15'(start_address[WINDOW_BITS-1:0]) + 15'(start_bytes) - 1'b1;
      window_at <= start_at - AT_BITS'(start_address[WINDOW_BITS-1:0]);
    end else if (taken) begin
      address <= {address[63:WINDOW_BITS] + 1'b1, WINDOW_BITS'(0)};
      final_byte <= final_byte - 15'(2 ** WINDOW_BITS);
      window_at <= window_at + AT_BITS'(2 ** WINDOW_BITS);
    end
    valid <= !clear && (start || (valid && !(taken && is_final)));
  end
endmodule

`default_nettype wire
