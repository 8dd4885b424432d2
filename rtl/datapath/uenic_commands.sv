// The `datapath` block of regs/local.rdl, with `head` and `fetched`: what the core sees.
//
// A store is taken at once and carried out afterwards, and the next access waits for that. A command
// that breaks a limit raises `fault`, and does nothing else.

`default_nettype none

module uenic_commands
  import uenic_local_pkg::*;
#(
    parameter int VECTORS = 16
) (
    input wire        clk,
    input wire        clear,
    input wire [13:0] longest_bytes,

    input  wire         core_valid,
    input  wire         core_write,
    input  wire  [10:2] core_address,
    input  wire  [31:0] core_wdata,
    output logic        core_ready,
    output logic [31:0] core_rdata,
    output logic [ 3:0] events,
    output logic        fault,
    output logic        stalled,
    output logic        busy,

    // The operands of whichever command is being carried out.
    output logic [63:0] address,
    output logic [31:0] value,
    output logic [13:0] bytes,

    output logic       head_valid,
    output logic [5:0] head_index,
    output logic [7:0] head_bytes,
    output logic       queue_frame,
    output logic       queue_payload,
    output logic       queue_fenced_frame,
    output logic [13:0] frame_bytes,
    output logic       seal,
    output logic       loop_back,
    output logic       mirror,
    input  wire        has_head_room,
    input  wire        is_running_dry,
    input  wire  [4:0] frames_level,
    input  wire  [4:0] payloads_level,

    output logic       word_valid,
    output logic [3:0] word_index,
    output logic [1:0] data_trim,
    output logic       queue_publish,
    output logic       queue_interrupt,
    input  wire  [4:0] fences_level,

    output logic        queue_fetch,
    output logic        take_fetched,
    output logic        read_fetched,
    input  wire         fetches_are_full,
    input  wire         has_fetched,
    input  wire  [31:0] fetched_word,

    output logic        queue_place,
    output logic [13:0] place_offset,
    output logic        queue_release,
    output logic        read_head,
    input  wire         has_frame,
    input  wire  [13:0] received_bytes,
    input  wire  [ 1:0] received_sealed,
    input  wire         received_is_mirrored,
    input  wire  [31:0] head_word,
    input  wire  [ 4:0] places_level,
    input  wire  [ 4:0] writes_level,

    output logic       take_doorbell,
    input  wire        may_take_doorbell,
    input  wire        has_doorbell,
    input  wire  [9:0] doorbell
);
  localparam int ETHERNET_BYTES = 14;
  localparam int UDP_PAYLOAD_OFFSET = 42;
  localparam logic [4:0] FULL = 16;
  // With this much in a queue no more work is offered, so that what is offered fits.
  localparam logic [4:0] CROWDED = 12;

  // The store being carried out; at most one bit is set.
  struct packed {
    logic address_low, address_high, head, transmit, data, trim, publish, raise;
    logic fetch, fetch_taken, place, release_frame, doorbell_taken, mirror;
  } storing;
  // A command that is checked waits for these: the sums are ready, then the verdict.
  logic is_summed, is_checked;

  // Reserved bits are ignored.
  /* verilator lint_off UNUSEDSIGNAL */
  wire datapath_transmit_t transmit = value;
  wire datapath_place_t place = value;
  /* verilator lint_on UNUSEDSIGNAL */
  wire [10:0] fetch_bytes = value[10:0];
  wire [15:0] interrupt_vector = value[15:0];

  // Checks.

  logic [6:0] head_words;
  // Negative for a trim of an empty head.
  logic [15:0] content_bytes;
  logic [14:0] place_end;
  logic is_impossible, is_dropped, has_room, has_payload, is_crowded, wire_has_room;

  wire [15:0] sent_bytes = content_bytes + (transmit.seal ? 16'd4 : 16'd0);
  wire [11:0] fetch_end = 12'(address[1:0]) + 12'(fetch_bytes);

  assign bytes = storing.fetch ? 14'(fetch_bytes) : storing.place ? place.bytes : transmit.bytes;
  assign {frame_bytes, seal, loop_back} = {content_bytes[13:0], transmit.seal, transmit.loop_back};
  assign {head_index, place_offset} = {head_words[5:0], place.offset};
  assign head_bytes = head_words == 0 ? '0 : {head_index, 2'd0} - 8'd2;

  always_ff @(posedge clk) begin
    if (busy) begin
      content_bytes <= 16'(head_bytes) + 16'(transmit.bytes) - 16'(transmit.trim);
      place_end <= 15'(place.offset) + 15'(place.bytes);
      has_payload <= transmit.bytes != 0;

      {is_impossible, is_dropped, has_room} <= {2'b00, fences_level < FULL};
      if (storing.transmit) begin
        is_impossible <= (has_payload && (transmit.fenced || transmit.trim != 0))
            || (transmit.seal && head_bytes < 8'(UDP_PAYLOAD_OFFSET));
        is_dropped <= sent_bytes < 16'(ETHERNET_BYTES) || sent_bytes > 16'(longest_bytes);
        has_room <= has_head_room && frames_level < FULL && payloads_level < FULL
            && !(transmit.fenced && fences_level >= FULL);
      end
      if (storing.raise) is_dropped <= interrupt_vector >= 16'(VECTORS);
      if (storing.fetch) begin
        is_impossible <= fetches_are_full || fetch_bytes == 0 || fetch_end > 12'(FETCHED_BYTES);
        has_room <= 1'b1;
      end
      if (storing.place) begin
        is_impossible <= place.bytes != 0 && (!has_frame || place_end > 15'(received_bytes));
        is_dropped <= place.bytes == 0;
        has_room <= places_level < FULL && writes_level < FULL;
      end
    end
  end

  // Carrying out.

  wire needs_check = storing.transmit || storing.publish || storing.raise || storing.fetch
      || storing.place;
  wire goes = is_checked && !is_impossible && !is_dropped && has_room;
  wire breaks_limit = (is_checked && is_impossible) || (storing.head && head_words[6])
      || (storing.data && word_index == '1) || (storing.fetch_taken && !has_fetched)
      || (storing.release_frame && !has_frame);

  assign head_valid = storing.head && has_head_room && !head_words[6];
  assign queue_frame = storing.transmit && goes;
  assign queue_payload = queue_frame && has_payload;
  assign queue_fenced_frame = queue_frame && transmit.fenced;
  assign word_valid = (storing.data && word_index != '1) || queue_publish;
  assign queue_publish = storing.publish && goes;
  assign queue_interrupt = storing.raise && goes;
  assign queue_fetch = storing.fetch && goes;
  assign take_fetched = storing.fetch_taken && has_fetched;
  assign queue_place = storing.place && goes;
  assign queue_release = storing.release_frame && has_frame && writes_level < FULL;
  assign take_doorbell = storing.doorbell_taken && has_doorbell && may_take_doorbell;

  wire queue_is_full = (is_checked && !is_impossible && !is_dropped && !has_room)
      || (storing.head && !has_head_room) || (storing.release_frame && writes_level >= FULL);
  wire waits = queue_is_full || (needs_check && !is_checked)
      || (storing.doorbell_taken && has_doorbell && !may_take_doorbell);

  function automatic logic is_at(logic [31:0] register);
    return {HEAD[31:11], core_address, 2'd0} == register;
  endfunction

  always_ff @(posedge clk) begin
    if (!busy && core_valid && core_write) begin
      {busy, value} <= {1'b1, core_wdata};
      storing <= '{
          address_low: is_at(DATAPATH_ADDRESS_LOW),
          address_high: is_at(DATAPATH_ADDRESS_HIGH),
          head: is_at(DATAPATH_HEAD),
          transmit: is_at(DATAPATH_TRANSMIT),
          data: is_at(DATAPATH_DATA),
          trim: is_at(DATAPATH_DATA_TRIM),
          publish: is_at(DATAPATH_PUBLISH),
          raise: is_at(DATAPATH_INTERRUPT),
          fetch: is_at(DATAPATH_FETCH),
          fetch_taken: is_at(DATAPATH_FETCH_TAKEN),
          place: is_at(DATAPATH_PLACE),
          release_frame: is_at(DATAPATH_RELEASE),
          doorbell_taken: is_at(DATAPATH_DOORBELL_TAKEN),
          mirror: is_at(DATAPATH_MIRROR)
      };
    end else if (!waits) begin
      {busy, storing} <= '0;
    end
    is_summed <= needs_check && waits;
    is_checked <= is_summed && waits;
    {fault, stalled} <= {breaks_limit, queue_is_full};

    if (storing.address_low) address[31:0] <= value;
    if (storing.address_high) address[63:32] <= value;
    if (storing.mirror) mirror <= value[0];
    if (head_valid) head_words <= head_words + 1'b1;
    if (storing.transmit && !waits) head_words <= '0;
    if (word_valid) word_index <= word_index + 1'b1;
    if (storing.trim) data_trim <= value[1:0];
    if (storing.publish && !waits) {word_index, data_trim} <= '0;

    is_crowded <= places_level >= CROWDED || writes_level >= CROWDED || fences_level >= CROWDED;
    wire_has_room <= is_running_dry && frames_level < CROWDED && fences_level < CROWDED;
    if (clear) begin
      {busy, storing, is_summed, is_checked, fault, stalled} <= '0;
      {address, mirror, head_words, word_index, data_trim} <= '0;
    end
  end

  // Loads. An event that a store is about to change reads as clear until it has.

  datapath_frame_t frame;
  datapath_doorbell_t shown_doorbell;
  system_events_t all_events;
  logic has_waited;
  // `wire_has_room` follows a frame by two cycles.
  logic [1:0] queued_frames;

  wire in_head = core_address[10:8] == HEAD[10:8];
  wire in_fetched = core_address[10] == FETCHED[10];
  wire loads = core_valid && !core_write && !busy;
  wire shows_frame = has_frame && !is_crowded;
  wire unused_events = ^all_events[31:4];

  assign frame = '{
          bytes: received_bytes,
          sealed: received_sealed[0],
          ipv6: received_sealed[1],
          mirrored: received_is_mirrored,
          default: '0
      };
  assign shown_doorbell = '{number: doorbell, pending: 1'b1, default: '0};
  assign all_events = '{
          frame: shows_frame && !storing.release_frame,
          fetched: has_fetched && !storing.fetch_taken,
          doorbell: has_doorbell && !storing.doorbell_taken,
          room: wire_has_room && !storing.transmit && queued_frames == 0,
          default: '0
      };
  assign events = all_events[3:0];
  assign {read_head, read_fetched} = {loads && in_head, loads && in_fetched};
  assign core_ready = !busy && (core_write || !(in_head || in_fetched) || has_waited);

  always_comb begin
    if (in_fetched) core_rdata = fetched_word;
    else if (in_head) core_rdata = head_word;
    else if (is_at(DATAPATH_FRAME) && shows_frame) core_rdata = frame;
    else if (is_at(DATAPATH_DOORBELL) && has_doorbell) core_rdata = shown_doorbell;
    else core_rdata = '0;
  end

  always_ff @(posedge clk) begin
    has_waited <= (read_head || read_fetched) && !has_waited;
    queued_frames <= {queued_frames[0], queue_frame};
  end
endmodule

`default_nettype wire
