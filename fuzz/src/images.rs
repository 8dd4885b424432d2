//! Firmware images, the ELF files that they are made of, and a card's flash under the boot ROM.
//!
//! The first byte chooses which of them the rest is. Hashes are made right, unless it says not to.

use sha2::{Digest, Sha256};
use uenic::update::ImageInfo;
use uenic_boot::make::{self, SigningKey};
use uenic_boot::{Image, layout};
use uenic_firmware_iface::image::{ImageHeader, Refusal, Version, tag};
use uenic_regs::local::ram;
use zerocopy::{FromBytes, IntoBytes};

use crate::flash;
use crate::input::Input;

const AS_IT_IS: u8 = 0;
const REHASHED: u8 = 1;
const SIGNED_AGAIN: u8 = 2;
const ELF: u8 = 3;
const FLASH: u8 = 4;

/// Returns whether it was, or gave, an image that could run.
pub fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    match input.below(5) as u8 {
        AS_IT_IS => check(input.0).is_some(),
        REHASHED => check(&rehashed(input.0)).is_some(),
        SIGNED_AGAIN => check(&rehashed(input.0)).inspect(check_signing).is_some(),
        ELF => uenic_tools::fuzzing::program_of_elf(input.0).is_ok_and(|program| {
            assert!(program.len() <= layout::SLOT_BYTES);
            let Ok(made) = make::image(&program, &make::Options::default()) else { return false };
            check(&made).is_some()
        }),
        _ => flash::run(input),
    }
}

pub(crate) fn key(number: u8) -> SigningKey {
    SigningKey::from_bytes(&[number; 32])
}

/// With the right hash in the image, and in the one that it wraps.
pub(crate) fn rehashed(bytes: &[u8]) -> Vec<u8> {
    let mut image = bytes.to_vec();
    rehash(&mut image, true);
    image
}

fn rehash(image: &mut [u8], may_wrap: bool) -> Option<()> {
    let (header, _) = ImageHeader::read_from_prefix(image).ok()?;
    let start = usize::from(header.header_bytes.get());
    let end = start + header.program_bytes.get() as usize;
    if may_wrap {
        rehash(image.get_mut(start..end)?, false);
    }
    let (hashed, seal) =
        image.split_at_mut_checked(end + usize::from(header.protected_bytes.get()))?;
    let entry = [tag::SHA256.to_le_bytes(), 32u16.to_le_bytes()];
    let at = seal.windows(4).position(|it| it == entry.as_flattened())? + 4;
    seal.get_mut(at..at + 32)?.copy_from_slice(&Sha256::digest(hashed));
    Some(())
}

fn check(bytes: &[u8]) -> Option<Image<'_>> {
    let Ok(image) = Image::parse(bytes) else {
        assert!(!ImageInfo::parse(bytes).expect_err("the ROM refuses it").to_string().is_empty());
        return None;
    };
    assert!(bytes.starts_with(image.bytes) && image.bytes.len() <= layout::SLOT_BYTES);
    assert!(image.body[image.program_offset..].starts_with(image.program));
    assert_eq!(Image::parse(image.bytes).map(|again| again.sha256), Ok(image.sha256));
    assert!(Image::parse(&image.bytes[..image.bytes.len() - 1]).is_err(), "cut short, it passes");
    let mut damaged = image.bytes.to_vec();
    damaged[usize::from(image.sha256[0]) * image.body.len() / 256] ^= 1 << (image.sha256[1] % 8);
    assert!(Image::parse(&damaged).is_err(), "with a bit flipped, it passes");
    Some(image)
}

fn check_signing(image: &Image) {
    let signed = match make::sign(image.bytes, &key(1), None) {
        Err(Refusal::Oversized) => return,
        signed => signed.expect("a whole image can be signed"),
    };
    let again = Image::parse(&signed).expect("a signed image is whole");
    assert_eq!((again.program, again.version), (image.program, image.version));
    assert_eq!((again.security_counter, again.board), (image.security_counter, image.board));
    assert!(again.is_signed_by(&make::public_key(&key(1))));
}

/// As imgtool signs an image: it takes it for a program.
fn wrapped(image: &[u8]) -> Vec<u8> {
    let (mut header, _) = ImageHeader::read_from_prefix(image).expect("it is an image");
    (header.program_bytes, header.protected_bytes) = ((image.len() as u32).into(), 0.into());
    let seal = [tag::UNPROTECTED_AREA, 40, tag::SHA256, 32].map(u16::to_le_bytes);
    rehashed(&[header.as_bytes(), image, seal.as_flattened(), &[0; 32]].concat())
}

fn elf(program: &[u8]) -> Vec<u8> {
    let len = program.len() as u32;
    let header = [0x464C_457F, 0x01_0101, 0, 0, 243 << 16 | 2, 1, 0, 52, 0, 0, 32 << 16 | 52, 2, 0];
    let segments = [0, 64].map(|offset| [1, 116, 0, ram::ADDRESS + offset, len, len, 0, 0]);
    [header.as_bytes(), segments.as_bytes(), program].concat()
}

/// Images that are plain, signed, wrapped or carry a key; an ELF file; and flash contents.
pub fn seeds() -> Vec<Vec<u8>> {
    let version = Version::new(1, 2, 3);
    let (program, plain) = (make::native_program(version), make::native_image(version));
    let sign = |next| make::sign(&plain, &key(1), next).expect("it is an image");
    let images =
        [sign(None), sign(Some(&make::public_key(&key(2)))), wrapped(&plain), plain.clone()];
    let mut seeds = vec![[vec![ELF], elf(program.as_bytes())].concat()];
    for kind in [AS_IT_IS, REHASHED, SIGNED_AGAIN] {
        seeds.extend(images.iter().map(|image| [&[kind], &image[..]].concat()));
    }
    seeds.extend(flash::seeds().into_iter().map(|seed| [vec![FLASH], seed].concat()));
    seeds
}
