//! Setting this host up for a card.
