// The queue of fenced commands: publishes, interrupts and fenced frames. Each goes on only when
// every earlier command has had its last read data or its last write response.

`default_nettype none

module uenic_fences (
    input wire clk,
    input wire clear,
    input wire may_use_bus,

    // What a fence waits for. The three bits stand for payloads, fetches and places.
    input  wire  [2:0]      queued,
    input  wire  [2:0]      finished,
    output logic [2:0][4:0] unfinished,

    // At most one at a time, and none while `level` is 16. An interrupt's vector is its address.
    input  wire         queue_publish,
    input  wire         queue_interrupt,
    input  wire         queue_frame,
    input  wire  [63:0] queue_address,
    input  wire  [ 5:0] queue_last_byte,
    output logic [ 4:0] level,

    output logic        publish_valid,
    output logic [63:0] publish_address,
    output logic [ 5:0] publish_last_byte,
    input  wire         publish_taken,
    input  wire         publish_landed,

    output logic       raise,
    output logic [7:0] raise_vector,
    input  wire        is_raising,

    output logic frame_allowed,
    output logic busy
);
  typedef struct packed {
    logic        is_publish;
    logic        is_interrupt;
    logic [5:0]  last_byte;
    logic [63:0] address;
  } fence_t;

  fence_t oldest;
  logic has_oldest, is_due, is_publishing;
  logic [2:0] holds;
  logic [4:0] fences_queued, fences_passed;

  wire push = queue_publish || queue_interrupt || queue_frame;
  wire passes = publish_taken || raise || frame_allowed;

  uenic_fifo #(.WIDTH($bits(fence_t))) fences (
      .clk, .clear, .push, .in({queue_publish, queue_interrupt, queue_last_byte, queue_address}),
      .valid(has_oldest), .out(oldest), .pop(passes), .level
  );

  for (genvar kind = 0; kind < 3; kind++) begin : g_kind
    uenic_order order (
        .clk, .clear, .queued(queued[kind]), .finished(finished[kind]), .fences_queued,
        .fences_passed, .holds_fence(holds[kind]), .unfinished(unfinished[kind])
    );
  end

  assign publish_valid = is_due && oldest.is_publish;
  assign publish_address = oldest.address;
  assign publish_last_byte = oldest.last_byte;
  assign raise = is_due && oldest.is_interrupt && may_use_bus && !is_raising;
  assign raise_vector = oldest.address[7:0];
  assign frame_allowed = is_due && !oldest.is_publish && !oldest.is_interrupt;
  assign busy = level != 0 || is_publishing || unfinished != 0;

  always_ff @(posedge clk) begin
    is_due <= has_oldest && !passes && holds == 0 && !is_publishing;
    is_publishing <= publish_taken || (is_publishing && !publish_landed);
    if (push) fences_queued <= fences_queued + 1'b1;
    if (passes) fences_passed <= fences_passed + 1'b1;
    if (clear) {is_due, is_publishing, fences_queued, fences_passed} <= '0;
  end
endmodule

`default_nettype wire
