// Works out the CRC-32C trailer of each frame in a stream, and shows it in the lanes where it
// belongs. The CRC covers the frame from its IP source address on, and takes the UDP checksum as zero.
//
// Only one XOR tree feeds back. The lanes past the covered bytes enter it as zeros, and later stages
// run the CRC backwards over them. The stream comes out 4 + log2(DATA_BITS / 8) steps later.

`default_nettype none

module uenic_trailer #(
    parameter int DATA_BITS = 64,
    parameter int TAG_BITS = 1
) (
    input wire clk,
    input wire clear,
    input wire advance,

    input wire                 in_valid,
    input wire                 in_first,
    input wire [DATA_BITS-1:0] in_data,
    // How far the trailer starts after this beat's lane 0; negative once it has started.
    input wire [         15:0] in_distance,
    input wire [ TAG_BITS-1:0] in_tag,

    output logic                 out_valid,
    output logic [DATA_BITS-1:0] out_data,
    output logic [ TAG_BITS-1:0] out_tag,
    // Ones in the bits of `out_data` that the trailer takes up, and what they should hold.
    output logic [DATA_BITS-1:0] out_trailer_mask,
    output logic [DATA_BITS-1:0] out_trailer
);
  localparam int BYTES = DATA_BITS / 8;
  localparam int LANE_BITS = $clog2(BYTES);
  localparam int STAGES = 4 + LANE_BITS;
  localparam logic [31:0] POLYNOMIAL = 32'h82F63B78;
  localparam int ETHERTYPE_OFFSET = 12;
  localparam int IPV4_SOURCE_OFFSET = 26;
  localparam int IPV6_SOURCE_OFFSET = 22;
  // Of the UDP header that follows each.
  localparam int IPV4_CHECKSUM_OFFSET = 40;
  localparam int IPV6_CHECKSUM_OFFSET = 60;
  localparam int HEADER_BEATS = IPV6_CHECKSUM_OFFSET / BYTES + 1;

  typedef logic [31:0] crc_t;
  typedef logic [31:0][DATA_BITS-1:0] matrix_t;

  function automatic crc_t stepped(crc_t crc, int steps);
    for (int i = 0; i < steps; i++) crc = (crc >> 1) ^ (crc[0] ? POLYNOMIAL : '0);
    for (int i = 0; i > steps; i--) crc = crc[31] ? {crc[30:0] ^ POLYNOMIAL[30:0], 1'b1} : crc << 1;
    return crc;
  endfunction

  // Row `r` selects the inputs of bit `r` of the CRC, `steps` bits after the first input entered it.
  function automatic matrix_t matrix(int inputs, int steps);
    matrix_t rows = matrix_t'(0);
    crc_t column = stepped(1, steps);
    for (int i = 0; i < inputs; i++) begin
      for (int r = 0; r < 32; r++) rows[r][i] = column[r];
      column = stepped(column, -1);
    end
    return rows;
  endfunction

  // The state is kept one byte back, as the trailer's first beat always has a lane of zeros.
  localparam matrix_t ABSORB = matrix(DATA_BITS, DATA_BITS - 8);
  localparam matrix_t CARRY = matrix(32, DATA_BITS);

  typedef struct packed {
    logic                 is_first;
    logic                 starts_trailer;
    logic [LANE_BITS-1:0] trailer_lane;
    logic [BYTES-1:0]     trailer_lanes;
    logic [TAG_BITS-1:0]  tag;
    logic [DATA_BITS-1:0] data;
  } beat_t;

  logic [STAGES-1:0] valid;
  beat_t beats[STAGES];

  // One bit for each of a frame's first beats.
  logic [HEADER_BEATS-1:0] later_place;
  logic [2:0] spilled_lanes;
  logic was_ipv6;
  logic [DATA_BITS-1:0] covered;
  crc_t absorbed, trailer;
  crc_t crcs[LANE_BITS+1];

  wire [HEADER_BEATS-1:0] place = in_first ? HEADER_BEATS'(1) : later_place;
  // The top bit tells the two types apart. Nothing before the type is covered in either.
  wire is_ipv6 = place[ETHERTYPE_OFFSET/BYTES] ? in_data[8*(ETHERTYPE_OFFSET%BYTES)+7] : was_ipv6;
  wire starts_trailer = in_distance[15:LANE_BITS] == 0;
  wire [LANE_BITS-1:0] lane = in_distance[LANE_BITS-1:0];
  wire [BYTES+2:0] trailer_lanes =
      starts_trailer ? (BYTES + 3)'(4'hF) << lane : (BYTES + 3)'(in_first ? '0 : spilled_lanes);

  // Whether lane `i` of this beat is one of the frame's bytes from `from` up to `to`.
  function automatic logic is_within(int i, int from, int to);
    logic found = 1'b0;
    for (int beat = 0; beat < HEADER_BEATS; beat++) begin
      if (beat * BYTES + i >= from && beat * BYTES + i < to) found |= place[beat];
    end
    return found;
  endfunction

  function automatic logic is_left_out(int i, int source, int checksum);
    return is_within(i, 0, source) || is_within(i, checksum, checksum + 2);
  endfunction

  always_ff @(posedge clk) begin
    if (advance) begin
      valid <= {valid[STAGES-2:0], in_valid};
      beats[0] <= {in_first, starts_trailer, lane, trailer_lanes[BYTES-1:0], in_tag, in_data};
      for (int i = 1; i < STAGES; i++) beats[i] <= beats[i-1];
    end
    if (clear) valid <= '0;

    if (advance && in_valid) begin
      later_place <= place << 1;
      was_ipv6 <= is_ipv6;
      spilled_lanes <= trailer_lanes[BYTES+:3];
      for (int i = 0; i < BYTES; i++) begin
        if ((starts_trailer && i >= int'(lane))
            || (is_ipv6 ? is_left_out(i, IPV6_SOURCE_OFFSET, IPV6_CHECKSUM_OFFSET)
                        : is_left_out(i, IPV4_SOURCE_OFFSET, IPV4_CHECKSUM_OFFSET))) begin
          covered[8*i+:8] <= '0;
        end else begin
          // Inverting the first four bytes has the effect of a CRC that starts as all ones.
          covered[8*i+:8] <= in_data[8*i+:8]
              ^ {8{is_ipv6 ? is_within(i, IPV6_SOURCE_OFFSET, IPV6_SOURCE_OFFSET + 4)
                           : is_within(i, IPV4_SOURCE_OFFSET, IPV4_SOURCE_OFFSET + 4)}};
        end
      end
    end
    if (advance && valid[0]) begin
      for (int r = 0; r < 32; r++) absorbed[r] <= ^(covered & ABSORB[r]);
    end
    if (advance && valid[1]) begin
      for (int r = 0; r < 32; r++) begin
        crcs[0][r] <= absorbed[r] ^ (!beats[1].is_first && ^(crcs[0] & CARRY[r][31:0]));
      end
    end
  end

  for (genvar k = 0; k < LANE_BITS; k++) begin : g_back
    localparam matrix_t BACK = matrix(32, -8 * 2 ** k);

    always_ff @(posedge clk) begin
      if (advance && valid[2+k] && beats[2+k].starts_trailer) begin
        for (int r = 0; r < 32; r++) begin
          crcs[k+1][r] <= beats[2+k].trailer_lane[k] ? crcs[k][r] : ^(crcs[k] & BACK[r][31:0]);
        end
      end
    end
  end

  // Most significant byte first, and turned so that each byte is in the right lane of a word.
  always_ff @(posedge clk) begin
    if (advance && valid[STAGES-2] && beats[STAGES-2].starts_trailer) begin
      for (int i = 0; i < 4; i++) begin
        trailer[8*i+:8] <= ~crcs[LANE_BITS][{~(2'(i) - beats[STAGES-2].trailer_lane[1:0]), 3'd0}+:8];
      end
    end
  end

  assign out_valid = valid[STAGES-1];
  assign out_data = beats[STAGES-1].data;
  assign out_tag = beats[STAGES-1].tag;
  assign out_trailer = {(BYTES / 4) {trailer}};
  for (genvar i = 0; i < BYTES; i++) begin : g_mask
    assign out_trailer_mask[8*i+:8] = {8{beats[STAGES-1].trailer_lanes[i]}};
  end
endmodule

`default_nettype wire
