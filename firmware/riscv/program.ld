/* A program, as the boot ROM loads it. build.rs defines RAM_ADDRESS. */

/* `cargo xtask firmware` checks that the firmware's deepest chain of calls fits. */
STACK_BYTES = 7424;
/* The unit in which code is write-protected. */
PAGE_BYTES = 256;

ENTRY(program_header)

SECTIONS {
    . = RAM_ADDRESS;
    .header : { KEEP(*(.header)) }
    .rodata : { *(.srodata .srodata.* .rodata .rodata.*) }
    .text : {
        __text_start = .;
        *(.text .text.*)
        __text_end = .;
        . = ALIGN(PAGE_BYTES);
    }

    /* It grows toward the protected code, so an overflow is a fault. */
    .stack (NOLOAD) : {
        . += STACK_BYTES;
        __stack_top = .;
    }
    .bss (NOLOAD) : {
        __bss_start = .;
        *(.sbss .sbss.* .bss .bss.*)
        . = ALIGN(4);
        __bss_end = .;
    }
    __arena_start = .;

    .data : { *(.sdata .sdata.* .data .data.*) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

ASSERT(SIZEOF(.data) == 0, "a writable static must start as zero: a reset does not load it again")
