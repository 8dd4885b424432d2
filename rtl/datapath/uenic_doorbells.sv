// A pending bit for each of 1024 doorbells. They are shown in the order they rang, so none starves.

`default_nettype none

module uenic_doorbells (
    input wire clk,
    input wire rst,
    // The bits are swept one in a cycle. Rings are dropped until `is_clean`.
    input wire clear,

    input wire       ring,
    input wire [9:0] ring_number,

    output logic       pending,
    output logic [9:0] number,
    // Only while `pending` and `may_take`: the bits have one port, and a ring cannot wait for it.
    input  wire        take,
    output logic       may_take,

    output logic is_clean,
    output logic is_sweeping
);
  (* no_rw_check *) logic is_pending[1024];

  // An access reads its bit in one cycle, and writes it in the next.
  logic rang, writes, sets, was_pending, follows_own_write, last_set, is_dirty;
  logic [9:0] rang_number, index, sweep_index;
  logic [10:0] unused_level;

  wire [9:0] next_index = is_sweeping ? sweep_index : rang ? rang_number : number;
  wire is_new = sets && !(follows_own_write ? last_set : was_pending);

  assign may_take = !rang;
  assign is_clean = !is_dirty && !rang && !is_sweeping;

  uenic_fifo #(.WIDTH(10), .DEPTH(1024)) order (
      .clk, .clear(clear || is_sweeping), .push(is_new), .in(index),
      .valid(pending), .out(number), .pop(take), .level(unused_level)
  );

  always_ff @(posedge clk) begin
    {rang, rang_number} <= {ring && !clear && !is_sweeping, ring_number};

    was_pending <= is_pending[next_index];
    follows_own_write <= writes && index == next_index;
    last_set <= sets;
    {writes, sets, index} <= {rang || take || is_sweeping, rang && !is_sweeping, next_index};
    if (writes) is_pending[index] <= sets;

    if (is_sweeping) begin
      sweep_index <= sweep_index + 1'b1;
      is_sweeping <= sweep_index != '1;
      is_dirty <= 1'b0;
    end else begin
      is_sweeping <= clear && is_dirty;
      is_dirty <= is_dirty || rang;
    end
    if (rst) {is_sweeping, sweep_index} <= {1'b1, 10'd0};
  end
endmodule

`default_nettype wire
