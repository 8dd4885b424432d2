/* The boot ROM. build.rs defines ROM_ADDRESS and ROM_BYTES. */

ENTRY(start_rom)

SECTIONS {
    . = ROM_ADDRESS;
    .text : {
        __text_start = .;
        KEEP(*(.start_rom))
        *(.text .text.*)
        __text_end = .;
    }
    .rodata : {
        *(.srodata .srodata.* .rodata .rodata.*)
        . = ALIGN(4);
    }
    ASSERT(. <= ROM_ADDRESS + ROM_BYTES, "the boot ROM is too large")

    .data : { *(.sdata .sdata.* .data .data.* .sbss .sbss.* .bss .bss.*) }
    /DISCARD/ : { *(.header .eh_frame .eh_frame_hdr) }
}

ASSERT(SIZEOF(.data) == 0, "the boot ROM can have no writable static: memory is for the image")
