// All that moves payload: the command queues, DMA, the packet buffers, doorbells and MSI-X.
//
//   host --R--> dma_reader --> tx_buffer --> mac_tx --> MAC
//                   |              | loop-back and mirror
//             fetch_buffer    seal_checker
//                                  v
//   host <--W-- dma_writer <-- rx_buffer <-- rx_store <-- seal_checker <-- mac_rx <-- MAC

`default_nettype none

module uenic_datapath #(
    parameter int DATA_BITS = 64,
    parameter int VECTORS = 16,
    parameter int TX_BUFFER_BYTES = 16384,
    parameter int RX_BUFFER_BYTES = 32768
) (
    input wire clk,
    input wire rst,

    // Held until `flushed`: no burst starts, those under way finish, and then all is emptied.
    input  wire  flush,
    output logic flushed,
    // Nothing will change until an input does.
    output logic idle,

    // `core_valid` and what goes with it are held until `core_ready`.
    input  wire         core_valid,
    input  wire         core_write,
    input  wire  [10:2] core_address,
    input  wire  [31:0] core_wdata,
    output logic        core_ready,
    output logic [31:0] core_rdata,
    output logic [ 3:0] events,
    // One cycle for each impossible command.
    output logic        fault,
    // A store waits on a full queue.
    output logic        stalled,

    input wire        bus_master,
    input wire        accept_frames,
    input wire        link_up,
    input wire [15:0] mtu,
    input wire [11:0] vlan_id,
    input wire        doorbell_valid,
    input wire [ 9:0] doorbell_number,
    input wire        raise_all,

    // One cycle, with the first address of the refused burst. DMA then stays off until a flush.
    output logic        dma_fault,
    output logic [63:0] dma_fault_address,
    // How many frames were dropped in this cycle.
    output logic [ 1:0] overrun,
    output logic        discard,

    output logic [           63:0] m_axi_awaddr,
    output logic [            7:0] m_axi_awlen,
    output logic [            2:0] m_axi_awsize,
    output logic [            1:0] m_axi_awburst,
    output logic                   m_axi_awvalid,
    input  wire                    m_axi_awready,
    output logic [  DATA_BITS-1:0] m_axi_wdata,
    output logic [DATA_BITS/8-1:0] m_axi_wstrb,
    output logic                   m_axi_wlast,
    output logic                   m_axi_wvalid,
    input  wire                    m_axi_wready,
    input  wire  [            1:0] m_axi_bresp,
    input  wire                    m_axi_bvalid,
    output logic                   m_axi_bready,
    output logic [           63:0] m_axi_araddr,
    output logic [            7:0] m_axi_arlen,
    output logic [            2:0] m_axi_arsize,
    output logic [            1:0] m_axi_arburst,
    output logic                   m_axi_arvalid,
    input  wire                    m_axi_arready,
    input  wire  [  DATA_BITS-1:0] m_axi_rdata,
    input  wire  [            1:0] m_axi_rresp,
    input  wire                    m_axi_rlast,
    input  wire                    m_axi_rvalid,
    output logic                   m_axi_rready,

    output logic [  DATA_BITS-1:0] m_axis_tx_tdata,
    output logic [DATA_BITS/8-1:0] m_axis_tx_tkeep,
    output logic                   m_axis_tx_tlast,
    output logic                   m_axis_tx_tuser,
    output logic                   m_axis_tx_tvalid,
    input  wire                    m_axis_tx_tready,

    input wire [  DATA_BITS-1:0] s_axis_rx_tdata,
    input wire [DATA_BITS/8-1:0] s_axis_rx_tkeep,
    input wire                   s_axis_rx_tlast,
    input wire                   s_axis_rx_tuser,
    input wire                   s_axis_rx_tvalid,

    output logic       msix_valid,
    output logic [7:0] msix_vector,
    input  wire        msix_ready
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int LANE_BITS = $clog2(BYTES);
  localparam int TX_AT_BITS = $clog2(TX_BUFFER_BYTES) + 2;
  localparam int RX_AT_BITS = $clog2(RX_BUFFER_BYTES) + 1;
  localparam int ETHERNET_BYTES = 14;
  // What `FRAME.BYTES` can say.
  localparam int MAX_FRAME_BYTES = 16383;
  localparam logic [1:0] BURST_INCR = 1;
  localparam logic [1:0] OKAY = 0;

  if (DATA_BITS < 64 || DATA_BITS > 512 || $countones(DATA_BITS) != 1) begin : g_check_width
    $error("DATA_BITS must be 64, 128, 256 or 512");
  end
  if (VECTORS < 1 || VECTORS > 255) begin : g_check_vectors
    $error("VECTORS must be from 1 to 255");
  end
  if (TX_BUFFER_BYTES <= MAX_FRAME_BYTES || $countones(TX_BUFFER_BYTES) != 1) begin : g_check_tx
    $error("TX_BUFFER_BYTES must be a power of two, and at least 16384");
  end
  if (RX_BUFFER_BYTES <= MAX_FRAME_BYTES || $countones(RX_BUFFER_BYTES) != 1) begin : g_check_rx
    $error("RX_BUFFER_BYTES must be a power of two, and at least 16384");
  end

  // Stopping. `clear` empties every block, but only once the bus has drained.

  logic stopping, clear, has_faulted, may_use_bus, cuts_wire, doorbells_are_clean;
  logic reads_are_drained, writes_are_drained, read_refused, write_refused;
  logic [63:0] read_refused_address, write_refused_address;
  logic [13:0] longest_bytes;

  wire refused = read_refused || write_refused;
  wire must_stop = flush || refused || has_faulted || (stopping && !clear);

  assign flushed = clear && doorbells_are_clean;

  always_ff @(posedge clk) begin
    stopping <= must_stop;
    may_use_bus <= bus_master && !must_stop;
    clear <= stopping && reads_are_drained && writes_are_drained;
    has_faulted <= !flush && (has_faulted || (refused && !stopping));
    dma_fault <= refused && !stopping;
    dma_fault_address <= write_refused ? write_refused_address : read_refused_address;
    cuts_wire <= stopping || !link_up;
    longest_bytes <= mtu > 16'(MAX_FRAME_BYTES - ETHERNET_BYTES) ? '1 : 14'(mtu) + 14'(ETHERNET_BYTES);
    if (rst) {stopping, clear, has_faulted, dma_fault} <= 4'b0100;
  end

  // The core's side.

  logic [63:0] address;
  logic [31:0] value, fetched_word, head_word;
  logic [13:0] bytes, frame_bytes, place_offset, received_bytes;
  logic [9:0] doorbell;
  logic [7:0] head_bytes;
  logic [5:0] head_index;
  logic [4:0] frames_level, payloads_level, places_level, writes_level, fences_level;
  logic [3:0] word_index;
  logic [1:0] data_trim, received_sealed;
  logic head_valid, queue_frame, queue_payload, queue_fenced_frame, seal, loop_back, mirror;
  logic has_head_room, is_running_dry, word_valid, queue_publish, queue_interrupt;
  logic queue_fetch, take_fetched, read_fetched, fetches_are_full, has_fetched;
  logic queue_place, queue_release, read_head, has_frame, received_is_mirrored;
  logic take_doorbell, may_take_doorbell, has_doorbell, is_sweeping, commands_are_busy;

  uenic_commands #(.VECTORS(VECTORS)) commands (.busy(commands_are_busy), .*);

  uenic_doorbells doorbells (
      .clk, .rst, .clear, .ring(doorbell_valid), .ring_number(doorbell_number),
      .pending(has_doorbell), .number(doorbell), .take(take_doorbell), .may_take(may_take_doorbell),
      .is_clean(doorbells_are_clean), .is_sweeping
  );

  // Fences and interrupts.

  logic [63:0] publish_address;
  logic [7:0] raise_vector;
  logic [4:0] unused_fetches_level;
  logic [5:0] publish_last_byte;
  logic payload_done, fetch_done, place_done, publish_valid, publish_taken, publish_landed;
  logic raise, is_raising, frame_allowed, fences_are_busy;

  uenic_fences fences (
      .queued({queue_payload, queue_fetch, queue_place}),
      .finished({payload_done, fetch_done, place_done}),
      .unfinished({payloads_level, unused_fetches_level, places_level}),
      .queue_frame(queue_fenced_frame), .queue_last_byte({word_index, ~data_trim}),
      .queue_address({address[63:8], queue_interrupt ? value[7:0] : address[7:0]}),
      .level(fences_level), .busy(fences_are_busy), .*
  );

  uenic_msix #(.VECTORS(VECTORS)) msix (.busy(is_raising), .*);

  // From the host to the wire.

  logic [TX_AT_BITS-1:0] next_frame_at, payload_limit, loaded_at;
  logic [DATA_BITS-1:0] loaded_data, tx_data;
  logic [BYTES-1:0] payload_mask, fetch_mask;
  logic [13:0] tx_bytes;
  logic pause_payload, tx_valid, tx_first, tx_last, tx_is_local, tx_is_mirrored, tx_is_busy;
  logic mac_is_ready, local_advance;

  wire unused_laps = ^loaded_at[TX_AT_BITS-1-:2];

  assign {m_axi_arsize, m_axi_arburst} = {3'(LANE_BITS), BURST_INCR};

  uenic_dma_reader #(.DATA_BITS(DATA_BITS), .AT_BITS(TX_AT_BITS)) reader (
      .queue_address(address), .queue_bytes(bytes),
      .queue_payload_at(next_frame_at + TX_AT_BITS'(head_bytes)), .publish_queued(queue_publish),
      .m_axi_rerror(m_axi_rresp != OKAY), .pause(pause_payload), .write_at(loaded_at),
      .write_data(loaded_data), .refused(read_refused), .refused_address(read_refused_address),
      .is_drained(reads_are_drained), .*
  );

  uenic_fetch_buffer #(.DATA_BITS(DATA_BITS)) fetches (
      .clk, .clear, .queued(queue_fetch), .queued_skew(address[1:0]), .done(fetch_done),
      .taken(take_fetched), .is_full(fetches_are_full), .has_fetched, .write_mask(fetch_mask),
      .write_word_at(loaded_at[12:2]), .write_data(loaded_data), .read(read_fetched),
      .read_index(core_address[9:2]), .read_word(fetched_word)
  );

  uenic_tx_buffer #(.DATA_BITS(DATA_BITS), .BUFFER_BYTES(TX_BUFFER_BYTES)) tx_buffer (
      .head_word(value), .queue(queue_frame), .queue_bytes(frame_bytes), .queue_seal(seal),
      .queue_loop_back(loop_back), .queue_fenced(queue_fenced_frame),
      .queue_has_payload(queue_payload), .next_at(next_frame_at), .level(frames_level),
      .payload_at(loaded_at[TX_AT_BITS-3:0]), .payload_data(loaded_data), .out_valid(tx_valid),
      .out_first(tx_first), .out_last(tx_last), .out_data(tx_data), .out_bytes(tx_bytes),
      .out_is_local(tx_is_local), .out_is_mirrored(tx_is_mirrored),
      .out_ready(tx_is_local ? local_advance : mac_is_ready), .busy(tx_is_busy), .*
  );

  uenic_mac_tx #(.DATA_BITS(DATA_BITS)) mac_tx (
      .cut(cuts_wire), .in_valid(tx_valid && !tx_is_local), .in_first(tx_first), .in_last(tx_last),
      .in_data(tx_data), .in_odd_bytes(tx_bytes[LANE_BITS-1:0]), .in_ready(mac_is_ready), .*
  );

  // From the wire, and from our own transmit side, to the host.

  logic [RX_AT_BITS-1:0] oldest_at, after_oldest_at, place_at, freed_at;
  logic [DATA_BITS-1:0] place_data;
  logic place_read_is_busy, rx_is_busy;

  assign {m_axi_awsize, m_axi_awburst, m_axi_bready} = {3'(LANE_BITS), BURST_INCR, 1'b1};

  uenic_receiver #(.DATA_BITS(DATA_BITS), .BUFFER_BYTES(RX_BUFFER_BYTES)) receiver (
      .own_valid(tx_valid && tx_is_local), .own_first(tx_first), .own_last(tx_last),
      .own_data(tx_data), .own_bytes(tx_bytes), .own_is_mirrored(tx_is_mirrored),
      .own_ready(local_advance), .frame_valid(has_frame), .frame_bytes(received_bytes),
      .frame_sealed(received_sealed), .frame_is_mirrored(received_is_mirrored),
      .frame_at(oldest_at), .next_frame_at(after_oldest_at), .frame_released(queue_release),
      .head_read(read_head), .head_index(core_address[7:2]), .read_at(place_at),
      .read_is_busy(place_read_is_busy), .read_data(place_data), .busy(rx_is_busy), .*
  );

  uenic_dma_writer #(.DATA_BITS(DATA_BITS), .AT_BITS(RX_AT_BITS)) writer (
      .queue_address(address), .queue_bytes(bytes),
      .queue_at(queue_release ? after_oldest_at : oldest_at + RX_AT_BITS'(place_offset)),
      .level(writes_level), .word(value), .publish_queued(queue_publish), .read_at(place_at),
      .read_is_busy(place_read_is_busy), .read_data(place_data), .m_axi_berror(m_axi_bresp != OKAY),
      .refused(write_refused), .refused_address(write_refused_address),
      .is_drained(writes_are_drained), .*
  );

  // No pipeline is as long as this count, so none needs to say that it is busy.
  logic [5:0] quiet_cycles;

  assign idle = quiet_cycles[5];

  always_ff @(posedge clk) begin
    if (!idle) quiet_cycles <= quiet_cycles + 1'b1;
    if (rst || stopping != clear || commands_are_busy || fences_are_busy || tx_is_busy || rx_is_busy
        || writes_level != 0 || is_sweeping || is_raising || doorbell_valid || m_axis_tx_tvalid) begin
      quiet_cycles <= '0;
    end
  end
endmodule

`default_nettype wire
