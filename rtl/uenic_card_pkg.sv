// The values that regs/uenic.rdl gives to some of its fields.

package uenic_card_pkg;
  // `control.STOP.CAUSE`.
  typedef enum logic [2:0] {
    NO_STOP,
    STOP_ASKED,
    STOP_WATCHDOG,
    STOP_FAULT,
    STOP_DMA_FAULT
  } stop_cause_t;

  // `boot.CAUSE.REASON`.
  typedef enum logic [1:0] {
    BOOT_POWER_ON,
    BOOT_HOST_ASKED,
    BOOT_DEADLINE,
    BOOT_STOPPED
  } boot_reason_t;

  // What the `control` and `boot` registers show of the card's life.
  typedef struct packed {
    logic resetting;
    logic ready;
    logic dma_fault;
    logic booting;
    logic stopped;
    logic [31:0] interface_version;
    stop_cause_t stop_cause;
    logic [15:0] stop_count;
    logic [63:0] fault_address;
    boot_reason_t boot_reason;
    logic [1:0] asked_slot;
    logic [15:0] boot_count;
    logic [1:0] slot;
    logic on_trial;
    logic [31:0] trial_left_ms;
  } life_t;
endpackage
