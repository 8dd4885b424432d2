//! DMA memory.
