// Exchanges one byte at a time in SPI mode 0.

`default_nettype none

module uenic_spi #(
    parameter int HALF_PERIOD_CYCLES = 2
) (
    input wire clk,
    input wire rst,

    // Only while not busy.
    input  wire        start,
    input  wire  [7:0] sent,
    output logic       busy,
    // From the end of `busy` until the next `start`.
    output logic [7:0] received,

    output logic spi_sck,
    output logic spi_mosi,
    input  wire  spi_miso
);
  if (HALF_PERIOD_CYCLES < 1 || HALF_PERIOD_CYCLES > 256) begin : g_check_period
    $error("HALF_PERIOD_CYCLES must be from 1 to 256");
  end

  logic [7:0] cycles;
  logic [2:0] bits;

  assign spi_mosi = received[7];

  always_ff @(posedge clk)
    if (rst) begin
      busy <= 1'b0;
      spi_sck <= 1'b0;
    end else if (start) begin
      busy <= 1'b1;
      received <= sent;
      cycles <= '0;
      bits <= '0;
    end else if (busy && cycles != 8'(HALF_PERIOD_CYCLES - 1)) begin
      cycles <= cycles + 1'b1;
    end else if (busy) begin
      cycles  <= '0;
      spi_sck <= !spi_sck;
      // Sampling as the clock falls gives the chip a whole period to answer.
      if (spi_sck) begin
        received <= {received[6:0], spi_miso};
        bits <= bits + 1'b1;
        busy <= bits != 3'd7;
      end
    end
endmodule

`default_nettype wire
