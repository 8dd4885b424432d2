//! Parsing an image, and checking all of it that does not depend on the card.

use uenic_firmware_iface::image::{
    IMAGE_FORMAT, IMAGE_MAGIC, ImageHeader, PROGRAM_MAGIC, ProgramHeader, Refusal, Version, tag,
};
use uenic_regs::local::ram;
use zerocopy::FromBytes;

use crate::layout::{ERASED, SLOT_BYTES};
use crate::{Digest, Key, Otp, sha256};

/// The size of the tag and length that start an area or an entry.
pub(crate) const TAG_BYTES: usize = 4;
/// `IMAGE_F_PIC` and `IMAGE_F_RAM_LOAD`, which ask for nothing that the ROM does not do.
const HARMLESS_FLAGS: u32 = 0x01 | 0x20;

/// A whole image whose hash is right.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Image<'a> {
    /// All of it, without any padding that followed.
    pub bytes: &'a [u8],
    /// All that comes before the protected area.
    pub body: &'a [u8],
    /// What the core runs.
    pub program: &'a [u8],
    /// Where the program is in `bytes`.
    pub program_offset: usize,
    /// The protected entries.
    pub protected: &'a [u8],
    /// The hash of its header, program and protected area.
    pub sha256: Digest,
    /// Its version.
    pub version: Version,
    /// Zero if it names none.
    pub security_counter: u32,
    /// The board that it is for.
    pub board: u32,
    /// The host interface that it speaks: the major version in the high half.
    pub interface: u32,
    /// The least memory that its program runs in.
    pub memory_bytes: u32,
    /// Not checked yet; that is for a [`Policy`](crate::Policy).
    pub signature: Option<Signature>,
    /// The key that a locked card is to take as its spare, once this image is confirmed.
    pub next_key: Option<Key>,
}

/// An image's signature.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// The digest of the key that is said to have made it.
    pub key_digest: Digest,
    /// That key, if the image carries it.
    pub key: Option<Key>,
    /// The signature itself.
    pub bytes: [u8; 64],
}

impl<'a> Image<'a> {
    /// The size of the image that starts with `start`; or, if `start` is too short to tell, a size
    /// that tells more. It is at most that of a slot.
    pub(crate) fn extent(start: &[u8]) -> Result<usize, Refusal> {
        match start.first_chunk() {
            Some(&[ERASED, ERASED, ERASED, ERASED]) => return Err(Refusal::Blank),
            _ if start.iter().zip(IMAGE_MAGIC.to_le_bytes()).all(|(&a, b)| a == b) => {}
            _ => return Err(Refusal::NotAnImage),
        }
        let Ok((header, _)) = ImageHeader::ref_from_prefix(start) else {
            return Ok(size_of::<ImageHeader>());
        };
        if usize::from(header.header_bytes.get()) < size_of::<ImageHeader>() {
            return Err(Refusal::Malformed);
        }
        let within_slot =
            |bytes| if bytes <= SLOT_BYTES { Ok(bytes) } else { Err(Refusal::Oversized) };
        let hashed = within_slot(header.program_bytes.get() as usize)?
            + usize::from(header.header_bytes.get())
            + usize::from(header.protected_bytes.get());
        within_slot(match start.get(hashed..).and_then(split_tag) {
            None => hashed + TAG_BYTES,
            Some((tag::UNPROTECTED_AREA, bytes @ TAG_BYTES.., _)) => hashed + bytes,
            Some(_) => return Err(Refusal::Malformed),
        })
    }

    /// Parses the image at the start of `bytes`, and checks its hash.
    ///
    /// imgtool takes any file for a program, so it signs an image by wrapping it in another. The
    /// inner one then gives the program, and each protected entry that the outer one lacks.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        let outer = Layer::parse(bytes)?;
        let is_wrapper = outer.content().starts_with(&IMAGE_MAGIC.to_le_bytes());
        let inner = if is_wrapper { Layer::parse(outer.content())? } else { outer };
        let program = inner.content();
        let about = program_header(program)?;
        let number = |tag| {
            let entry = find(outer.protected, tag)?.or(find(inner.protected, tag)?);
            Ok(entry.map(u32::from_le_bytes))
        };
        let security_counter = number(tag::SECURITY_COUNTER)?.unwrap_or(0);
        if security_counter > Otp::MAX_COUNTER {
            return Err(Refusal::CounterTooHigh);
        }
        let next_key = |layer: Layer| find_key(layer.protected, tag::NEXT_KEY);
        Ok(Self {
            bytes: outer.bytes,
            body: outer.body,
            program,
            program_offset: outer.content_offset
                + if is_wrapper { inner.content_offset } else { 0 },
            protected: outer.protected,
            sha256: outer.sha256,
            version: outer.version,
            security_counter,
            board: number(tag::BOARD)?.unwrap_or(about.board.get()),
            interface: number(tag::INTERFACE)?.unwrap_or(about.interface.get()),
            memory_bytes: about.memory_bytes.get(),
            signature: outer.signature,
            next_key: next_key(outer)?.or(next_key(inner)?),
        })
    }

    /// Whether it only stands for the simulator's native build, and has no code.
    pub fn is_native(&self) -> bool {
        program_header(self.program).is_ok_and(|header| header.jump.get() == 0)
    }

    /// Whether `key` signed it.
    pub fn is_signed_by(&self, key: &Key) -> bool {
        self.signature.is_some_and(|signature| key.verifies(&self.sha256, &signature.bytes))
    }

    /// Checks its signature against the key that it carries, if it does. That shows damage, but
    /// says nothing of who made it.
    pub fn check_own_signature(&self) -> Result<(), Refusal> {
        match self.signature.and_then(|signature| signature.key) {
            Some(key) if !self.is_signed_by(&key) => Err(Refusal::BadSignature),
            _ => Ok(()),
        }
    }
}

/// MCUboot's container, whatever it holds.
#[derive(Clone, Copy)]
struct Layer<'a> {
    bytes: &'a [u8],
    body: &'a [u8],
    content_offset: usize,
    protected: &'a [u8],
    sha256: Digest,
    version: Version,
    signature: Option<Signature>,
}

impl<'a> Layer<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        if bytes.is_empty() {
            return Err(Refusal::Blank);
        }
        let bytes = bytes.get(..Image::extent(bytes)?).ok_or(Refusal::Truncated)?;
        let (header, _) = ImageHeader::ref_from_prefix(bytes).map_err(|_| Refusal::Truncated)?;
        let content_offset = usize::from(header.header_bytes.get());
        let content_end = content_offset + header.program_bytes.get() as usize;
        // `extent` has shown that these lie inside.
        let (hashed, unprotected) =
            bytes.split_at(content_end + usize::from(header.protected_bytes.get()));
        let (body, protected) = hashed.split_at(content_end);
        let protected = area(protected, tag::PROTECTED_AREA)?;
        let unprotected = area(unprotected, tag::UNPROTECTED_AREA)?;

        // An encrypted image's hash is that of its plain text, so this comes first.
        if header.flags.get() & !HARMLESS_FLAGS != 0
            || ![0, ram::ADDRESS].contains(&header.load_address.get())
        {
            return Err(Refusal::Unsupported);
        }
        let (stated, signature) = seal(unprotected)?;
        if sha256(hashed) != stated {
            return Err(Refusal::Corrupt);
        }
        let version = header.version.into();
        Ok(Self { bytes, body, content_offset, protected, sha256: stated, version, signature })
    }

    fn content(&self) -> &'a [u8] {
        &self.body[self.content_offset..]
    }
}

pub(crate) fn program_header(program: &[u8]) -> Result<&ProgramHeader, Refusal> {
    let (header, _) = ProgramHeader::ref_from_prefix(program).map_err(|_| Refusal::NotAProgram)?;
    match (header.magic.get(), header.format.get()) {
        (PROGRAM_MAGIC, IMAGE_FORMAT) => Ok(header),
        (PROGRAM_MAGIC, format) if format > IMAGE_FORMAT => Err(Refusal::NewerFormat),
        _ => Err(Refusal::NotAProgram),
    }
}

/// The hash and the signature that the unprotected entries state.
fn seal(unprotected: &[u8]) -> Result<(Digest, Option<Signature>), Refusal> {
    for (tag, _) in entries(unprotected) {
        match tag {
            tag::KEY_HASH | tag::PUBLIC_KEY | tag::SHA256 | tag::ED25519 => {}
            // MCUboot's other hashes, signatures and ciphers.
            0x11 | 0x12 | 0x20..=0x25 | 0x30..=0x34 => return Err(Refusal::Unsupported),
            // Anyone can add an entry here, so none may seem to speak for the image.
            _ => return Err(Refusal::Malformed),
        }
    }
    let stated = find(unprotected, tag::SHA256)?.ok_or(Refusal::Malformed)?;
    let key = find_key(unprotected, tag::PUBLIC_KEY)?;
    let key_digest = match (find(unprotected, tag::KEY_HASH)?, key.map(|key| key.digest())) {
        (Some(named), Some(carried)) if named != carried => return Err(Refusal::BadSignature),
        (named, carried) => named.or(carried),
    };
    match (find(unprotected, tag::ED25519)?, key_digest) {
        (Some(bytes), Some(key_digest)) => Ok((stated, Some(Signature { key_digest, key, bytes }))),
        (None, None) => Ok((stated, None)),
        _ => Err(Refusal::Malformed),
    }
}

/// A tag, a length and what follows them.
fn split_tag(bytes: &[u8]) -> Option<(u16, usize, &[u8])> {
    let (&[a, b, c, d], rest) = bytes.split_first_chunk()?;
    Some((u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d]).into(), rest))
}

/// The entries of an area, which must fill it exactly.
fn area(bytes: &[u8], expected: u16) -> Result<&[u8], Refusal> {
    let filled = |all| entries(all).map(|(_, value)| TAG_BYTES + value.len()).sum::<usize>();
    match split_tag(bytes) {
        None if bytes.is_empty() => Ok(bytes),
        Some((tag, length, all))
            if (tag, length) == (expected, bytes.len()) && filled(all) == all.len() =>
        {
            Ok(all)
        }
        _ => Err(Refusal::Malformed),
    }
}

pub(crate) fn entries(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    core::iter::from_fn(move || {
        let (tag, length, after) = split_tag(rest)?;
        let value;
        (value, rest) = after.split_at_checked(length)?;
        Some((tag, value))
    })
}

/// The entry with `wanted`, which may appear once and must have `N` bytes.
fn find<const N: usize>(all: &[u8], wanted: u16) -> Result<Option<[u8; N]>, Refusal> {
    let mut values = entries(all).filter(|&(tag, _)| tag == wanted).map(|(_, value)| value);
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => value.try_into().map(Some).map_err(|_| Refusal::Malformed),
        (Some(_), Some(_)) => Err(Refusal::Malformed),
    }
}

fn find_key(all: &[u8], wanted: u16) -> Result<Option<Key>, Refusal> {
    find::<44>(all, wanted)?.map(|der| Key::from_der(&der).ok_or(Refusal::Malformed)).transpose()
}
