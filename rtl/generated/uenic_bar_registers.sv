// Generated from uenic.rdl by `cargo xtask regs`. Edit that file, not this one.

`default_nettype none

module uenic_bar_registers
  import uenic_bar_pkg::*;
(
    input  wire               clk,
    input  wire               rst,
    // Returns the registers that are not sticky to their reset values.
    input  wire               restart,
    input  wire               read,
    input  wire               write,
    input  wire        [31:0] offset,
    input  wire        [31:0] wdata,
    // On the cycle after `read`.
    output logic       [31:0] rdata,
    input  wire bar_inputs_t  inputs,
    output bar_outputs_t      outputs
);

  logic [31:0] identity_scratch_value;
  always_ff @(posedge clk)
    if (rst || restart) identity_scratch_value <= 32'h0;
    else if (write && offset == IDENTITY_SCRATCH) identity_scratch_value <= wdata[31:0];

  assign outputs.control_reset_written = write && offset == CONTROL_RESET;
  assign outputs.control_reset_request = wdata[0];

  logic [31:0] admin_address_low_value;
  always_ff @(posedge clk)
    if (rst || restart) admin_address_low_value <= 32'h0;
    else if (write && offset == ADMIN_ADDRESS_LOW) admin_address_low_value <= wdata[31:0];
  assign outputs.admin_address_low_value = admin_address_low_value;

  logic [31:0] admin_address_high_value;
  always_ff @(posedge clk)
    if (rst || restart) admin_address_high_value <= 32'h0;
    else if (write && offset == ADMIN_ADDRESS_HIGH) admin_address_high_value <= wdata[31:0];
  assign outputs.admin_address_high_value = admin_address_high_value;

  logic [31:0] port_mac_low_value;
  always_ff @(posedge clk)
    if (rst) port_mac_low_value <= 32'h0;
    else if (write && offset == PORT_MAC_LOW) port_mac_low_value <= wdata[31:0];
  assign outputs.port_mac_low_value = port_mac_low_value;

  logic [15:0] port_mac_high_value;
  always_ff @(posedge clk)
    if (rst) port_mac_high_value <= 16'h0;
    else if (write && offset == PORT_MAC_HIGH) port_mac_high_value <= wdata[15:0];
  assign outputs.port_mac_high_value = port_mac_high_value;

  logic [31:0] port_ipv4_value;
  always_ff @(posedge clk)
    if (rst) port_ipv4_value <= 32'h0;
    else if (write && offset == PORT_IPV4) port_ipv4_value <= wdata[31:0];
  assign outputs.port_ipv4_value = port_ipv4_value;

  logic [15:0] port_link_mtu;
  always_ff @(posedge clk)
    if (rst) port_link_mtu <= 16'h2328;
    else if (write && offset == PORT_LINK) port_link_mtu <= wdata[15:0];
  assign outputs.port_link_mtu = port_link_mtu;
  logic [5:0] port_link_prefix_len;
  always_ff @(posedge clk)
    if (rst) port_link_prefix_len <= 6'h0;
    else if (write && offset == PORT_LINK) port_link_prefix_len <= wdata[21:16];
  assign outputs.port_link_prefix_len = port_link_prefix_len;

  logic [31:0] port_gateway_value;
  always_ff @(posedge clk)
    if (rst) port_gateway_value <= 32'h0;
    else if (write && offset == PORT_GATEWAY) port_gateway_value <= wdata[31:0];
  assign outputs.port_gateway_value = port_gateway_value;

  logic [11:0] port_vlan_id;
  always_ff @(posedge clk)
    if (rst) port_vlan_id <= 12'h0;
    else if (write && offset == PORT_VLAN) port_vlan_id <= wdata[11:0];
  assign outputs.port_vlan_id = port_vlan_id;

  logic [31:0] param_window_bytes;
  always_ff @(posedge clk)
    if (rst) param_window_bytes <= 32'h80000;
    else if (write && offset == PARAM_WINDOW) param_window_bytes <= wdata[31:0];

  logic [31:0] param_initial_timeout_ns;
  always_ff @(posedge clk)
    if (rst) param_initial_timeout_ns <= 32'h30D40;
    else if (write && offset == PARAM_INITIAL_TIMEOUT) param_initial_timeout_ns <= wdata[31:0];

  logic [31:0] param_min_timeout_ns;
  always_ff @(posedge clk)
    if (rst) param_min_timeout_ns <= 32'hC350;
    else if (write && offset == PARAM_MIN_TIMEOUT) param_min_timeout_ns <= wdata[31:0];

  logic [31:0] param_ack_delay_ns;
  always_ff @(posedge clk)
    if (rst) param_ack_delay_ns <= 32'h3E80;
    else if (write && offset == PARAM_ACK_DELAY) param_ack_delay_ns <= wdata[31:0];

  logic [31:0] param_ack_bytes_bytes;
  always_ff @(posedge clk)
    if (rst) param_ack_bytes_bytes <= 32'h8000;
    else if (write && offset == PARAM_ACK_BYTES) param_ack_bytes_bytes <= wdata[31:0];

  logic [15:0] param_paths_count;
  always_ff @(posedge clk)
    if (rst) param_paths_count <= 16'h100;
    else if (write && offset == PARAM_PATHS) param_paths_count <= wdata[15:0];

  logic [5:0] param_dscp_data;
  always_ff @(posedge clk)
    if (rst) param_dscp_data <= 6'h0;
    else if (write && offset == PARAM_DSCP) param_dscp_data <= wdata[5:0];
  logic [5:0] param_dscp_control;
  always_ff @(posedge clk)
    if (rst) param_dscp_control <= 6'h0;
    else if (write && offset == PARAM_DSCP) param_dscp_control <= wdata[13:8];
  logic [5:0] param_dscp_trimmed;
  always_ff @(posedge clk)
    if (rst) param_dscp_trimmed <= 6'hB;
    else if (write && offset == PARAM_DSCP) param_dscp_trimmed <= wdata[21:16];
  logic [5:0] param_dscp_trimmed_last_hop;
  always_ff @(posedge clk)
    if (rst) param_dscp_trimmed_last_hop <= 6'hF;
    else if (write && offset == PARAM_DSCP) param_dscp_trimmed_last_hop <= wdata[29:24];

  logic [31:0] param_trial_deadline_ms;
  always_ff @(posedge clk)
    if (rst) param_trial_deadline_ms <= 32'h1D4C0;
    else if (write && offset == PARAM_TRIAL_DEADLINE) param_trial_deadline_ms <= wdata[31:0];

  logic [1:0] param_congestion_algorithm;
  always_ff @(posedge clk)
    if (rst) param_congestion_algorithm <= 2'h1;
    else if (write && offset == PARAM_CONGESTION) param_congestion_algorithm <= wdata[1:0];
  logic [1:0] param_congestion_path_selection;
  always_ff @(posedge clk)
    if (rst) param_congestion_path_selection <= 2'h3;
    else if (write && offset == PARAM_CONGESTION) param_congestion_path_selection <= wdata[5:4];

  logic [31:0] param_base_round_trip_ns;
  always_ff @(posedge clk)
    if (rst) param_base_round_trip_ns <= 32'h0;
    else if (write && offset == PARAM_BASE_ROUND_TRIP) param_base_round_trip_ns <= wdata[31:0];

  logic [31:0] ipv6_address_0_value;
  always_ff @(posedge clk)
    if (rst) ipv6_address_0_value <= 32'h0;
    else if (write && offset == IPV6_ADDRESS_0) ipv6_address_0_value <= wdata[31:0];

  logic [31:0] ipv6_address_1_value;
  always_ff @(posedge clk)
    if (rst) ipv6_address_1_value <= 32'h0;
    else if (write && offset == IPV6_ADDRESS_1) ipv6_address_1_value <= wdata[31:0];

  logic [31:0] ipv6_address_2_value;
  always_ff @(posedge clk)
    if (rst) ipv6_address_2_value <= 32'h0;
    else if (write && offset == IPV6_ADDRESS_2) ipv6_address_2_value <= wdata[31:0];

  logic [31:0] ipv6_address_3_value;
  always_ff @(posedge clk)
    if (rst) ipv6_address_3_value <= 32'h0;
    else if (write && offset == IPV6_ADDRESS_3) ipv6_address_3_value <= wdata[31:0];

  logic [31:0] ipv6_gateway_0_value;
  always_ff @(posedge clk)
    if (rst) ipv6_gateway_0_value <= 32'h0;
    else if (write && offset == IPV6_GATEWAY_0) ipv6_gateway_0_value <= wdata[31:0];

  logic [31:0] ipv6_gateway_1_value;
  always_ff @(posedge clk)
    if (rst) ipv6_gateway_1_value <= 32'h0;
    else if (write && offset == IPV6_GATEWAY_1) ipv6_gateway_1_value <= wdata[31:0];

  logic [31:0] ipv6_gateway_2_value;
  always_ff @(posedge clk)
    if (rst) ipv6_gateway_2_value <= 32'h0;
    else if (write && offset == IPV6_GATEWAY_2) ipv6_gateway_2_value <= wdata[31:0];

  logic [31:0] ipv6_gateway_3_value;
  always_ff @(posedge clk)
    if (rst) ipv6_gateway_3_value <= 32'h0;
    else if (write && offset == IPV6_GATEWAY_3) ipv6_gateway_3_value <= wdata[31:0];

  logic [7:0] ipv6_prefix_len;
  always_ff @(posedge clk)
    if (rst) ipv6_prefix_len <= 8'h0;
    else if (write && offset == IPV6_PREFIX) ipv6_prefix_len <= wdata[7:0];

  assign outputs.boot_reboot_written = write && offset == BOOT_REBOOT;
  assign outputs.boot_reboot_slot = wdata[1:0];
  assign outputs.boot_reboot_key = wdata[31:16];

  assign outputs.boot_confirm_written = write && offset == BOOT_CONFIRM;
  assign outputs.boot_confirm_key = wdata[31:16];

  assign outputs.flash_command_written = write && offset == FLASH_COMMAND;
  assign outputs.flash_command_operation = wdata[1:0];
  assign outputs.flash_command_page = wdata[23:8];
  assign outputs.flash_command_key = wdata[31:24];

  logic [31:0] otp_value_bits;
  always_ff @(posedge clk)
    if (rst) otp_value_bits <= 32'h0;
    else if (write && offset == OTP_VALUE) otp_value_bits <= wdata[31:0];
  assign outputs.otp_value_bits = otp_value_bits;

  assign outputs.otp_program_written = write && offset == OTP_PROGRAM;
  assign outputs.otp_program_word = wdata[5:0];
  assign outputs.otp_program_key = wdata[31:16];

  assign outputs.doorbell_ring_written = write && offset == DOORBELL_RING;
  assign outputs.doorbell_ring_number = wdata[9:0];

  always_ff @(posedge clk)
    if (read) begin
      rdata <= '0;
      case (offset)
        IDENTITY_MAGIC: begin
          rdata[31:0] <= 32'h55454E43;
        end
        IDENTITY_VERSION: begin
          rdata[15:0] <= 16'h1;
          rdata[31:16] <= 16'h1;
        end
        IDENTITY_BOARD: begin
          rdata[31:0] <= inputs.identity_board_id;
        end
        IDENTITY_CAPABILITIES: begin
          rdata[7:0] <= inputs.identity_capabilities_vectors;
          rdata[8] <= inputs.identity_capabilities_crc;
          rdata[9] <= inputs.identity_capabilities_vlan;
          rdata[10] <= inputs.identity_capabilities_mirror;
          rdata[11] <= inputs.identity_capabilities_ipv6;
        end
        IDENTITY_SCRATCH: begin
          rdata[31:0] <= identity_scratch_value;
        end
        IDENTITY_MEMORY: begin
          rdata[31:0] <= inputs.identity_memory_bytes;
        end
        IDENTITY_BUILD: begin
          rdata[31:0] <= inputs.identity_build_hash;
        end
        CONTROL_STATUS: begin
          rdata[0] <= inputs.control_status_resetting;
          rdata[1] <= inputs.control_status_ready;
          rdata[2] <= inputs.control_status_dma_fault;
          rdata[3] <= inputs.control_status_link_up;
          rdata[4] <= inputs.control_status_booting;
          rdata[5] <= inputs.control_status_stopped;
        end
        CONTROL_INTERFACE: begin
          rdata[15:0] <= inputs.control_interface_minor;
          rdata[31:16] <= inputs.control_interface_major;
        end
        CONTROL_STOP: begin
          rdata[2:0] <= inputs.control_stop_cause;
          rdata[31:16] <= inputs.control_stop_count;
        end
        CONTROL_FAULT_ADDRESS_LOW: begin
          rdata[31:0] <= inputs.control_fault_address_low_value;
        end
        CONTROL_FAULT_ADDRESS_HIGH: begin
          rdata[31:0] <= inputs.control_fault_address_high_value;
        end
        ADMIN_ADDRESS_LOW: begin
          rdata[31:0] <= admin_address_low_value;
        end
        ADMIN_ADDRESS_HIGH: begin
          rdata[31:0] <= admin_address_high_value;
        end
        PORT_MAC_LOW: begin
          rdata[31:0] <= port_mac_low_value;
        end
        PORT_MAC_HIGH: begin
          rdata[15:0] <= port_mac_high_value;
        end
        PORT_IPV4: begin
          rdata[31:0] <= port_ipv4_value;
        end
        PORT_LINK: begin
          rdata[15:0] <= port_link_mtu;
          rdata[21:16] <= port_link_prefix_len;
        end
        PORT_SPEED: begin
          rdata[31:0] <= inputs.port_speed_mbps;
        end
        PORT_OVERRUNS: begin
          rdata[31:0] <= inputs.port_overruns_frames;
        end
        PORT_GATEWAY: begin
          rdata[31:0] <= port_gateway_value;
        end
        PORT_VLAN: begin
          rdata[11:0] <= port_vlan_id;
        end
        PORT_DISCARDS: begin
          rdata[31:0] <= inputs.port_discards_frames;
        end
        PARAM_WINDOW: begin
          rdata[31:0] <= param_window_bytes;
        end
        PARAM_INITIAL_TIMEOUT: begin
          rdata[31:0] <= param_initial_timeout_ns;
        end
        PARAM_MIN_TIMEOUT: begin
          rdata[31:0] <= param_min_timeout_ns;
        end
        PARAM_ACK_DELAY: begin
          rdata[31:0] <= param_ack_delay_ns;
        end
        PARAM_ACK_BYTES: begin
          rdata[31:0] <= param_ack_bytes_bytes;
        end
        PARAM_PATHS: begin
          rdata[15:0] <= param_paths_count;
        end
        PARAM_DSCP: begin
          rdata[5:0] <= param_dscp_data;
          rdata[13:8] <= param_dscp_control;
          rdata[21:16] <= param_dscp_trimmed;
          rdata[29:24] <= param_dscp_trimmed_last_hop;
        end
        PARAM_TRIAL_DEADLINE: begin
          rdata[31:0] <= param_trial_deadline_ms;
        end
        PARAM_CONGESTION: begin
          rdata[1:0] <= param_congestion_algorithm;
          rdata[5:4] <= param_congestion_path_selection;
        end
        PARAM_BASE_ROUND_TRIP: begin
          rdata[31:0] <= param_base_round_trip_ns;
        end
        IPV6_ADDRESS_0: begin
          rdata[31:0] <= ipv6_address_0_value;
        end
        IPV6_ADDRESS_1: begin
          rdata[31:0] <= ipv6_address_1_value;
        end
        IPV6_ADDRESS_2: begin
          rdata[31:0] <= ipv6_address_2_value;
        end
        IPV6_ADDRESS_3: begin
          rdata[31:0] <= ipv6_address_3_value;
        end
        IPV6_GATEWAY_0: begin
          rdata[31:0] <= ipv6_gateway_0_value;
        end
        IPV6_GATEWAY_1: begin
          rdata[31:0] <= ipv6_gateway_1_value;
        end
        IPV6_GATEWAY_2: begin
          rdata[31:0] <= ipv6_gateway_2_value;
        end
        IPV6_GATEWAY_3: begin
          rdata[31:0] <= ipv6_gateway_3_value;
        end
        IPV6_PREFIX: begin
          rdata[7:0] <= ipv6_prefix_len;
        end
        BOOT_CAUSE: begin
          rdata[1:0] <= inputs.boot_cause_reason;
          rdata[5:4] <= inputs.boot_cause_slot;
          rdata[31:16] <= inputs.boot_cause_count;
        end
        BOOT_STATE: begin
          rdata[1:0] <= inputs.boot_state_slot;
          rdata[2] <= inputs.boot_state_on_trial;
        end
        BOOT_TRIAL_LEFT: begin
          rdata[31:0] <= inputs.boot_trial_left_ms;
        end
        FLASH_STATUS: begin
          rdata[0] <= inputs.flash_status_busy;
          rdata[1] <= inputs.flash_status_refused;
        end
        FLASH_SIZE: begin
          rdata[31:0] <= inputs.flash_size_bytes;
        end
        OTP_VALUE: begin
          rdata[31:0] <= otp_value_bits;
        end
        default: ;
      endcase
    end
endmodule

`default_nettype wire
