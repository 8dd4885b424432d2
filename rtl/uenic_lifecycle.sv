// Resets, reboots, stops and trials, and the core's `launch` block.

`default_nettype none

module uenic_lifecycle
  import uenic_local_pkg::*;
  import uenic_card_pkg::*;
(
    input wire clk,
    input wire rst,

    // From the host, as pulses.
    input wire       reset_asked,
    input wire       reboot_asked,
    input wire [1:0] reboot_slot,
    input wire       confirm_asked,

    // From the core.
    input wire              launch_write,
    input wire              announces_ready,
    input wire [31:0]       address,
    input wire [31:0]       wdata,
    input wire stop_cause_t core_stop,

    input wire        dma_fault,
    input wire [63:0] dma_fault_address,
    input wire        flushed,
    input wire        otp_loaded,
    input wire [19:0] step_ns,

    output life_t       life,
    // A pulse at each reset and reboot.
    output logic        restart,
    output logic        flush,
    output logic        raise_all,
    output logic        core_rst,
    output logic        launched,
    output logic [12:0] code_pages,

    output logic        staged_program,
    output logic [ 5:0] staged_word,
    output logic [31:0] staged_bits
);
  localparam logic [20:0] NS_PER_MS = 1_000_000;

  launch_launch_t launch;
  assign launch = wdata;
  wire unused_launch = ^{launch.reserved_2, launch.reserved_21};

  // A stop shows only once DMA has ended. Until then this holds its cause.
  stop_cause_t stopping;
  logic core_must_restart;
  logic [31:0] trial_ms;
  logic [19:0] trial_ns;

  wire stops = stopping != NO_STOP && flushed;
  wire is_halted = stopping != NO_STOP || life.stopped;
  wire trial_fails = life.on_trial && (life.stopped || life.trial_left_ms == 0);
  wire reboots = reboot_asked || trial_fails;
  wire [20:0] next_trial_ns = 21'(trial_ns) + 21'(step_ns);

  assign restart = reset_asked || reboots;
  assign launched = life.slot != 0;

  always_ff @(posedge clk) begin
    flush <= rst || life.resetting || is_halted;
    core_rst <= rst || core_must_restart || is_halted || !otp_loaded;
    raise_all <= 1'b0;
    staged_program <= 1'b0;

    // `flushed` counts only once the datapath has seen `flush`.
    if (flush && flushed) life.resetting <= 1'b0;
    if (!life.resetting) core_must_restart <= 1'b0;

    if (announces_ready && !is_halted && !life.resetting) begin
      life.ready <= 1'b1;
      life.interface_version <= wdata;
    end

    if (launch_write && !core_must_restart)
      case (address)
        LAUNCH_TRIAL: trial_ms <= wdata;
        LAUNCH_STAGED_VALUE: staged_bits <= wdata;
        LAUNCH_STAGED_WORD: staged_word <= wdata[5:0];
        LAUNCH_LAUNCH:
        if (launch.slot != 0) begin
          life.booting <= 1'b0;
          life.slot <= launch.slot;
          life.on_trial <= trial_ms != 0;
          life.trial_left_ms <= trial_ms;
          trial_ns <= '0;
          code_pages <= launch.code_pages;
          core_must_restart <= 1'b1;
          // The stores that follow this one must not reach the loaded program.
          core_rst <= 1'b1;
        end
        default: ;
      endcase

    if (life.on_trial) begin
      trial_ns <= 20'(next_trial_ns >= NS_PER_MS ? next_trial_ns - NS_PER_MS : next_trial_ns);
      if (next_trial_ns >= NS_PER_MS) life.trial_left_ms <= life.trial_left_ms - 1'b1;
      if (confirm_asked && !trial_fails) begin
        life.on_trial <= 1'b0;
        life.trial_left_ms <= '0;
        staged_program <= 1'b1;
      end
    end

    if (!is_halted && !core_must_restart)
      if (dma_fault) begin
        stopping <= STOP_DMA_FAULT;
        life.fault_address <= dma_fault_address;
      end else stopping <= core_stop;

    // A reset must not hide a stop, least of all from a trial.
    if ((stops && flush) || (restart && stopping != NO_STOP)) begin
      stopping <= NO_STOP;
      raise_all <= 1'b1;
      life.stopped <= 1'b1;
      life.ready <= 1'b0;
      life.booting <= 1'b0;
      life.interface_version <= '0;
      life.dma_fault <= stopping == STOP_DMA_FAULT;
      life.stop_cause <= stopping;
      life.stop_count <= life.stop_count + 1'b1;
    end

    if (restart) begin
      life.resetting <= 1'b1;
      life.ready <= 1'b0;
      life.interface_version <= '0;
      life.dma_fault <= 1'b0;
      life.fault_address <= '0;
      // With nothing loaded, the boot ROM goes on, or stays stopped.
      if (launched || reboots) begin
        stopping <= NO_STOP;
        life.stopped <= life.on_trial && !reboots && stopping != NO_STOP;
        core_must_restart <= 1'b1;
      end
    end

    if (reboots) begin
      life.boot_reason <= reboot_asked ? BOOT_HOST_ASKED : life.stopped ? BOOT_STOPPED : BOOT_DEADLINE;
      life.asked_slot <= reboot_asked ? reboot_slot : '0;
      life.boot_count <= life.boot_count + 1'b1;
    end

    if (rst) begin
      life <= '0;
      stopping <= NO_STOP;
      core_must_restart <= 1'b1;
      raise_all <= 1'b0;
      staged_program <= 1'b0;
      life.resetting <= 1'b1;
    end

    if (rst || reboots) begin
      // At once, since the old program is no longer confined.
      core_rst <= 1'b1;
      life.booting <= 1'b1;
      life.slot <= '0;
      life.on_trial <= 1'b0;
      life.trial_left_ms <= '0;
      code_pages <= '0;
      trial_ms <= '0;
      staged_bits <= '0;
      staged_word <= '0;
    end
  end
endmodule

`default_nettype wire
