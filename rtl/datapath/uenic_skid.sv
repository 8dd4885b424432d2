// Ends a pipeline. `advance` comes from a register, so it can enable every stage.

`default_nettype none

module uenic_skid #(
    parameter int WIDTH = 8
) (
    input wire clk,
    input wire clear,

    input  wire              in_valid,
    input  wire  [WIDTH-1:0] in,
    output logic             advance,

    output logic             out_valid,
    output logic [WIDTH-1:0] out,
    input  wire              out_ready
);
  logic [WIDTH-1:0] spare;

  wire is_free = !out_valid || out_ready;

  always_ff @(posedge clk) begin
    if (advance) spare <= in;
    if (is_free) begin
      out <= advance ? in : spare;
      out_valid <= in_valid || !advance;
    end
    advance <= is_free || (advance && !in_valid);
    if (clear) {out_valid, advance} <= 2'b01;
  end
endmodule

`default_nettype wire
