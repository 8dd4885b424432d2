// Passes a stream on, and says with each frame's last beat whether the frame is `FRAME.SEALED`.

`default_nettype none

module uenic_seal_checker #(
    parameter int DATA_BITS = 64
) (
    input wire clk,
    input wire clear,
    input wire advance,

    input wire                 in_valid,
    input wire                 in_first,
    input wire                 in_last,
    input wire [DATA_BITS-1:0] in_data,
    // The frame's size. It must be right in the last beat.
    input wire [         13:0] in_bytes,
    input wire                 in_tag,

    output logic                 out_valid,
    output logic                 out_first,
    output logic                 out_last,
    output logic [DATA_BITS-1:0] out_data,
    output logic [         13:0] out_bytes,
    output logic                 out_tag,
    // `FRAME.IPV6`, then `FRAME.SEALED`.
    output logic [          1:0] out_sealed
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int ETHERNET_BYTES = 14;
  localparam int IPV4_BYTES = 20;
  localparam int IPV6_BYTES = 40;
  localparam int UDP_BYTES = 8;
  localparam int TRAILER_BYTES = 4;
  localparam logic [7:0] PROTOCOL_UDP = 17;
  localparam int HEADER_OFFSET = 12;
  // IPv6 has its length two bytes later, in the same beat.
  localparam int LENGTH_OFFSET = 16;
  localparam int IPV6_UDP_LENGTH_OFFSET = 58;
  localparam int HEADER_BEATS = IPV6_UDP_LENGTH_OFFSET / BYTES + 1;
  // From the fourth step of the header's checks to the end of `uenic_trailer`.
  localparam int VERDICT_DELAY = 2 + $clog2(BYTES);

  typedef struct packed {
    logic        is_first;
    logic        is_last;
    logic [13:0] bytes;
    logic        tag;
  } about_t;

  // Bytes 12 to 39 of the frame, as IPv4 has them.
  typedef struct packed {
    logic [15:0] ethertype;
    logic [7:0]  version_and_length;
    logic [7:0]  traffic_class;
    logic [15:0] total_bytes;
    logic [15:0] identification;
    logic [1:0]  flags;
    logic [13:0] fragment;
    logic [7:0]  time_to_live;
    logic [7:0]  protocol;
    logic [15:0] checksum;
    logic [63:0] addresses;
    logic [31:0] ports;
    logic [15:0] udp_bytes;
  } header_t;

  localparam int HEADER_BYTES = $bits(header_t) / 8;

  // Two steps: gather the header, then find the trailer. The packet ends where IP says it does.

  header_t header;
  logic [HEADER_BEATS-1:0] later_place;
  logic [1:0] valid;
  about_t [1:0] about;
  logic [1:0][DATA_BITS-1:0] data;
  logic has_length;
  logic [15:0] distance, ipv6_udp_bytes;

  wire [HEADER_BEATS-1:0] place = in_first ? HEADER_BEATS'(1) : later_place;
  wire is_ipv6 = header.ethertype[15];
  wire [7:0] ipv6_next_header = {header.flags, header.fragment[13:8]};
  // IPv4's length counts its own header, and IPv6's does not.
  wire [15:0] length = is_ipv6 ? header.identification : header.total_bytes;
  wire [15:0] uncounted_bytes = is_ipv6 ? 16'(ETHERNET_BYTES + IPV6_BYTES) : 16'(ETHERNET_BYTES);
  wire [15:0] counted_bytes = is_ipv6 ? '0 : 16'(IPV4_BYTES);

  always_ff @(posedge clk) begin
    if (advance) begin
      valid <= {valid[0], in_valid};
      about <= {about[0], in_first, in_last, in_bytes, in_tag};
      data <= {data[0], in_data};
    end
    if (clear) valid <= '0;

    if (advance && in_valid) begin
      later_place <= place << 1;
      has_length <= place[LENGTH_OFFSET/BYTES];
      for (int i = 0; i < HEADER_BYTES; i++) begin
        if (place[(HEADER_OFFSET+i)/BYTES]) begin
          header[8*(HEADER_BYTES-1-i)+:8] <= in_data[8*((HEADER_OFFSET+i)%BYTES)+:8];
        end
      end
      if (place[IPV6_UDP_LENGTH_OFFSET/BYTES]) begin
        ipv6_udp_bytes <= {<<8{in_data[8*(IPV6_UDP_LENGTH_OFFSET%BYTES)+:16]}};
      end
    end
    if (advance && valid[0]) begin
      if (has_length) begin
        distance <= length + (uncounted_bytes - 16'(TRAILER_BYTES + LENGTH_OFFSET / BYTES * BYTES));
      end else begin
        distance <= about[0].is_first ? 16'h7FFF : distance - 16'(BYTES);
      end
    end
  end

  // The header's checks. Those that start with a frame's last beat see all of that frame's header.

  logic [4:0][16:0] pairs;
  logic [1:0][18:0] halves;
  logic [19:0] sum;
  logic [3:0] checks;
  logic [1:0] is_well_formed;
  logic [VERDICT_DELAY-1:0] verdicts;
  // Beside `checks`, then `is_well_formed`, then `verdicts`.
  logic [VERDICT_DELAY+2:0] were_ipv6;

  wire [9:0][15:0] ip_words = header[48+:8*IPV4_BYTES];
  wire unused_ports = ^header.ports;

  always_ff @(posedge clk) begin
    if (advance) begin
      if (valid[0]) begin
        for (int i = 0; i < 5; i++) pairs[i] <= 17'(ip_words[2*i]) + 17'(ip_words[2*i+1]);
        checks <= {
          is_ipv6 ? header.ethertype == 16'h86DD && header.version_and_length[7:4] == 4'd6
                        && ipv6_next_header == PROTOCOL_UDP
                  : header.ethertype == 16'h0800 && header.version_and_length == 8'h45
                        && header.fragment == 0 && header.protocol == PROTOCOL_UDP,
          length >= counted_bytes + 16'(UDP_BYTES + TRAILER_BYTES),
          17'(length) + 17'(uncounted_bytes) <= 17'(about[0].bytes),
          (is_ipv6 ? ipv6_udp_bytes : header.udp_bytes + 16'(IPV4_BYTES)) == length
        };
        were_ipv6[0] <= is_ipv6;
      end
      were_ipv6[VERDICT_DELAY+2:1] <= were_ipv6[VERDICT_DELAY+1:0];
      halves <= {19'(pairs[0]) + 19'(pairs[1]) + 19'(pairs[2]), 19'(pairs[3]) + 19'(pairs[4])};
      sum <= 20'(halves[0]) + 20'(halves[1]);
      is_well_formed <= {is_well_formed[0], &checks};
      // The sum folds to all ones when its two parts are each other's complement.
      verdicts <= {
        verdicts[VERDICT_DELAY-2:0],
        is_well_formed[1] && (were_ipv6[2] || sum[15:0] == ~16'(sum[19:16]))
      };
    end
  end

  // The trailer.

  about_t late;
  logic late_valid, header_is_good, header_is_ipv6, trailer_differs;
  logic [DATA_BITS-1:0] late_data, trailer_mask, trailer;

  uenic_trailer #(.DATA_BITS(DATA_BITS), .TAG_BITS($bits(about_t))) trailers (
      .clk, .clear, .advance, .in_valid(valid[1]), .in_first(about[1].is_first), .in_data(data[1]),
      .in_distance(distance), .in_tag(about[1]), .out_valid(late_valid), .out_data(late_data),
      .out_tag(late), .out_trailer_mask(trailer_mask), .out_trailer(trailer)
  );

  assign out_sealed = header_is_good && !trailer_differs ? {header_is_ipv6, 1'b1} : '0;

  always_ff @(posedge clk) begin
    if (advance) begin
      {out_valid, out_data} <= {late_valid, late_data};
      {out_first, out_last, out_bytes, out_tag} <= late;
      {header_is_good, header_is_ipv6} <= {verdicts[VERDICT_DELAY-1], were_ipv6[VERDICT_DELAY+2]};
      if (late_valid) begin
        trailer_differs <=
            (trailer_differs && !late.is_first) || ((late_data ^ trailer) & trailer_mask) != 0;
      end
    end
    if (clear) out_valid <= 1'b0;
  end
endmodule

`default_nettype wire
