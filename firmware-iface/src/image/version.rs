//! An image's version.

use core::fmt;
use core::str::FromStr;

use super::StoredVersion;

/// Reads and shows as `1.2.3`, or as `1.2.3+4` with a build number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The first number.
    pub major: u8,
    /// The second.
    pub minor: u8,
    /// The third.
    pub revision: u16,
    /// The one after `+`.
    pub build: u32,
}

impl Version {
    /// With no build number.
    pub const fn new(major: u8, minor: u8, revision: u16) -> Self {
        Self { major, minor, revision, build: 0 }
    }

    /// From the form of a program's header and of the log.
    pub const fn from_packed(packed: u32) -> Self {
        Self::new((packed >> 24) as u8, (packed >> 16) as u8, packed as u16)
    }

    /// The form of a program's header and of the log, which lacks the build number.
    pub const fn packed(self) -> u32 {
        (self.major as u32) << 24 | (self.minor as u32) << 16 | self.revision as u32
    }
}

impl From<StoredVersion> for Version {
    fn from(StoredVersion { major, minor, revision, build }: StoredVersion) -> Self {
        Self { major, minor, revision: revision.get(), build: build.get() }
    }
}

impl From<Version> for StoredVersion {
    fn from(Version { major, minor, revision, build }: Version) -> Self {
        Self { major, minor, revision: revision.into(), build: build.into() }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.revision)?;
        if self.build != 0 {
            write!(f, "+{}", self.build)?;
        }
        Ok(())
    }
}

/// Text that is no [`Version`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidVersion;

impl fmt::Display for InvalidVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a version reads as 1.2.3 or 1.2.3+4, and goes up to 255.255.65535+4294967295")
    }
}

impl core::error::Error for InvalidVersion {}

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        fn number<T: FromStr>(digits: &str) -> Result<T, InvalidVersion> {
            let unsigned = !digits.starts_with('+');
            digits.parse().ok().filter(|_| unsigned).ok_or(InvalidVersion)
        }
        let text = text.strip_prefix('v').unwrap_or(text);
        let (release, build) = text.split_once('+').unwrap_or((text, "0"));
        let mut parts = release.splitn(3, '.');
        let mut next = || parts.next().unwrap_or("0");
        Ok(Self {
            major: number(next())?,
            minor: number(next())?,
            revision: number(next())?,
            build: number(build)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_read_as_imgtool_reads_them() {
        assert_eq!("2".parse(), Ok(Version::new(2, 0, 0)));
        assert_eq!("v1.2".parse(), Ok(Version::new(1, 2, 0)));
        assert_eq!("1.2.300+4".parse(), Ok(Version { build: 4, ..Version::new(1, 2, 300) }));
        for text in ["", "256.0.0", "1.2.3.4", "1..3", "1.2.3+", "1++2", "-1", "1.2.3-rc1"] {
            assert_eq!(text.parse::<Version>(), Err(InvalidVersion), "{text}");
        }
    }
}
