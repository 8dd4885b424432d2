//! `image`: what takes no card.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Subcommand, value_parser};
use serde_json::{Value, json};
use uenic::update::{ImageInfo, Refusal, Version, hex};
use uenic_boot::{Image, Otp, make};

use super::{elf, files, keys};
use crate::transfer::is_same_file;
use crate::{Global, output};

#[derive(Subcommand)]
pub enum Command {
    /// Make an unsigned image of a program
    Build {
        /// An ELF file, or the bare program
        program: PathBuf,
        /// The image to write
        out: PathBuf,
        /// As 1.2.3 or 1.2.3+4 [default: the program's own]
        #[arg(long)]
        version: Option<Version>,
        /// Once it is confirmed, a locked card refuses images with a lower one
        #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=i64::from(Otp::MAX_COUNTER)))]
        security_counter: u32,
        /// The board that it is for [default: the program's own]
        #[arg(long, value_name = "ID")]
        board: Option<u32>,
    },
    /// Check an image, and show what it is
    Inspect {
        /// The image
        image: PathBuf,
        /// Fail unless this key signed it
        #[arg(long, value_name = "KEY.pub")]
        key: Option<PathBuf>,
    },
    /// Make an Ed25519 key, and its public half as KEY.pub
    Keygen {
        /// Where the private key goes
        key: PathBuf,
    },
    /// Sign an image, in place of any signature that it has
    Sign {
        /// The image
        #[arg(value_name = "IN")]
        image: PathBuf,
        /// The signed image to write
        out: PathBuf,
        /// The private key
        #[arg(long)]
        key: PathBuf,
        /// A locked card that has no spare key takes this one when the image is confirmed
        #[arg(long, value_name = "KEY.pub")]
        next_key: Option<PathBuf>,
    },
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        &Command::Build { ref program, ref out, version, security_counter, board } => {
            protect(out, [program])?;
            let image =
                build(&files::read(program)?, &make::Options { version, security_counter, board });
            save(global, out, &image.with_context(|| program.display().to_string())?)
        }
        Command::Inspect { image, key } => inspect(global, image, key.as_deref()),
        Command::Keygen { key } => {
            let (public, public_path) = keys::generate(key)?;
            let fields = json!({
                "private_key": key.to_string_lossy(),
                "public_key": public_path.to_string_lossy(),
                "key_digest": hex(&public.digest()),
            });
            global.report(&fields, &output::lines_of(&fields, ""))
        }
        Command::Sign { image, out, key, next_key } => {
            protect(out, [key].into_iter().chain(next_key))?;
            let key = keys::read_private(key)?;
            let next_key = next_key.as_deref().map(keys::read_public).transpose()?;
            ensure!(
                next_key != Some(make::public_key(&key)),
                "the next key is the signing key itself; make another with `uenic image keygen`"
            );
            let (bytes, _) = load(image)?;
            let signed = make::sign(&bytes, &key, next_key.as_ref());
            save(global, out, &signed.context("the signed image would be refused")?)
        }
    }
}

/// Reads an image, and checks it as far as that takes no card.
pub fn load(path: &Path) -> Result<(Vec<u8>, ImageInfo)> {
    let bytes = files::read(path)?;
    let info = ImageInfo::parse(&bytes).with_context(|| path.display().to_string())?;
    Ok((bytes, info))
}

pub fn fields(image: &ImageInfo) -> Value {
    json!({
        "version": image.version.to_string(),
        "sha256": hex(&image.sha256),
        "signed": image.signer.is_some(),
        "key_digest": image.signer.as_ref().map(hex),
        "next_key_digest": image.next_key.as_ref().map(hex),
        "security_counter": image.security_counter,
        "board": image.board,
        "interface": format!("{}.{}", image.interface.0, image.interface.1),
        "bytes": image.bytes,
        "memory_bytes": image.memory_bytes,
        "native": image.is_native,
    })
}

fn build(input: &[u8], options: &make::Options) -> Result<Vec<u8>> {
    // An image stands for its program, so that it can be given another version or counter.
    let program = match Image::parse(input) {
        Ok(image) => image.program.to_vec(),
        Err(_) if elf::is_elf(input) => elf::program_of_elf(input)?,
        Err(Refusal::Blank | Refusal::NotAnImage) => input.to_vec(),
        Err(refusal) => bail!("the image is refused: {refusal}"),
    };
    make::image(&program, options).map_err(|refusal| match refusal {
        Refusal::NotAProgram => anyhow!("{refusal}; `cargo xtask firmware` builds one"),
        _ => anyhow!("{refusal} of {} bytes", uenic_boot::layout::SLOT_BYTES),
    })
}

fn inspect(global: &Global, path: &Path, key_path: Option<&Path>) -> Result<()> {
    let (bytes, info) = load(path)?;
    if let Some(key_path) = key_path {
        ensure!(
            Image::parse(&bytes)?.is_signed_by(&keys::read_public(key_path)?),
            "{} is not signed with {}",
            path.display(),
            key_path.display()
        );
    }
    let fields = fields(&info);
    global.report(&fields, &output::lines_of(&fields, ""))
}

fn protect<'a>(out: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    inputs.into_iter().try_for_each(|input| {
        ensure!(
            !is_same_file(out, input),
            "the image would overwrite {}; name another file",
            input.display()
        );
        Ok(())
    })
}

fn save(global: &Global, out: &Path, image: &[u8]) -> Result<()> {
    let fields = fields(&ImageInfo::parse(image)?);
    let lines = output::lines_of(&fields, "");
    global.report_beside(output::write_file(out, image)?, &fields, &lines)
}
