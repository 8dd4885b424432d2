// Block RAM with two ports, of which one can write. Each reading comes on the next cycle.

`default_nettype none

module uenic_memory #(
    parameter int BYTES = 4096,
    // Its first contents, for `$readmemh`: a 32-bit word to a line.
    parameter FILE = ""
) (
    input wire clk,

    input  wire  [$clog2(BYTES)-1:2] a_address,
    input  wire  [              3:0] a_write,
    input  wire  [             31:0] a_wdata,
    output logic [             31:0] a_rdata,

    input  wire  [$clog2(BYTES)-1:2] b_address,
    output logic [             31:0] b_rdata
);
  // Nothing depends on what a word reads as while it is being written.
  (* no_rw_check *) logic [31:0] words[BYTES/4];

  if (FILE != "") begin : g_contents
    initial $readmemh(FILE, words);
  end

  always_ff @(posedge clk) begin
    for (int lane = 0; lane < 4; lane++)
      if (a_write[lane]) words[a_address][8*lane+:8] <= a_wdata[8*lane+:8];
    a_rdata <= words[a_address];
    b_rdata <= words[b_address];
  end
endmodule

`default_nettype wire
