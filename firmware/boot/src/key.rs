//! Ed25519 public keys, in the forms that MCUboot uses.

use ed25519_dalek::VerifyingKey;

use crate::{Digest, sha256};

/// The DER of a `SubjectPublicKeyInfo` for Ed25519, up to the key (RFC 8410, section 4).
const DER_PREFIX: [u8; 12] = *b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// An Ed25519 public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub [u8; 32]);

impl Key {
    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        der.strip_prefix(&DER_PREFIX)?.try_into().ok().map(Self)
    }

    pub(crate) fn to_der(self) -> [u8; 44] {
        let mut der = [0; 44];
        let (prefix, key) = der.split_at_mut(DER_PREFIX.len());
        prefix.copy_from_slice(&DER_PREFIX);
        key.copy_from_slice(&self.0);
        der
    }

    /// What names it in images and on cards: the SHA-256 of its DER form.
    pub fn digest(&self) -> Digest {
        sha256(&self.to_der())
    }

    /// Whether it can accept a signature at all: it is on the curve, and not of small order.
    pub fn is_usable(&self) -> bool {
        VerifyingKey::from_bytes(&self.0).is_ok_and(|key| !key.is_weak())
    }

    /// Whether it made `signature` for the image whose hash is `sha256`.
    pub fn verifies(&self, sha256: &Digest, signature: &[u8; 64]) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(signature);
        VerifyingKey::from_bytes(&self.0)
            .is_ok_and(|key| key.verify_strict(sha256, &signature).is_ok())
    }
}
