// Generated from local.rdl by `cargo xtask regs`. Edit that file, not this one.

package uenic_local_pkg;
  /* verilator lint_off UNUSEDPARAM */
  localparam logic [31:0] ROM = 32'h00000000;
  localparam logic [31:0] ROM_BYTES = 32'h00010000;
  localparam logic [31:0] RAM = 32'h10000000;
  localparam logic [31:0] RAM_BYTES = 32'h00100000;
  localparam logic [31:0] BAR = 32'h80000000;
  localparam logic [31:0] BAR_BYTES = 32'h00008000;
  localparam logic [31:0] RETAINED = 32'h80010000;
  localparam logic [31:0] RETAINED_BYTES = 32'h00002000;
  localparam logic [31:0] HEAD = 32'hFFFFF800;
  localparam logic [31:0] HEAD_BYTES = 32'h00000100;
  localparam logic [31:0] FETCHED = 32'hFFFFFC00;
  localparam logic [31:0] FETCHED_BYTES = 32'h00000400;
  localparam logic [31:0] LAUNCH_TRIAL = 32'hFFFFF900;
  localparam logic [31:0] LAUNCH_STAGED_VALUE = 32'hFFFFF904;
  localparam logic [31:0] LAUNCH_STAGED_WORD = 32'hFFFFF908;
  localparam logic [31:0] LAUNCH_LAUNCH = 32'hFFFFF90C;
  localparam logic [31:0] SYSTEM_EVENTS = 32'hFFFFF940;
  localparam logic [31:0] SYSTEM_SLEEP = 32'hFFFFF944;
  localparam logic [31:0] SYSTEM_TIME_LOW = 32'hFFFFF948;
  localparam logic [31:0] SYSTEM_TIME_HIGH = 32'hFFFFF94C;
  localparam logic [31:0] SYSTEM_ALARM = 32'hFFFFF950;
  localparam logic [31:0] SYSTEM_WATCHDOG = 32'hFFFFF954;
  localparam logic [31:0] SYSTEM_READY = 32'hFFFFF958;
  localparam logic [31:0] SYSTEM_STOP = 32'hFFFFF95C;
  localparam logic [31:0] DATAPATH_ADDRESS_LOW = 32'hFFFFF980;
  localparam logic [31:0] DATAPATH_ADDRESS_HIGH = 32'hFFFFF984;
  localparam logic [31:0] DATAPATH_HEAD = 32'hFFFFF988;
  localparam logic [31:0] DATAPATH_TRANSMIT = 32'hFFFFF98C;
  localparam logic [31:0] DATAPATH_DATA = 32'hFFFFF990;
  localparam logic [31:0] DATAPATH_PUBLISH = 32'hFFFFF994;
  localparam logic [31:0] DATAPATH_INTERRUPT = 32'hFFFFF998;
  localparam logic [31:0] DATAPATH_FETCH = 32'hFFFFF99C;
  localparam logic [31:0] DATAPATH_FETCH_TAKEN = 32'hFFFFF9A0;
  localparam logic [31:0] DATAPATH_FRAME = 32'hFFFFF9A4;
  localparam logic [31:0] DATAPATH_PLACE = 32'hFFFFF9A8;
  localparam logic [31:0] DATAPATH_RELEASE = 32'hFFFFF9AC;
  localparam logic [31:0] DATAPATH_DOORBELL = 32'hFFFFF9B0;
  localparam logic [31:0] DATAPATH_DOORBELL_TAKEN = 32'hFFFFF9B4;
  localparam logic [31:0] DATAPATH_MIRROR = 32'hFFFFF9B8;
  localparam logic [31:0] DATAPATH_DATA_TRIM = 32'hFFFFF9BC;
  /* verilator lint_on UNUSEDPARAM */

  typedef struct packed {
    logic [10:0] reserved_21;
    logic [12:0] code_pages;
    logic [5:0] reserved_2;
    logic [1:0] slot;
  } launch_launch_t;

  typedef struct packed {
    logic [26:0] reserved_5;
    logic alarm;
    logic room;
    logic doorbell;
    logic fetched;
    logic frame;
  } system_events_t;

  typedef struct packed {
    logic [9:0] reserved_22;
    logic [1:0] trim;
    logic reserved_19;
    logic fenced;
    logic loop_back;
    logic seal;
    logic [1:0] reserved_14;
    logic [13:0] bytes;
  } datapath_transmit_t;

  typedef struct packed {
    logic [12:0] reserved_19;
    logic ipv6;
    logic mirrored;
    logic sealed;
    logic [1:0] reserved_14;
    logic [13:0] bytes;
  } datapath_frame_t;

  typedef struct packed {
    logic [1:0] reserved_30;
    logic [13:0] offset;
    logic [1:0] reserved_14;
    logic [13:0] bytes;
  } datapath_place_t;

  typedef struct packed {
    logic pending;
    logic [20:0] reserved_10;
    logic [9:0] number;
  } datapath_doorbell_t;

  function automatic logic is_register(logic [31:0] address);
    case (address)
      LAUNCH_TRIAL,
      LAUNCH_STAGED_VALUE,
      LAUNCH_STAGED_WORD,
      LAUNCH_LAUNCH,
      SYSTEM_EVENTS,
      SYSTEM_SLEEP,
      SYSTEM_TIME_LOW,
      SYSTEM_TIME_HIGH,
      SYSTEM_ALARM,
      SYSTEM_WATCHDOG,
      SYSTEM_READY,
      SYSTEM_STOP,
      DATAPATH_ADDRESS_LOW,
      DATAPATH_ADDRESS_HIGH,
      DATAPATH_HEAD,
      DATAPATH_TRANSMIT,
      DATAPATH_DATA,
      DATAPATH_PUBLISH,
      DATAPATH_INTERRUPT,
      DATAPATH_FETCH,
      DATAPATH_FETCH_TAKEN,
      DATAPATH_FRAME,
      DATAPATH_PLACE,
      DATAPATH_RELEASE,
      DATAPATH_DOORBELL,
      DATAPATH_DOORBELL_TAKEN,
      DATAPATH_MIRROR,
      DATAPATH_DATA_TRIM:
        return 1'b1;
      default: return 1'b0;
    endcase
  endfunction
endpackage
