// Writes places and publishes to host memory, with up to 16 bursts awaiting their responses.
//
// All of a burst's data is in a buffer before its address goes out, so it can always be finished.

`default_nettype none

module uenic_dma_writer #(
    parameter int DATA_BITS = 64,
    // Of a position in the receive buffer.
    parameter int AT_BITS = 16
) (
    input wire clk,
    input wire clear,
    input wire may_use_bus,
    input wire stopping,

    // A release frees the receive buffer up to `queue_at`. Neither comes while `level` is 16.
    input  wire                queue_place,
    input  wire                queue_release,
    input  wire  [       63:0] queue_address,
    input  wire  [       13:0] queue_bytes,
    input  wire  [AT_BITS-1:0] queue_at,
    output logic [        4:0] level,

    // The words of the next publish, which `publish_queued` ends.
    input  wire         word_valid,
    input  wire  [ 3:0] word_index,
    input  wire  [31:0] word,
    input  wire         publish_queued,
    input  wire         publish_valid,
    input  wire  [63:0] publish_address,
    input  wire  [ 5:0] publish_last_byte,
    output logic        publish_taken,

    // The receive buffer's lanes follow `read_at` by three cycles, unless it was busy.
    output logic [  AT_BITS-1:0] read_at,
    input  wire                  read_is_busy,
    input  wire  [DATA_BITS-1:0] read_data,
    output logic [  AT_BITS-1:0] freed_at,

    output logic [           63:0] m_axi_awaddr,
    output logic [            7:0] m_axi_awlen,
    output logic                   m_axi_awvalid,
    input  wire                    m_axi_awready,
    output logic [  DATA_BITS-1:0] m_axi_wdata,
    output logic [DATA_BITS/8-1:0] m_axi_wstrb,
    output logic                   m_axi_wlast,
    output logic                   m_axi_wvalid,
    input  wire                    m_axi_wready,
    input  wire                    m_axi_berror,
    input  wire                    m_axi_bvalid,

    output logic        place_done,
    output logic        publish_landed,
    output logic        refused,
    output logic [63:0] refused_address,
    output logic        is_drained
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int LANE_BITS = $clog2(BYTES);
  localparam int WORDS = DATA_BITS / 32;
  localparam int READ_CYCLES = 3;

  typedef struct packed {
    logic               is_release;
    logic [63:0]        address;
    logic [13:0]        bytes;
    logic [AT_BITS-1:0] at;
  } place_t;

  typedef struct packed {
    logic [63:0] address;
    logic        is_publish;
    logic        is_final;
  } burst_t;

  typedef struct packed {
    logic                 valid;
    logic                 is_publish;
    logic                 is_last;
    logic [LANE_BITS-1:0] turn;
    logic [BYTES-1:0]     strobes;
  } beat_t;

  // The queue. A publish whose fence has passed goes first.

  place_t place;
  logic has_place, has_next, next_is_publish, is_reading;
  // Each publish has 16 words to itself. There are more slots than the queue of fences can hold.
  logic [4:0] filling_slot, sending_slot;

  wire starts_place = !has_next && !publish_valid && has_place && !place.is_release;
  wire releases = !has_next && !is_reading && has_place && place.is_release;

  assign publish_taken = !has_next && publish_valid;

  uenic_fifo #(.WIDTH($bits(place_t))) places (
      .clk, .clear, .push(queue_place || queue_release),
      .in({queue_release, queue_address, queue_bytes, queue_at}),
      .valid(has_place), .out(place), .pop(starts_place || releases), .level
  );

  always_ff @(posedge clk) begin
    if (!has_next) next_is_publish <= publish_valid;
    if (publish_queued) filling_slot <= filling_slot + 1'b1;
    if (publish_taken) sending_slot <= sending_slot + 1'b1;
    if (releases) freed_at <= place.at;
    if (clear) {filling_slot, sending_slot, freed_at} <= '0;
  end

  // The address channel, and the buffer reads that feed the data channel.

  logic [63:0] next_address;
  logic [AT_BITS-1:0] next_at;
  logic [7:0] next_last_beat, beats_left;
  logic [LANE_BITS-1:0] next_last_lane, first_lane, last_lane;
  logic next_is_final, is_publish, is_last;
  logic [4:0] outstanding, beats_unsent;

  wire reads = is_reading && !read_is_busy && !beats_unsent[4];
  wire is_free = !is_reading || (reads && is_last);
  wire asks = has_next && may_use_bus && is_free && !m_axi_awvalid && !outstanding[4];
  wire sends = m_axi_wvalid && m_axi_wready;

  uenic_burst_splitter #(.DATA_BITS(DATA_BITS), .AT_BITS(AT_BITS)) splitter (
      .clk, .clear, .start(starts_place || publish_taken),
      .start_address(publish_valid ? publish_address : place.address),
      .start_bytes(publish_valid ? 14'(publish_last_byte) + 14'd1 : place.bytes),
      .start_at(publish_valid ? AT_BITS'({sending_slot, 6'd0}) : place.at),
      .valid(has_next), .address(next_address), .last_beat(next_last_beat),
      .last_lane(next_last_lane), .at(next_at), .is_final(next_is_final), .taken(asks)
  );

  always_ff @(posedge clk) begin
    if (!m_axi_awvalid) begin
      m_axi_awaddr <= {next_address[63:LANE_BITS], LANE_BITS'(0)};
      m_axi_awlen <= next_last_beat;
    end
    if (is_free) begin
      {read_at, beats_left, is_last} <= {next_at, next_last_beat, next_last_beat == 0};
      {first_lane, last_lane} <= {next_address[LANE_BITS-1:0], next_last_lane};
      is_publish <= next_is_publish;
      is_reading <= asks;
    end else if (reads) begin
      read_at <= read_at + AT_BITS'(BYTES);
      {beats_left, is_last, first_lane} <= {beats_left - 1'b1, beats_left == 1, LANE_BITS'(0)};
    end
    m_axi_awvalid <= asks || (m_axi_awvalid && !m_axi_awready);
    if (reads != sends) beats_unsent <= beats_unsent + {{4{sends}}, 1'b1};
    if (clear) {m_axi_awvalid, is_reading, beats_unsent} <= '0;
  end

  // The data channel. A beat is read only when the queue has room for it, so nothing here stalls.

  beat_t [READ_CYCLES-1:0] beats;
  logic [8:0] word_at;
  logic [DATA_BITS-1:0] stored_words, words, earlier_words, published;
  logic [4:0] unused_data_level;

  beat_t arriving;
  assign arriving = beats[READ_CYCLES-1];

  wire [BYTES-1:0] strobes = ('1 << first_lane) & (is_last ? '1 >> ~last_lane : '1);
  wire [DATA_BITS-1:0] lanes = arriving.is_publish ? published : read_data;

  // A beat reads the words that start in it. If it starts inside one, the last beat has read that.
  for (genvar i = 0; i < BYTES; i++) begin : g_published
    wire is_earlier = arriving.turn[LANE_BITS-1:2] == (LANE_BITS - 2)'(i / 4)
        && arriving.turn[1:0] != 0 && int'(arriving.turn[1:0]) < i % 4 + 1;
    assign published[8*i+:8] = is_earlier ? earlier_words[8*i+:8] : words[8*i+:8];
  end

  uenic_lane_buffer #(.LANES(WORDS), .LANE_BITS(32), .POSITIONS(512)) publish_words (
      .clk, .write_mask(WORDS'(word_valid) << word_index[LANE_BITS-3:0]),
      .write_at({filling_slot, word_index} & ~9'(WORDS - 1)), .write_data({WORDS{word}}),
      .read(beats[0].valid), .read_at(word_at), .read_data(stored_words)
  );

  uenic_fifo #(.WIDTH(DATA_BITS + BYTES + 1)) data (
      .clk, .clear, .push(arriving.valid),
      .in({DATA_BITS'({lanes, lanes} >> {arriving.turn, 3'd0}), arriving.strobes, arriving.is_last}),
      .valid(m_axi_wvalid), .out({m_axi_wdata, m_axi_wstrb, m_axi_wlast}), .pop(sends),
      .level(unused_data_level)
  );

  always_ff @(posedge clk) begin
    beats <= {beats[READ_CYCLES-2:0], reads, is_publish, is_last, read_at[LANE_BITS-1:0], strobes};
    word_at <= read_at[10:2] + 9'(read_at[1:0] != 0);
    words <= stored_words;
    if (arriving.valid) earlier_words <= words;
    if (clear) for (int i = 0; i < READ_CYCLES; i++) beats[i].valid <= 1'b0;
  end

  // The response channel, which is always ready.

  burst_t answered;
  logic has_answered;

  wire answers = m_axi_bvalid && has_answered;
  // Nothing finishes after an error, so no fence behind it ever passes.
  wire finishes = answers && answered.is_final && !m_axi_berror && !stopping;

  uenic_fifo #(.WIDTH($bits(burst_t))) bursts (
      .clk, .clear, .push(asks), .in({next_address, next_is_publish, next_is_final}),
      .valid(has_answered), .out(answered), .pop(answers), .level(outstanding)
  );

  assign refused = answers && m_axi_berror;
  assign refused_address = answered.address;
  assign is_drained = outstanding == 0;

  always_ff @(posedge clk) begin
    place_done <= !clear && finishes && !answered.is_publish;
    publish_landed <= !clear && finishes && answered.is_publish;
  end
endmodule

`default_nettype wire
