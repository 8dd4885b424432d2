//! `list`, `bind`, `unbind` and `doctor`.
