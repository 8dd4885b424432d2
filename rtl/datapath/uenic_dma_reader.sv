// Reads payloads and fetches from host memory, with up to 16 bursts outstanding.
//
// A read starts only when its buffer has room for all of it, so read data never waits for the wire.
// The two kinds have a queue each, so that neither holds up the other.

`default_nettype none

module uenic_dma_reader #(
    parameter int DATA_BITS = 64,
    // Of a position in the transmit buffer.
    parameter int AT_BITS = 16
) (
    input wire clk,
    input wire clear,
    input wire may_use_bus,
    input wire stopping,

    // At most 16 payloads and 8 fetches may be unfinished.
    input wire               queue_payload,
    input wire               queue_fetch,
    input wire [       63:0] queue_address,
    input wire [       13:0] queue_bytes,
    input wire [AT_BITS-1:0] queue_payload_at,
    // The first position in the transmit buffer that is not free.
    input wire [AT_BITS-1:0] payload_limit,
    input wire               publish_queued,
    input wire               publish_landed,

    output logic [         63:0] m_axi_araddr,
    output logic [          7:0] m_axi_arlen,
    output logic                 m_axi_arvalid,
    input  wire                  m_axi_arready,
    input  wire  [DATA_BITS-1:0] m_axi_rdata,
    input  wire                  m_axi_rerror,
    input  wire                  m_axi_rlast,
    input  wire                  m_axi_rvalid,
    output logic                 m_axi_rready,

    // A write to a `uenic_lane_buffer`. There is none in the cycle after `pause`.
    input  wire                    pause,
    output logic [DATA_BITS/8-1:0] payload_mask,
    output logic [DATA_BITS/8-1:0] fetch_mask,
    output logic [    AT_BITS-1:0] write_at,
    output logic [  DATA_BITS-1:0] write_data,
    output logic                   payload_done,
    output logic                   fetch_done,

    output logic        refused,
    output logic [63:0] refused_address,
    output logic        is_drained
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int LANE_BITS = $clog2(BYTES);

  typedef struct packed {
    logic [63:0]        address;
    logic [13:0]        bytes;
    logic [AT_BITS-1:0] at;
  } payload_t;

  typedef struct packed {
    logic [63:0] address;
    logic [10:0] bytes;
    logic [4:0]  earlier_publishes;
  } fetch_t;

  typedef struct packed {
    logic [63:0]          address;
    logic [AT_BITS-1:0]   at;
    logic [LANE_BITS-1:0] last_lane;
    logic                 is_fetch;
    logic                 is_final;
  } burst_t;

  // The queues.

  payload_t payload;
  fetch_t fetch;
  burst_t next;
  logic has_payload, has_fetch, payload_fits, fetch_is_due, has_next, next_is_fetch;
  logic [4:0] publishes_queued, publishes_landed, unused_payload_level;
  logic [3:0] unused_fetch_level;
  logic [2:0] fetch_slot;

  wire starts_fetch = !has_next && fetch_is_due;
  wire starts_payload = !has_next && !fetch_is_due && payload_fits;
  wire [AT_BITS-1:0] spare_bytes = payload_limit - payload.at - AT_BITS'(payload.bytes);

  uenic_fifo #(.WIDTH($bits(payload_t))) payloads (
      .clk, .clear, .push(queue_payload), .in({queue_address, queue_bytes, queue_payload_at}),
      .valid(has_payload), .out(payload), .pop(starts_payload), .level(unused_payload_level)
  );

  uenic_fifo #(.WIDTH($bits(fetch_t)), .DEPTH(8)) fetches (
      .clk, .clear, .push(queue_fetch), .in({queue_address, queue_bytes[10:0], publishes_queued}),
      .valid(has_fetch), .out(fetch), .pop(starts_fetch), .level(unused_fetch_level)
  );

  always_ff @(posedge clk) begin
    payload_fits <= has_payload && !starts_payload && !spare_bytes[AT_BITS-1];
    // A later publish waits for this fetch, so the count cannot run past.
    fetch_is_due <= has_fetch && !starts_fetch && fetch.earlier_publishes == publishes_landed;
    if (publish_queued) publishes_queued <= publishes_queued + 1'b1;
    if (publish_landed) publishes_landed <= publishes_landed + 1'b1;
    if (starts_fetch) fetch_slot <= fetch_slot + 1'b1;
    if (!has_next) next_is_fetch <= fetch_is_due;
    if (clear) {payload_fits, fetch_is_due, publishes_queued, publishes_landed, fetch_slot} <= '0;
  end

  // The address channel.

  burst_t burst;
  logic has_burst;
  logic [7:0] next_last_beat;
  logic [4:0] outstanding;

  wire asks = has_next && may_use_bus && !m_axi_arvalid && !outstanding[4];
  wire takes = m_axi_rvalid && m_axi_rready;

  assign next.is_fetch = next_is_fetch;

  uenic_burst_splitter #(.DATA_BITS(DATA_BITS), .AT_BITS(AT_BITS)) splitter (
      .clk, .clear, .start(starts_fetch || starts_payload),
      .start_address(fetch_is_due ? fetch.address : payload.address),
      .start_bytes(fetch_is_due ? 14'(fetch.bytes) : payload.bytes),
      .start_at(fetch_is_due ? AT_BITS'({fetch_slot, 8'd0, fetch.address[1:0]}) : payload.at),
      .valid(has_next), .address(next.address), .last_beat(next_last_beat),
      .last_lane(next.last_lane), .at(next.at), .is_final(next.is_final), .taken(asks)
  );

  uenic_fifo #(.WIDTH($bits(burst_t))) bursts (
      .clk, .clear, .push(asks), .in(next),
      .valid(has_burst), .out(burst), .pop(takes && m_axi_rlast), .level(outstanding)
  );

  always_ff @(posedge clk) begin
    if (!m_axi_arvalid) begin
      m_axi_araddr <= {next.address[63:LANE_BITS], LANE_BITS'(0)};
      m_axi_arlen <= next_last_beat;
    end
    m_axi_arvalid <= !clear && (asks || (m_axi_arvalid && !m_axi_arready));
  end

  // The data channel.

  logic [7:0] beat;
  logic [BYTES-1:0] mask;
  logic [DATA_BITS-1:0] data;
  logic is_fetch;

  wire [BYTES-1:0] from_first = beat == 0 ? '1 << burst.address[LANE_BITS-1:0] : '1;
  wire [BYTES-1:0] to_last = m_axi_rlast ? '1 >> ~burst.last_lane : '1;
  // Nothing finishes after an error, so no fence behind it ever passes.
  wire finishes = takes && m_axi_rlast && burst.is_final && !m_axi_rerror && !stopping;
  wire [LANE_BITS-1:0] turn = -write_at[LANE_BITS-1:0];
  wire [BYTES-1:0] turned_mask = BYTES'({mask, mask} >> turn);

  assign m_axi_rready = has_burst && !pause;
  assign write_data = DATA_BITS'({data, data} >> {turn, 3'd0});
  assign payload_mask = is_fetch ? '0 : turned_mask;
  assign fetch_mask = is_fetch ? turned_mask : '0;
  assign refused = takes && m_axi_rerror;
  assign refused_address = burst.address;
  assign is_drained = outstanding == 0;

  always_ff @(posedge clk) begin
    if (takes) beat <= m_axi_rlast ? '0 : beat + 1'b1;
    data <= m_axi_rdata;
    mask <= takes ? from_first & to_last : '0;
    write_at <= burst.at + (AT_BITS'(beat) << LANE_BITS);
    is_fetch <= burst.is_fetch;
    payload_done <= finishes && !burst.is_fetch;
    fetch_done <= finishes && burst.is_fetch;
    if (clear) {beat, payload_done, fetch_done} <= '0;
  end
endmodule

`default_nettype wire
