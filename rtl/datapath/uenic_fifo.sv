// A queue whose oldest entry waits in a register. An entry shows two cycles after its push.

`default_nettype none

module uenic_fifo #(
    parameter int WIDTH = 8,
    parameter int DEPTH = 16
) (
    input wire clk,
    input wire clear,

    // Never while `level` is DEPTH.
    input wire             push,
    input wire [WIDTH-1:0] in,

    output logic             valid,
    output logic [WIDTH-1:0] out,
    input  wire              pop,

    output logic [$clog2(DEPTH):0] level
);
  localparam int BITS = $clog2(DEPTH);

  if (DEPTH < 4 || DEPTH != 2 ** BITS) begin : g_check_depth
    $error("DEPTH must be a power of two, and at least 4");
  end

  (* no_rw_check *) logic [WIDTH-1:0] entries[DEPTH];
  // One entry is in `out` long before the queue fills, so equal indices always mean empty.
  logic [BITS-1:0] write_index, read_index;

  wire loads = write_index != read_index && (!valid || pop);

  always_ff @(posedge clk) begin
    if (push) entries[write_index] <= in;
    if (loads) out <= entries[read_index];

    if (push) write_index <= write_index + 1'b1;
    if (loads) read_index <= read_index + 1'b1;
    if (push != pop) level <= level + {{BITS{pop}}, 1'b1};
    valid <= loads || (valid && !pop);
    if (clear) {write_index, read_index, level, valid} <= '0;
  end
endmodule

`default_nettype wire
