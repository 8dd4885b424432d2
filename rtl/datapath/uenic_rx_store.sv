// Gives each arriving frame its rows in the receive buffer, or drops and counts it.
//
// Frames come from the wire, which cannot wait, and from our own transmit side, which can. The size
// of a local frame is known, so it reserves its rows between two frames from the wire, and fills them
// in the cycles that the wire leaves free. Later frames stay hidden until it has.

`default_nettype none

module uenic_rx_store #(
    parameter int DATA_BITS = 64,
    parameter int BUFFER_BYTES = 32768,
    localparam int ROW_BITS = $clog2(BUFFER_BYTES / (DATA_BITS / 8))
) (
    input wire clk,
    input wire clear,
    input wire accept_frames,

    input wire                 wire_valid,
    input wire                 wire_first,
    input wire                 wire_last,
    input wire [DATA_BITS-1:0] wire_data,
    input wire [         13:0] wire_bytes,
    input wire                 wire_is_bad,
    input wire [          1:0] wire_sealed,

    input  wire                  local_valid,
    input  wire                  local_last,
    input  wire  [DATA_BITS-1:0] local_data,
    input  wire  [         13:0] local_bytes,
    input  wire                  local_is_mirrored,
    input  wire  [          1:0] local_sealed,
    output logic                 local_ready,

    output logic                 write,
    output logic [ ROW_BITS-1:0] write_row,
    output logic [DATA_BITS-1:0] write_data,
    // A row number with one more bit tells a full ring from an empty one.
    input  wire  [   ROW_BITS:0] freed_row,

    // The frames, in the order of their rows.
    output logic        frame_valid,
    output logic [13:0] frame_bytes,
    output logic [ 1:0] frame_sealed,
    output logic        frame_is_mirrored,
    input  wire         frame_taken,

    output logic [1:0] overrun,
    output logic       discard
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int ROWS = 2 ** ROW_BITS;
  // As many as the buffer holds of the shortest frames that Ethernet allows.
  localparam int SLOTS = BUFFER_BYTES / 64;
  localparam int SLOT_BITS = $clog2(SLOTS);

  typedef logic [ROW_BITS:0] row_t;
  typedef logic [SLOT_BITS:0] slot_t;

  function automatic row_t rows_of(logic [13:0] bytes);
    return row_t'((15'(bytes) + 15'(BYTES - 1)) >> $clog2(BYTES));
  endfunction

  (* no_rw_check *) logic [16:0] slots[SLOTS];
  slot_t next_slot, local_slot, shown_slot, read_slot;
  // The wire's frame starts at `next_row` and has come as far as `wire_row`.
  row_t next_row, wire_row, local_row, local_rows;
  logic is_open, has_overflowed;
  enum logic [1:0] {WAITING, MEASURED, COPYING, DROPPING} local_state;

  wire has_slot = next_slot != (read_slot ^ slot_t'(SLOTS));
  wire has_row = wire_row != (freed_row ^ row_t'(ROWS));

  wire is_wanted = wire_valid && (wire_first ? accept_frames : is_open);
  wire wire_has_port = wire_valid && !has_overflowed;
  wire wire_writes = is_wanted && !has_overflowed && has_row;
  wire wire_ends = is_wanted && wire_last;
  wire keeps_wire = wire_writes && wire_last && !wire_is_bad && has_slot;
  wire row_t after_wire = next_row + rows_of(wire_bytes);

  wire row_t used_rows = next_row - freed_row;
  // `local_fits` is a cycle old, which matters only if a frame from the wire has just been kept.
  logic local_fits, fit_is_current;
  wire is_between_frames = has_overflowed ? !(wire_valid && wire_last) : !is_open && !wire_valid;
  wire decides = local_state == MEASURED && is_between_frames && fit_is_current;
  wire reserves = decides && local_fits;
  wire local_writes = local_state == COPYING && local_valid && !wire_has_port;

  assign local_ready = (local_state == COPYING && !wire_has_port) || local_state == DROPPING;
  assign write = wire_writes || local_writes;
  assign write_row = wire_has_port ? wire_row[ROW_BITS-1:0] : local_row[ROW_BITS-1:0];
  assign write_data = wire_has_port ? wire_data : local_data;

  always_ff @(posedge clk) begin
    if (wire_valid) is_open <= is_wanted && !wire_last;
    if (is_wanted) has_overflowed <= !wire_writes && !wire_last;

    if (keeps_wire) {next_row, wire_row} <= {2{after_wire}};
    else if (reserves) {next_row, wire_row} <= {2{next_row + local_rows}};
    else if (wire_ends) wire_row <= next_row;
    else if (wire_writes) wire_row <= wire_row + 1'b1;
    if (keeps_wire || reserves) next_slot <= next_slot + 1'b1;

    local_rows <= rows_of(local_bytes);
    local_fits <= has_slot && (ROW_BITS + 2)'(used_rows) + (ROW_BITS + 2)'(local_rows) <= (ROW_BITS + 2)'(ROWS)
        && !(local_is_mirrored && used_rows >= row_t'(ROWS / 2));
    fit_is_current <= local_state == MEASURED && !keeps_wire;
    unique case (local_state)
      WAITING: if (local_valid) local_state <= MEASURED;
      MEASURED: if (decides) local_state <= local_fits ? COPYING : DROPPING;
      COPYING, DROPPING: if (local_valid && local_ready && local_last) local_state <= WAITING;
    endcase
    if (local_state == MEASURED) {local_row, local_slot} <= {next_row, next_slot};
    else if (local_writes) local_row <= local_row + 1'b1;

    discard <= wire_ends && wire_is_bad;
    overrun <= 2'(wire_ends && !wire_is_bad && !keeps_wire)
        + 2'(decides && !local_fits && !local_is_mirrored);

    if (clear) begin
      {is_open, has_overflowed, next_row, wire_row, next_slot, discard, overrun} <= '0;
      local_state <= WAITING;
    end
  end

  // The table of frames.

  logic fills_slot;
  logic [SLOT_BITS-1:0] filled_slot;
  logic [16:0] filling;

  wire loads = read_slot != shown_slot && !frame_valid;

  always_ff @(posedge clk) begin
    fills_slot <= keeps_wire || (local_writes && local_last);
    filled_slot <= wire_has_port ? next_slot[SLOT_BITS-1:0] : local_slot[SLOT_BITS-1:0];
    filling <= wire_has_port ? {wire_bytes, wire_sealed, 1'b0} : {local_bytes, local_sealed, local_is_mirrored};
    if (fills_slot) slots[filled_slot] <= filling;
    shown_slot <= local_state == COPYING ? local_slot : next_slot;

    if (loads) {frame_bytes, frame_sealed, frame_is_mirrored} <= slots[read_slot[SLOT_BITS-1:0]];
    if (loads) read_slot <= read_slot + 1'b1;
    frame_valid <= loads || (frame_valid && !frame_taken);
    if (clear) {shown_slot, read_slot, frame_valid} <= '0;
  end
endmodule

`default_nettype wire
