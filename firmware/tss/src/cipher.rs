//! From a domain key to one sender's key, and from that to one packet's protection.

use std::net::IpAddr;

use aes::Aes256;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use cmac::{Cmac, KeyInit, Mac};
use uenic_firmware::wire::tss::{Header, ICV_BYTES};
use zeroize::Zeroizing;

use crate::{KEY_BYTES, Key};

const BLOCK_BYTES: usize = 16;
/// How many bits are derived: a key, and a mask for the IV.
const DERIVED_BITS: u16 = 8 * (KEY_BYTES + NONCE_LEN) as u16;
/// A sender's key changes after every 2^32 counts, which keeps it far within AES-GCM's limits.
const REKEY_SHIFT: u32 = 32;

/// Names a mode of key derivation.
#[derive(Clone, Copy, Debug)]
pub struct Label(pub [u8; 2]);

impl Label {
    /// Every member has the domain key, and each sends under a key of its own.
    pub const CLUSTER: Self = Self(*b"U1");
}

/// Who sends a packet. No two who send at one time are the same source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The packet's source address.
    pub ip: IpAddr,
    /// Where several processes share that, the first port of the sender's block.
    pub port_block: Option<u16>,
    /// What its header has for a source identifier.
    pub identifier: Option<u32>,
}

impl Source {
    /// The first four bytes of its IVs.
    fn iv_start(&self, domain: u32) -> u32 {
        self.identifier.unwrap_or(match self.ip {
            IpAddr::V4(ip) => ip.to_bits(),
            IpAddr::V6(_) => domain,
        })
    }

    /// Port blocks are no part of the standard. They take IPv6's form, in the field that is zero there.
    fn context(&self, epoch: u16, rekey: u32) -> Vec<u8> {
        let (epoch, rekey) = (epoch.to_be_bytes(), rekey.to_be_bytes());
        let ip = match (self.ip, self.port_block) {
            (IpAddr::V4(_), None) => {
                return [&epoch[..], &rekey, &self.iv_start(0).to_be_bytes()].concat();
            }
            (IpAddr::V4(ip), Some(_)) => ip.to_ipv6_mapped(),
            (IpAddr::V6(ip), _) => ip,
        };
        let port = u32::from(self.port_block.unwrap_or(0));
        [&port.to_be_bytes()[..], &epoch, &rekey, &ip.octets()].concat()
    }
}

/// What the key derivation function gives.
pub struct Derived {
    /// For AES-GCM.
    pub key: Key,
    /// What each IV is XORed with.
    pub iv_mask: [u8; NONCE_LEN],
}

impl Derived {
    /// NIST SP 800-108 in counter mode, over AES-256-CMAC.
    pub fn new(domain_key: &Key, label: Label, source: &Source, epoch: u16, rekey: u32) -> Self {
        let fixed =
            [&label.0[..], &[0], &source.context(epoch, rekey), &DERIVED_BITS.to_be_bytes()];
        let keyed = Cmac::<Aes256>::new(domain_key.expose().into());
        let mut bytes = Zeroizing::new([0; 3 * BLOCK_BYTES]);
        for (block, round) in bytes.chunks_exact_mut(BLOCK_BYTES).zip(1..) {
            let mut mac = keyed.clone().chain_update([round]);
            fixed.iter().for_each(|part| mac.update(part));
            block.copy_from_slice(&mac.finalize().into_bytes());
        }
        let (key, rest) = bytes.split_first_chunk().expect("three blocks hold a key");
        Self { key: Key::new(key), iv_mask: *rest.first_chunk().expect("and a mask") }
    }
}

/// What one source protects a run of 2^32 counts with.
pub struct PacketKey {
    cipher: LessSafeKey,
    iv_mask: [u8; NONCE_LEN],
    source: Source,
    run: u64,
}

impl PacketKey {
    /// For the packet from `source` that has `header`.
    pub fn new(domain_key: &Key, source: &Source, header: &Header) -> Self {
        let rekey = (header.counter() >> REKEY_SHIFT) as u32;
        let Derived { key, iv_mask } =
            Derived::new(domain_key, Label::CLUSTER, source, header.epoch(), rekey);
        let cipher = UnboundKey::new(&AES_256_GCM, key.expose()).expect("it has 256 bits");
        let run = header.count >> REKEY_SHIFT;
        Self { cipher: LessSafeKey::new(cipher), iv_mask, source: *source, run }
    }

    /// Whether it is that of another packet under the same domain key too.
    pub(crate) fn fits(&self, source: &Source, header: &Header) -> bool {
        self.run == header.count >> REKEY_SHIFT && self.source == *source
    }

    /// The IV of the packet that has `header`.
    pub fn iv(&self, header: &Header) -> [u8; NONCE_LEN] {
        let mut iv = [0; NONCE_LEN];
        let (start, count) = iv.split_at_mut(size_of::<u32>());
        start.copy_from_slice(&self.source.iv_start(header.domain).to_be_bytes());
        count.copy_from_slice(&header.count.to_be_bytes());
        std::array::from_fn(|at| iv[at] ^ self.iv_mask[at])
    }

    /// Encrypts `body`, and returns the ICV, which also covers `clear`. The caller sees to it that
    /// no count is used twice.
    pub fn encrypt(&self, header: &Header, clear: &[u8], body: &mut [u8]) -> [u8; ICV_BYTES] {
        let iv = Nonce::assume_unique_for_key(self.iv(header));
        let tag = self.cipher.seal_in_place_separate_tag(iv, Aad::from(clear), body);
        let tag = tag.expect("no packet has 64 GiB");
        tag.as_ref().try_into().expect("the ICV is the whole tag")
    }

    /// Decrypts `body`, which ends in its ICV. Returns whether it is genuine; if not, it is spoilt.
    #[must_use]
    pub fn decrypt(&self, header: &Header, clear: &[u8], body: &mut [u8]) -> bool {
        let iv = Nonce::assume_unique_for_key(self.iv(header));
        self.cipher.open_in_place(iv, Aad::from(clear), body).is_ok()
    }
}
