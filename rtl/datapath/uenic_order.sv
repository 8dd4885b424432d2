// The unfinished commands of one kind, each marked with how many fences were queued before it.
//
// No fence passes an earlier command, so the marks stay within a queue's length of `fences_passed`,
// and they can wrap however far this kind runs ahead of the others.

`default_nettype none

module uenic_order (
    input wire clk,
    input wire clear,

    input wire       queued,
    input wire       finished,
    input wire [4:0] fences_queued,
    input wire [4:0] fences_passed,

    // The oldest fence must wait for one of these commands.
    output logic       holds_fence,
    // At most 16.
    output logic [4:0] unfinished
);
  logic [4:0] marks[16];
  logic [3:0] newest, oldest;

  assign holds_fence = unfinished != 0 && marks[oldest] == fences_passed;

  always_ff @(posedge clk) begin
    if (queued) marks[newest] <= fences_queued;
    if (queued) newest <= newest + 1'b1;
    if (finished) oldest <= oldest + 1'b1;
    if (queued != finished) unfinished <= unfinished + {{4{finished}}, 1'b1};
    if (clear) {newest, oldest, unfinished} <= '0;
  end
endmodule

`default_nettype wire
