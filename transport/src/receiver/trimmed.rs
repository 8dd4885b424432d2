//! Requests whose payload a switch has cut off.

use super::{Inbox, Origin, Receiver, Rejection};
use crate::storage::Storage;
use crate::wire::pds::{Header, NackCode};
use crate::wire::ses::Semantic;

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Asks for a trimmed request again. Nothing vouches for what is left of it, so it changes no
    /// state, and its NACK names no context of ours.
    pub fn handle_trimmed(
        &mut self,
        origin: &Origin,
        header: &Header,
        is_last_hop: bool,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        let code = if is_last_hop { NackCode::TRIMMED_LAST_HOP } else { NackCode::TRIMMED };
        let nack = match header {
            Header::Request(request) => origin.refusal(&request.sequence, code),
            Header::Rudi(rudi) if !rudi.is_response => origin.rudi_refusal(rudi, code),
            _ => return Err(Rejection::Malformed),
        };
        self.counters.rx_trimmed += 1;
        self.counters.tx_nacks += 1;
        inbox.reply(origin, &Header::Nack(nack), Semantic::Nothing);
        Ok(())
    }
}
