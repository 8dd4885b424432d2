// The core's `system` block: time, sleep, the watchdog, and what follows a fault.

`default_nettype none

module uenic_system
  import uenic_local_pkg::*;
  import uenic_card_pkg::*;
#(
    parameter int CLOCK_PERIOD_PS = 4000
) (
    input wire clk,
    input wire rst,
    // The time goes on through this.
    input wire core_rst,

    input  wire         valid,
    input  wire         write,
    input  wire  [31:0] address,
    input  wire  [31:0] wdata,
    output logic        ready,
    output logic [31:0] rdata,

    input wire [3:0] datapath_events,
    input wire       stalled,
    input wire       launched,
    input wire       fault,

    input  wire  [18:0] skip_ns,
    // How much time this cycle adds.
    output logic [19:0] step_ns,
    // The core waits, and nothing has come to wake it.
    output logic        asleep,
    // The core's timer interrupt.
    output logic        alert,
    output logic        announces_ready,
    // A pulse of anything but NO_STOP.
    output stop_cause_t stop
);
  if (CLOCK_PERIOD_PS < 1000 || CLOCK_PERIOD_PS > 1_000_000) begin : g_check_period
    $error("CLOCK_PERIOD_PS must be from 1,000 to 1,000,000");
  end

  localparam logic [10:0] WATCHDOG_KEY = 11'h5AF;
  localparam int GRACE_CYCLES = 1_000_000_000 / CLOCK_PERIOD_PS;
  localparam int WATCHDOG_CYCLES = 10 * GRACE_CYCLES;
  localparam int COUNT_BITS = $clog2(WATCHDOG_CYCLES + 1);

  logic [63:0] time_ns;
  logic [9:0] time_ps;
  logic [31:0] alarm_ns;
  logic alarm, alarm_is_stale, wakes;
  logic [COUNT_BITS-1:0] cycles_left;
  stop_cause_t pending;

  wire [10:0] next_ps = 11'(time_ps) + 11'(CLOCK_PERIOD_PS % 1000);
  wire carries = CLOCK_PERIOD_PS % 1000 != 0 && next_ps >= 1000;
  assign step_ns = 20'(CLOCK_PERIOD_PS / 1000) + 20'(carries) + 20'(skip_ns);

  always_ff @(posedge clk) begin
    time_ns <= rst ? '0 : time_ns + 64'(step_ns);
    time_ps <= rst ? '0 : 10'(carries ? next_ps - 11'd1000 : next_ps);
  end

  wire stores = valid && write;
  wire sleeps = stores && address == SYSTEM_SLEEP;
  wire has_news = (datapath_events & wdata[3:0]) != 0 || alarm || alert;
  wire [31:0] overdue_ns = time_ns[31:0] - alarm_ns;

  assign asleep = sleeps && !has_news;
  assign ready = sleeps ? wakes : write || !alarm_is_stale;
  assign alert = pending != NO_STOP;
  assign announces_ready = stores && address == SYSTEM_READY;

  always_comb
    case (address)
      SYSTEM_EVENTS: rdata = {27'd0, alarm, datapath_events};
      SYSTEM_TIME_LOW: rdata = time_ns[31:0];
      SYSTEM_TIME_HIGH: rdata = time_ns[63:32];
      default: rdata = '0;
    endcase

  always_ff @(posedge clk) begin
    alarm <= $signed(overdue_ns) >= 0;
    alarm_is_stale <= stores && address == SYSTEM_ALARM;
    wakes <= sleeps && has_news && !alarm_is_stale && !wakes;
    if (stores && address == SYSTEM_ALARM) alarm_ns <= wdata;

    // One counter serves the watchdog, and then the time that is left to record a crash.
    stop <= NO_STOP;
    if (alert) begin
      cycles_left <= cycles_left - 1'b1;
      if (cycles_left == 0) stop <= pending;
    end else if (fault || cycles_left == 0) begin
      pending <= fault ? STOP_FAULT : STOP_WATCHDOG;
      cycles_left <= COUNT_BITS'(GRACE_CYCLES);
    end else if (stores && address == SYSTEM_WATCHDOG && wdata[10:0] == WATCHDOG_KEY) begin
      cycles_left <= COUNT_BITS'(WATCHDOG_CYCLES);
    end else if (launched && !sleeps && !stalled) begin
      cycles_left <= cycles_left - 1'b1;
    end
    if (stores && address == SYSTEM_STOP && wdata[0])
      stop <= alert ? pending : fault ? STOP_FAULT : STOP_ASKED;

    if (core_rst) begin
      alarm_ns <= '0;
      pending <= NO_STOP;
      stop <= NO_STOP;
      cycles_left <= COUNT_BITS'(WATCHDOG_CYCLES);
    end
  end
endmodule

`default_nettype wire
