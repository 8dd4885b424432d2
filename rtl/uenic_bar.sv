// BAR 0: the generated registers, the three windows, and who may write what.

`default_nettype none

module uenic_bar
  import uenic_bar_pkg::*;
  import uenic_card_pkg::*;
#(
    parameter int MEMORY_BYTES = 256 << 10,
    parameter int FLASH_BYTES = 1 << 20,
    parameter int SPI_HALF_PERIOD_CYCLES = 2,
    parameter int VECTORS = 16,
    parameter logic [31:0] BOARD_ID = 1,
    parameter logic [31:0] BUILD_HASH = 0
) (
    input wire clk,
    input wire rst,
    input wire restart,

    input  wire         read,
    input  wire         write,
    input  wire         from_core,
    input  wire  [14:0] offset,
    input  wire  [31:0] wdata,
    output logic [31:0] rdata,

    input  wire life_t life,
    output logic       reset_asked,
    output logic       reboot_asked,
    output logic [1:0] reboot_slot,
    output logic       confirm_asked,

    input  wire         staged_program,
    input  wire  [ 5:0] staged_word,
    input  wire  [31:0] staged_bits,
    output logic        otp_loaded,
    input  wire  [31:0] retained_rdata,

    input  wire         link_up,
    input  wire  [31:0] link_mbps,
    input  wire  [ 1:0] overrun,
    input  wire         discard,
    output logic [15:0] mtu,
    output logic [11:0] vlan_id,
    output logic        doorbell_valid,
    output logic [ 9:0] doorbell_number,

    output logic flash_idle,
    output logic spi_cs_n,
    output logic spi_sck,
    output logic spi_mosi,
    input  wire  spi_miso
);
  localparam logic [15:0] REBOOT_KEY = 16'hB007;
  localparam logic [15:0] CONFIRM_KEY = 16'hC0F1;
  localparam logic [15:0] OTP_KEY = 16'hF05E;
  localparam logic [7:0] FLASH_KEY = 8'hF1;

  function automatic logic is_in(logic [31:0] base, logic [31:0] size);
    return (32'(offset) & ~(size - 1)) == base;
  endfunction

  bar_inputs_t shown;
  bar_outputs_t written;
  logic [31:0] register_rdata, page_rdata, otp_rdata, overruns, discards;
  logic flash_busy, flash_refused, otp_locked;

  wire in_page = is_in(FLASH_PAGE, FLASH_PAGE_BYTES);
  wire is_storage = in_page || 32'(offset) inside {FLASH_COMMAND, OTP_VALUE, OTP_PROGRAM};
  // Only the boot ROM's writes come from the core, and while it runs the storage is its own.
  wire is_allowed = write && (from_core || !life.booting || !is_storage);
  wire programs_otp = written.otp_program_written && written.otp_program_key == OTP_KEY
      && (from_core || !otp_locked);

  uenic_bar_registers registers (
      .write  (is_allowed),
      .offset (32'(offset)),
      .rdata  (register_rdata),
      .inputs (shown),
      .outputs(written),
      .*
  );

  uenic_flash #(
      .FLASH_BYTES(FLASH_BYTES),
      .SPI_HALF_PERIOD_CYCLES(SPI_HALF_PERIOD_CYCLES),
      .BOARD_ID(BOARD_ID)
  ) flash (
      .start(written.flash_command_written && written.flash_command_key == FLASH_KEY),
      .operation(written.flash_command_operation),
      .page(written.flash_command_page),
      .busy(flash_busy),
      .refused(flash_refused),
      .word(offset[7:2]),
      .page_write(is_allowed && in_page),
      .page_wdata(wdata),
      .otp_program(staged_program || programs_otp),
      .otp_word(staged_program ? staged_word : written.otp_program_word),
      .otp_bits(staged_program ? staged_bits : written.otp_value_bits),
      .idle(flash_idle),
      .*
  );

  assign reset_asked = written.control_reset_written && written.control_reset_request;
  assign reboot_asked = written.boot_reboot_written && written.boot_reboot_key == REBOOT_KEY;
  assign reboot_slot = written.boot_reboot_slot;
  assign confirm_asked = written.boot_confirm_written && written.boot_confirm_key == CONFIRM_KEY;
  assign doorbell_valid = written.doorbell_ring_written;
  assign doorbell_number = written.doorbell_ring_number;
  assign mtu = written.port_link_mtu;
  assign vlan_id = written.port_vlan_id;

  // Only the firmware needs these, and it reads them as the host does.
  wire unused_settings = ^{
    written.admin_address_low_value,
    written.admin_address_high_value,
    written.port_mac_low_value,
    written.port_mac_high_value,
    written.port_ipv4_value,
    written.port_link_prefix_len,
    written.port_gateway_value
  };

  always_ff @(posedge clk) begin
    overruns <= rst ? '0 : overruns + 32'(overrun);
    discards <= rst ? '0 : discards + 32'(discard);
  end

  // `offset` stays for the cycle of the answer.
  assign rdata = is_in(RETAINED, RETAINED_BYTES) ? retained_rdata
               : is_in(OTP_WORDS, OTP_WORDS_BYTES) ? otp_rdata
               : in_page ? page_rdata : register_rdata;

  assign shown = '{
          identity_board_id: BOARD_ID,
          identity_capabilities_vectors: 8'(VECTORS),
          identity_capabilities_crc: 1'b1,
          identity_capabilities_vlan: 1'b1,
          identity_capabilities_mirror: 1'b1,
          identity_capabilities_ipv6: 1'b1,
          identity_memory_bytes: MEMORY_BYTES,
          identity_build_hash: BUILD_HASH,
          control_status_resetting: life.resetting,
          control_status_ready: life.ready,
          control_status_dma_fault: life.dma_fault,
          control_status_link_up: link_up,
          control_status_booting: life.booting,
          control_status_stopped: life.stopped,
          control_interface_minor: life.interface_version[15:0],
          control_interface_major: life.interface_version[31:16],
          control_stop_cause: life.stop_cause,
          control_stop_count: life.stop_count,
          control_fault_address_low_value: life.fault_address[31:0],
          control_fault_address_high_value: life.fault_address[63:32],
          port_speed_mbps: link_mbps,
          port_overruns_frames: overruns,
          port_discards_frames: discards,
          boot_cause_reason: life.boot_reason,
          boot_cause_slot: life.asked_slot,
          boot_cause_count: life.boot_count,
          boot_state_slot: life.slot,
          boot_state_on_trial: life.on_trial,
          boot_trial_left_ms: life.trial_left_ms,
          flash_status_busy: flash_busy,
          flash_status_refused: flash_refused,
          flash_size_bytes: FLASH_BYTES
      };
endmodule

`default_nettype wire
