//! Why an update failed.

use std::net::SocketAddr;

use uenic_boot::layout::SLOT_BYTES;
use uenic_boot::{Image, Policy};
use uenic_firmware_iface::VERSION_MAJOR;

use super::{BootReason, Refusal, Running, SecureBoot, Slot, hex};
use crate::Error;

/// Why an image was refused, or a step of an update failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpdateError {
    /// The card would not boot the image. Nothing was written.
    #[error("the image is refused: {reason}; nothing was written; {remedy}")]
    Refused {
        /// Why.
        reason: Refusal,
        /// The values seen, and what to do.
        remedy: String,
    },
    /// This driver could not talk to the image. Nothing was written.
    #[error(
        "the image is refused: it is for {} interface (version {major}) than this driver's \
         ({VERSION_MAJOR}); nothing was written; use the uenic release that it belongs to",
        if *major > VERSION_MAJOR { "a newer" } else { "an older" }
    )]
    OtherInterface {
        /// The major version that the image speaks.
        major: u16,
    },
    /// An image is on trial. Nothing was changed.
    #[error(
        "{0} is on trial; nothing was changed; first keep it with `uenic fw confirm`, or end the \
         trial with `uenic fw rollback`"
    )]
    TrialUnderWay(Running),
    /// The card gave up the image on trial.
    #[error(
        "the image in slot {slot} was rolled back: {cause}; the card runs {}; `uenic log` and \
         `uenic health` say more",
        name(running)
    )]
    RolledBack {
        /// Where that image is.
        slot: Slot,
        /// What ended its trial.
        reason: BootReason,
        /// The same, in more words.
        cause: String,
        /// What runs instead.
        running: Option<Running>,
    },
    /// A peer did not close its contexts with the card, which was therefore not rebooted.
    #[error(
        "the update is called off, because the peer at {peer} has not closed its contexts; traffic \
         goes on with the old image; try again once that peer answers, or insist with --force, \
         which leaves the outcome of messages in flight unknown"
    )]
    PeerWillNotClose {
        /// One such peer.
        peer: SocketAddr,
    },
    /// The image could not take over from the one that an application was using, so the card was
    /// rebooted again. The application goes on.
    #[error(
        "the image cannot serve the application that has the card open: {cause}; the card runs {}; \
         use another image, or stop the application first",
        name(running)
    )]
    CannotTakeOver {
        /// What it lacks, or how it failed.
        cause: String,
        /// What runs instead.
        running: Option<Running>,
    },
    /// The card is in no state for this step. Nothing was changed.
    #[error("{cause}; nothing was changed; {remedy}")]
    NotPossible {
        /// What is in the way.
        cause: String,
        /// What to do.
        remedy: String,
    },
    /// The step was begun and not finished. The card still boots what it did.
    #[error("{cause}; the card still boots what it did; {remedy}")]
    Incomplete {
        /// What went wrong.
        cause: String,
        /// What to do.
        remedy: String,
    },
}

pub(super) fn name(running: &Option<Running>) -> String {
    running.as_ref().map_or("no image".into(), Running::to_string)
}

pub(super) fn not_possible(cause: impl Into<String>, remedy: impl Into<String>) -> Error {
    UpdateError::NotPossible { cause: cause.into(), remedy: remedy.into() }.into()
}

pub(super) const USE_NEWER_RELEASE: &str = "use a newer release of uenic";

pub(super) fn newer(what: &str, format: u32, known: u32) -> Error {
    let cause = format!("{what} has format {format}, which is newer than this release's ({known})");
    not_possible(cause, USE_NEWER_RELEASE)
}

pub(super) fn incomplete(cause: impl Into<String>, remedy: impl Into<String>) -> Error {
    UpdateError::Incomplete { cause: cause.into(), remedy: remedy.into() }.into()
}

impl UpdateError {
    /// For a refusal that does not depend on the card.
    pub(super) fn bad_image(reason: Refusal) -> Self {
        let remedy = match reason {
            Refusal::Blank | Refusal::NotAnImage | Refusal::NotAProgram => {
                "`uenic image build` makes an image of a program".into()
            }
            Refusal::Oversized => format!("a slot holds {SLOT_BYTES} bytes"),
            Refusal::Unsupported => {
                "make it with `uenic image build` and `uenic image sign`".into()
            }
            Refusal::CounterTooHigh => "build it with a lower one".into(),
            Refusal::NewerFormat => USE_NEWER_RELEASE.into(),
            _ => "copy it or make it again".into(),
        };
        Self::Refused { reason, remedy }
    }

    pub(super) fn refused(reason: Refusal, image: &Image, policy: &Policy) -> Self {
        let card = SecureBoot::of(&policy.otp);
        let trusted = card.key.filter(|_| !card.is_key_retired).into_iter().chain(card.spare);
        let trusted = trusted.map(|digest| hex(&digest)).collect::<Vec<_>>().join(" or ");
        let remedy = match reason {
            Refusal::WrongBoard => format!(
                "it is for board {}, so use one for this card's board, {}",
                image.board,
                policy.otp.board()
            ),
            Refusal::TooLittleMemory => format!(
                "it needs {} bytes, so use a build that fits this card's {}",
                Policy::memory_needed(image),
                policy.memory_bytes
            ),
            Refusal::Unsigned | Refusal::UnknownKey | Refusal::RetiredKey => {
                format!("sign it (`uenic image sign`) with the key whose digest is {trusted}")
            }
            Refusal::Downgraded => format!(
                "its counter is {}, so use one whose counter is at least {}",
                image.security_counter, card.counter
            ),
            _ => return Self::bad_image(reason),
        };
        Self::Refused { reason, remedy }
    }
}
