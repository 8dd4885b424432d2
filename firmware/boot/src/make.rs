//! Making images, and the contents of a card as it leaves the factory.

use alloc::vec;
use alloc::vec::Vec;

use ed25519_dalek::Signer;
pub use ed25519_dalek::SigningKey;
use uenic_firmware_iface::image::{
    IMAGE_FORMAT, IMAGE_MAGIC, ImageHeader, PROGRAM_MAGIC, ProgramHeader, Refusal, Slot, Version,
    tag,
};
use uenic_firmware_iface::{VERSION_MAJOR, VERSION_MINOR};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::image::{TAG_BYTES, entries, program_header};
use crate::layout::{CONFIRMATIONS_OFFSET, ERASED, FLASH_BYTES, SLOT_BYTES, slot_offset};
use crate::{Confirmations, Confirmed, Image, Key, confirmations, sha256};

/// The simulator's board.
pub const SIMULATOR_BOARD: u32 = 1;

/// What an image says of its program. Each `None` is taken from the program's own header.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Its version.
    pub version: Option<Version>,
    /// Its security counter.
    pub security_counter: u32,
    /// The board that it is for.
    pub board: Option<u32>,
}

/// Makes an unsigned image of `program`.
pub fn image(program: &[u8], options: &Options) -> Result<Vec<u8>, Refusal> {
    let about = program_header(program)?;
    if program.len() > SLOT_BYTES {
        return Err(Refusal::Oversized);
    }
    let header = ImageHeader {
        magic: IMAGE_MAGIC.into(),
        header_bytes: (size_of::<ImageHeader>() as u16).into(),
        program_bytes: (program.len() as u32).into(),
        version: options.version.unwrap_or(Version::from_packed(about.version.get())).into(),
        ..FromZeros::new_zeroed()
    };
    let protected = [
        (tag::SECURITY_COUNTER, &options.security_counter.to_le_bytes()[..]),
        (tag::BOARD, &options.board.unwrap_or(about.board.get()).to_le_bytes()),
        (tag::INTERFACE, about.interface.as_bytes()),
    ];
    finish([header.as_bytes(), program].concat(), &protected, None)
}

/// Signs `image`, in place of any signature that it has. Its hash stays, unless `next_key` is new.
pub fn sign(image: &[u8], key: &SigningKey, next_key: Option<&Key>) -> Result<Vec<u8>, Refusal> {
    let image = Image::parse(image)?;
    let next_key = next_key.map(|key| key.to_der());
    let mut protected: Vec<_> = entries(image.protected).collect();
    if let Some(der) = &next_key {
        protected.retain(|&(tag, _)| tag != tag::NEXT_KEY);
        protected.push((tag::NEXT_KEY, der));
    }
    finish(image.body.to_vec(), &protected, Some(key))
}

/// The key that checks what `key` signs.
pub fn public_key(key: &SigningKey) -> Key {
    Key(key.verifying_key().to_bytes())
}

/// Adds both areas to a header and a program.
fn finish(
    mut image: Vec<u8>,
    protected: &[(u16, &[u8])],
    signer: Option<&SigningKey>,
) -> Result<Vec<u8>, Refusal> {
    let protected_bytes = append_area(&mut image, tag::PROTECTED_AREA, protected)?;
    let (header, _) = ImageHeader::mut_from_prefix(&mut image).map_err(|_| Refusal::Truncated)?;
    header.protected_bytes = protected_bytes.into();
    let hash = sha256(&image);
    match signer {
        None => append_area(&mut image, tag::UNPROTECTED_AREA, &[(tag::SHA256, &hash)])?,
        // With the key itself inside, a damaged signature shows even where no key is trusted.
        Some(signer) => {
            let key = public_key(signer);
            let seal = [
                (tag::SHA256, &hash[..]),
                (tag::KEY_HASH, &key.digest()),
                (tag::PUBLIC_KEY, &key.to_der()),
                (tag::ED25519, &signer.sign(&hash).to_bytes()),
            ];
            append_area(&mut image, tag::UNPROTECTED_AREA, &seal)?
        }
    };
    Image::parse(&image)?;
    Ok(image)
}

/// Returns the area's size. With no entries there is no area.
fn append_area(image: &mut Vec<u8>, tag: u16, entries: &[(u16, &[u8])]) -> Result<u16, Refusal> {
    if entries.is_empty() {
        return Ok(0);
    }
    let bytes = entries.iter().map(|(_, value)| TAG_BYTES + value.len()).sum::<usize>() + TAG_BYTES;
    let bytes = u16::try_from(bytes).map_err(|_| Refusal::Oversized)?;
    image.extend([tag.to_le_bytes(), bytes.to_le_bytes()].as_flattened());
    for (tag, value) in entries {
        image.extend([tag.to_le_bytes(), (value.len() as u16).to_le_bytes()].as_flattened());
        image.extend(*value);
    }
    Ok(bytes)
}

/// A program with no code, for which the simulator runs the firmware's native build.
pub fn native_program(version: Version) -> ProgramHeader {
    ProgramHeader {
        magic: PROGRAM_MAGIC.into(),
        interface: (u32::from(VERSION_MAJOR) << 16 | u32::from(VERSION_MINOR)).into(),
        board: SIMULATOR_BOARD.into(),
        version: version.packed().into(),
        format: IMAGE_FORMAT.into(),
        ..FromZeros::new_zeroed()
    }
}

/// An unsigned image of a [`native_program`].
pub fn native_image(version: Version) -> Vec<u8> {
    let options = Options { version: Some(version), ..Options::default() };
    image(native_program(version).as_bytes(), &options).expect("a program's header is a program")
}

/// The [`native_image`] of this release.
pub fn factory_image() -> Vec<u8> {
    let release = concat!(
        env!("CARGO_PKG_VERSION_MAJOR"),
        ".",
        env!("CARGO_PKG_VERSION_MINOR"),
        ".",
        env!("CARGO_PKG_VERSION_PATCH")
    );
    native_image(release.parse().expect("the release's number fits an image"))
}

/// All of a new card's flash: `image` in slot A and confirmed, and `recovery` in its slot.
pub fn factory_flash(image: &[u8], recovery: &[u8]) -> Result<Vec<u8>, Refusal> {
    let (image, recovery) = (Image::parse(image)?, Image::parse(recovery)?);
    let confirmed =
        Confirmations::default().with(Confirmed { slot: Slot::A, sha256: image.sha256 });
    let mut flash = vec![ERASED; FLASH_BYTES];
    for (offset, bytes) in [
        (slot_offset(Slot::Recovery), recovery.bytes),
        (slot_offset(Slot::A), image.bytes),
        (CONFIRMATIONS_OFFSET, &confirmations::JOURNAL.page(0, confirmed.payload())),
    ] {
        flash[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(flash)
}

/// All of a new card's write-once storage.
pub fn factory_otp(board: u32) -> [u32; 64] {
    let mut words = [0; _];
    words[0] = board;
    words
}
