// The SPI NOR flash, its page buffer, and the write-once storage.
//
// The write-once words are the chip's first security register, inverted. No command here can erase
// it. They are read into a copy at power-on, and a change to the copy is programmed soon after.

`default_nettype none

module uenic_flash #(
    parameter int FLASH_BYTES = 1 << 20,
    parameter int SPI_HALF_PERIOD_CYCLES = 2,
    parameter logic [31:0] BOARD_ID = 1
) (
    input wire clk,
    input wire rst,

    // As `flash.COMMAND` and `flash.STATUS`.
    input  wire         start,
    input  wire  [ 1:0] operation,
    input  wire  [15:0] page,
    output logic        busy,
    output logic        refused,

    // Both readings come on the cycle after `word`.
    input  wire  [ 5:0] word,
    input  wire         page_write,
    input  wire  [31:0] page_wdata,
    output logic [31:0] page_rdata,
    output logic [31:0] otp_rdata,

    input  wire         otp_program,
    input  wire  [ 5:0] otp_word,
    input  wire  [31:0] otp_bits,
    output logic        otp_loaded,
    output logic        otp_locked,

    output logic idle,

    output logic spi_cs_n,
    output logic spi_sck,
    output logic spi_mosi,
    input  wire  spi_miso
);
  localparam int PROTECTED_BYTES = 256 << 10;
  localparam logic [15:0] SECURITY_PAGE = 16'h0010;
  localparam logic [5:0] LOCK_WORD = 1;
  // The chip needs 50 ns between commands, which this gives at any clock that SPI allows.
  localparam int GAP_CYCLES = 8 * SPI_HALF_PERIOD_CYCLES;

  if (FLASH_BYTES <= PROTECTED_BYTES || FLASH_BYTES > 16 << 20 || FLASH_BYTES % 4096 != 0)
  begin : g_check_size
    $error("FLASH_BYTES must be whole sectors, over 256 KiB and at most 16 MiB");
  end

  typedef enum logic [7:0] {
    PROGRAM = 8'h02,
    READ_STATUS = 8'h05,
    WRITE_ENABLE = 8'h06,
    READ = 8'h0B,
    ERASE = 8'h20,
    PROGRAM_SECURITY = 8'h42,
    READ_SECURITY = 8'h48
  } opcode_t;

  // In each state but the first and last, a byte is on the wire.
  typedef enum logic [2:0] {
    IDLE,
    OPCODE,
    HEADER,
    DATA,
    STATUS,
    GAP
  } state_t;

  state_t state;
  // The command that is wanted, and the one on the wire, which may come before or after it.
  opcode_t wanted, job, opcode;
  logic [15:0] wanted_page;
  logic [7:0] count;
  logic [11:0] gap;
  logic job_is_done, otp_is_dirty;
  logic [23:0] gathered;

  logic spi_start, spi_busy;
  logic [7:0] sent, received;

  uenic_spi #(.HALF_PERIOD_CYCLES(SPI_HALF_PERIOD_CYCLES)) spi (
      .start(spi_start),
      .busy (spi_busy),
      .*
  );

  wire is_security = job == READ_SECURITY || job == PROGRAM_SECURITY;
  wire is_read = job == READ || job == READ_SECURITY;
  wire [15:0] job_page = is_security ? SECURITY_PAGE : wanted_page;
  wire byte_ends = !spi_start && !spi_busy;
  wire word_arrives = state == DATA && byte_ends && is_read && count[1:0] == 2'd3;
  wire [31:0] arrived = {received, gathered};
  wire is_refused = 32'(page) >= FLASH_BYTES / 256
      || (operation != 2'd1 && 32'(page) < PROTECTED_BYTES / 256);

  logic [31:0] buffer[64];
  logic [31:0] otp[64];

  // Loading the write-once words clears the page too.
  wire owns_buffer = busy || !otp_loaded;
  wire [5:0] buffer_word = owns_buffer ? count[7:2] : word;
  wire [31:0] buffered = buffer[buffer_word];
  wire loads_otp = word_arrives && is_security;
  wire sets_otp = otp_program && otp_loaded && otp_word != 0;
  wire [5:0] otp_target = otp_loaded ? otp_word : count[7:2];
  wire [31:0] otp_value = otp_loaded ? otp[otp_target] | otp_bits : ~arrived;

  assign idle = state == IDLE && !busy && !otp_is_dirty;

  always_ff @(posedge clk) begin
    if (owns_buffer ? word_arrives : page_write)
      buffer[buffer_word] <= !otp_loaded ? '0 : busy ? arrived : page_wdata;
    page_rdata <= owns_buffer ? '0 : buffered;

    if (loads_otp || sets_otp) begin
      otp[otp_target] <= otp_value;
      if (otp_target == LOCK_WORD) otp_locked <= otp_value[0];
    end
    otp_rdata <= word == 0 ? BOARD_ID : otp_loaded ? otp[word] : '0;
    if (rst) otp_locked <= 1'b1;
  end

  always_comb
    case (state)
      OPCODE: sent = opcode;
      HEADER: sent = count == 0 ? job_page[15:8] : count == 1 ? job_page[7:0] : '0;
      DATA: sent = 8'((is_security ? ~otp[count[7:2]] : buffered) >> 8 * count[1:0]);
      default: sent = '0;
    endcase

  task automatic send(state_t next, logic [7:0] position);
    state <= next;
    count <= position;
    spi_start <= 1'b1;
    spi_cs_n <= 1'b0;
  endtask

  task automatic end_command(opcode_t next);
    state <= GAP;
    opcode <= next;
    gap <= 12'(GAP_CYCLES - 1);
    spi_cs_n <= 1'b1;
  endtask

  // Each job starts and ends by waiting for the chip, which `rst` may have left in a write.
  task automatic begin_job(opcode_t which);
    job <= which;
    job_is_done <= 1'b0;
    end_command(READ_STATUS);
  endtask

  always_ff @(posedge clk) begin
    spi_start <= 1'b0;
    case (state)
      IDLE:
      if (otp_is_dirty) begin
        otp_is_dirty <= 1'b0;
        begin_job(PROGRAM_SECURITY);
      end else if (busy) begin_job(wanted);

      GAP:
      if (gap != 0) gap <= gap - 1'b1;
      else send(OPCODE, 0);

      OPCODE:
      if (byte_ends)
        if (opcode == WRITE_ENABLE) end_command(job);
        else send(opcode == READ_STATUS ? STATUS : HEADER, 0);

      // Three bytes of address, and for a read a dummy.
      HEADER:
      if (byte_ends)
        if (count != (is_read ? 3 : 2)) send(HEADER, count + 1'b1);
        else begin
          job_is_done <= 1'b1;
          if (job == ERASE) end_command(READ_STATUS);
          else send(DATA, 0);
        end

      DATA:
      if (byte_ends) begin
        gathered <= arrived[31:8];
        if (count != 255) send(DATA, count + 1'b1);
        else end_command(READ_STATUS);
      end

      default:
      if (byte_ends)
        if (received[0]) end_command(READ_STATUS);
        else if (!job_is_done) end_command(is_read ? job : WRITE_ENABLE);
        else begin
          state <= IDLE;
          spi_cs_n <= 1'b1;
          otp_loaded <= 1'b1;
          if (!is_security) busy <= 1'b0;
        end
    endcase

    if (sets_otp) otp_is_dirty <= 1'b1;
    if (start && !busy && operation != 0) begin
      busy <= !is_refused;
      refused <= is_refused;
      wanted <= operation == 2'd1 ? READ : operation == 2'd2 ? PROGRAM : ERASE;
      wanted_page <= page;
    end

    if (rst) begin
      begin_job(READ_SECURITY);
      spi_start <= 1'b0;
      busy <= 1'b0;
      refused <= 1'b0;
      otp_loaded <= 1'b0;
      otp_is_dirty <= 1'b0;
    end
  end
endmodule

`default_nettype wire
