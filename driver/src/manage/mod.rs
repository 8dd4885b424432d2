//! Reaching a device to manage it, whether or not an application owns it.
