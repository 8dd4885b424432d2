// Asks the shell for MSI-X messages, one vector at a time.

`default_nettype none

module uenic_msix #(
    parameter int VECTORS = 16
) (
    input wire clk,
    input wire rst,

    // Only while not `busy`.
    input  wire        raise,
    input  wire  [7:0] raise_vector,
    input  wire        raise_all,
    output logic       busy,

    output logic       msix_valid,
    output logic [7:0] msix_vector,
    input  wire        msix_ready
);
  // The vectors below this are still to be raised.
  logic [7:0] left;

  assign busy = msix_valid || left != 0;

  always_ff @(posedge clk) begin
    if (msix_valid) begin
      msix_valid <= !msix_ready;
    end else if (left != 0) begin
      {msix_valid, msix_vector} <= {1'b1, left - 1'b1};
      left <= left - 1'b1;
    end else begin
      {msix_valid, msix_vector} <= {raise, raise_vector};
    end
    if (raise_all) left <= 8'(VECTORS);
    if (rst) {msix_valid, left} <= '0;
  end
endmodule

`default_nettype wire
