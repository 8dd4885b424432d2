//! Looking into the transport while it runs, and tuning it.
