//! Firmware images, and updating a card.
