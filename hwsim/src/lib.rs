//! The card at register level, and the fabric between cards.
