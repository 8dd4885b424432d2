//! Ed25519 keys as PEM files: PKCS #8 for a private key, `SubjectPublicKeyInfo` for a public one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{SigningKey, VerifyingKey};
use rustix::rand::{GetRandomFlags, getrandom};
use uenic_boot::{Key, make};

use super::files;

const PEM_COLUMNS: usize = 64;
const MAKE_ONE: &str = "`uenic image keygen` makes an Ed25519 key in PEM form";

/// What a file holds.
pub struct Found {
    public: Key,
    private: Option<SigningKey>,
}

/// Makes a key at `path` and its public half beside it, whose path it returns.
pub fn generate(path: &Path) -> Result<(Key, PathBuf)> {
    let public_path = path.with_added_extension("pub");
    for path in [path, &public_path] {
        ensure!(
            fs::symlink_metadata(path).is_err(),
            "{} exists, and a key is never overwritten; choose another name",
            path.display()
        );
    }
    let mut secret_key = [0; 32];
    let filled = getrandom(&mut secret_key, GetRandomFlags::empty());
    ensure!(filled == Ok(secret_key.len()), "could not get random bytes from the kernel");
    let key = SigningKey::from_bytes(&secret_key);
    // With the public half inside it would be version 2 of PKCS #8, which imgtool does not read.
    let private = KeypairBytes { secret_key, public_key: None }.to_pkcs8_pem(LineEnding::LF);
    let private = private.map_err(|error| anyhow!("could not encode the key: {error}"))?;
    let public = key.verifying_key().to_public_key_pem(LineEnding::LF);
    let public = public.map_err(|error| anyhow!("could not encode the key: {error}"))?;
    files::create(path, private.as_bytes(), 0o600)?;
    files::create(&public_path, public.as_bytes(), 0o644).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })?;
    Ok((make::public_key(&key), public_path))
}

/// From a public key's file, or a private one's.
pub fn read_public(path: &Path) -> Result<Key> {
    Ok(read(path)?.public)
}

pub fn read_private(path: &Path) -> Result<SigningKey> {
    read(path)?.private.with_context(|| {
        format!("{} is a public key, which cannot sign; name the private one", path.display())
    })
}

fn read(path: &Path) -> Result<Found> {
    parse(&files::read(path)?).with_context(|| path.display().to_string())
}

/// Editors and mail change a key's encoding, line ends and indentation, and add text around it.
/// PEM is ASCII, so dropping every other byte undoes byte order marks and UTF-16 too.
pub fn parse(bytes: &[u8]) -> Result<Found> {
    let text: String =
        bytes.iter().filter(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)).collect();
    let mut found: Option<Found> = None;
    for block in text.split("-----BEGIN").skip(1) {
        let next = parse_block(block)?;
        found = match found {
            Some(first) if first.public != next.public => {
                bail!("it holds more than one key; give each a file of its own")
            }
            Some(first @ Found { private: Some(_), .. }) => Some(first),
            _ => Some(next),
        };
    }
    let found = found.with_context(|| format!("it is not a PEM key; {MAKE_ONE}"))?;
    ensure!(found.public.is_usable(), "it is a weak key, which anyone can sign for; {MAKE_ONE}");
    Ok(found)
}

/// `block` follows `-----BEGIN`, and has no white space.
fn parse_block(block: &str) -> Result<Found> {
    let parts = block
        .split_once("-----")
        .and_then(|(label, rest)| Some((label, rest.split_once("-----END")?.0)));
    let (label, body) = parts.context("its PEM text is cut short; copy it again")?;
    let pem = |label| {
        let lines: Vec<_> =
            body.as_bytes().chunks(PEM_COLUMNS).map(String::from_utf8_lossy).collect();
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
    };
    let found = match label {
        "PRIVATEKEY" => SigningKey::from_pkcs8_pem(&pem("PRIVATE KEY"))
            .ok()
            .map(|key| Found { public: make::public_key(&key), private: Some(key) }),
        "PUBLICKEY" => VerifyingKey::from_public_key_pem(&pem("PUBLIC KEY"))
            .ok()
            .map(|key| Found { public: Key(key.to_bytes()), private: None }),
        "ENCRYPTEDPRIVATEKEY" => {
            bail!("it has a password; sign with imgtool, or remove it with `openssl pkey`")
        }
        "OPENSSHPRIVATEKEY" => bail!("it is in OpenSSH's own format; {MAKE_ONE}"),
        _ => None,
    };
    found.with_context(|| format!("it is damaged, or not an Ed25519 key; {MAKE_ONE}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example of RFC 8410, sections 10.1 and 10.3.
    const PUBLIC: &str = "MCowBQYDK2VwAyEAGb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=";
    const PRIVATE: &str = "MC4CAQAwBQYDK2VwBCIEINTuctv5E1hK1bbY8fdp+K06/nwoy/HU++CXqI9EdVhC";

    fn pem(label: &str, body: &str) -> String {
        format!("-----BEGIN {label} KEY-----\n{body}\n-----END {label} KEY-----\n")
    }

    #[test]
    fn a_key_reads_the_same_however_it_was_saved() {
        let (public, private) = (pem("PUBLIC", PUBLIC), pem("PRIVATE", PRIVATE));
        let key = parse(public.as_bytes()).unwrap().public;
        assert_eq!(key.0[..4], [0x19, 0xBF, 0x44, 0x09]);
        for text in [&public, &private, &format!("{public}{private}")] {
            let utf16 =
                format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
            let forms = [
                text.replace('\n', "\r\n"),
                text.replace('\n', " "),
                format!("\u{feff}Release key\n\n  {}# end", text.replace('\n', " \n\t")),
            ];
            for bytes in forms.map(String::into_bytes).into_iter().chain([utf16]) {
                let found = parse(&bytes).unwrap();
                assert_eq!((found.public, found.private.is_some()), (key, *text != public));
            }
        }
    }

    #[test]
    fn what_is_not_one_good_key_is_refused_with_the_reason() {
        let other = SigningKey::from_bytes(&[1; 32]).verifying_key();
        let other = other.to_public_key_pem(LineEnding::LF).unwrap();
        let identity = format!("MCowBQYDK2VwAyEAAQ{}=", "A".repeat(41));
        for (text, reason) in [
            (String::new(), "not a PEM key"),
            (pem("PUBLIC", PUBLIC)[..60].into(), "cut short"),
            (pem("PUBLIC", &PUBLIC[4..]), "damaged"),
            (pem("PUBLIC", &PUBLIC.replace("K2Vw", "K2Vu")), "not an Ed25519 key"),
            (pem("ENCRYPTED PRIVATE", PRIVATE), "password"),
            (pem("PUBLIC", PUBLIC) + &other, "more than one key"),
            (pem("PUBLIC", &identity), "weak"),
        ] {
            let error = parse(text.as_bytes()).err().expect(reason).to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
