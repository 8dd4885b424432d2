//! What `bind` leaves on disk: a note of the former driver, and the udev rule for later boots.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Host;
use crate::pci::sysfs::{PciAddress, SysfsFunction, VFIO_DRIVER};
use crate::{Error, Result, files};

/// Emptied at boot, as the bindings are.
const NOTES: &str = "run/uenic-bind";
/// Starts the note's one line. The rule repeats that line, so that it outlasts a reboot.
const FORMER: &str = "# Former binding: ";
/// Of the JSON on that line. It rises with any change that an older `unbind` would misread.
const VERSION: u64 = 1;
const LONGEST_RECORD_BYTES: u64 = 64 << 10;

/// Which driver has a function, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Attachment {
    pub(super) driver: Option<String>,
    /// The driver's module, which a later boot may not have loaded.
    pub(super) module: Option<String>,
    pub(super) driver_override: Option<String>,
}

impl Attachment {
    pub(super) fn of(function: &SysfsFunction) -> Self {
        let is_set = |name: &String| !matches!(name.as_str(), "" | "(null)");
        Self {
            driver: function.driver(),
            module: function.link_name("driver/module"),
            driver_override: function.attribute("driver_override").filter(is_set),
        }
    }

    pub(super) fn vfio() -> Self {
        let name = || Some(VFIO_DRIVER.into());
        Self { driver: name(), module: name(), driver_override: name() }
    }

    pub(super) fn to_line(&self) -> String {
        let mut record = serde_json::json!(self);
        record["version"] = VERSION.into();
        format!("{FORMER}{record}\n")
    }

    /// The error finishes the sentence "the record ...".
    fn from_json(json: &str) -> Result<Self, String> {
        let mut record: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
        let former = match record.remove("version").and_then(|version| version.as_u64()) {
            Some(VERSION) => serde_json::from_value(record.into()).ok(),
            Some(other) => {
                return Err(format!("has version {other}, and this uenic reads version {VERSION}"));
            }
            None => None,
        };
        former.filter(Self::is_plausible).ok_or_else(|| "is damaged".into())
    }

    /// The names become parts of paths, and arguments of modprobe.
    fn is_plausible(&self) -> bool {
        let is_name = |name: &String| {
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && !name.contains(|any: char| any == '/' || any.is_control())
        };
        self.driver.iter().chain(&self.module).all(is_name)
    }
}

impl Host<'_> {
    pub(super) fn note(&self, address: PciAddress) -> PathBuf {
        self.path(NOTES).join(address.to_string())
    }

    /// Before `80-drivers.rules`, which loads the device's usual driver.
    pub(super) fn rule(&self, address: PciAddress) -> PathBuf {
        self.path(format!("etc/udev/rules.d/70-uenic-{address}.rules"))
    }

    /// Waits for any other `bind` or `unbind`, and holds the next off until the result is dropped.
    pub(super) fn lock(&self, function: &SysfsFunction) -> Result<File> {
        let path = self.path(NOTES).join("lock");
        let lock = || {
            fs::create_dir_all(self.path(NOTES))?;
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            file.lock().map(|()| file)
        };
        lock().map_err(|error: io::Error| match error.kind() {
            ErrorKind::PermissionDenied => Error::Forbidden {
                device: function.address.to_string(),
                cause: "only root may change a device's driver".into(),
                remedy: "run the same command with sudo".into(),
            },
            _ => Error::os(format!("lock {}", path.display()))(error),
        })
    }

    /// What the function had before `bind`, if that is known.
    pub(super) fn former(&self, function: &SysfsFunction) -> Result<Option<Attachment>> {
        for path in [self.note(function.address), self.rule(function.address)] {
            let bytes = read(&path)?.unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let Some(json) = text.lines().find_map(|line| line.strip_prefix(FORMER)) else {
                continue;
            };
            return Attachment::from_json(json).map(Some).map_err(|fault| {
                function.unavailable(
                    format!("the former driver's record in {} {fault}", path.display()),
                    "nothing was changed; use the uenic that wrote it, or delete that file, and the kernel will choose the driver",
                )
            });
        }
        Ok(None)
    }
}

/// The text of the udev rule. It tests the ids as well, since addresses move when cards are added.
pub(super) fn rule_text(
    address: PciAddress,
    (vendor, device): (u16, u16),
    former: Option<&Attachment>,
    owner: Option<u32>,
) -> String {
    let former = former.map(Attachment::to_line).unwrap_or_default();
    let mut text = format!(
        r#"# Written by `uenic bind --persist`; `uenic -d {address} unbind` removes it.
{former}ACTION!="add", GOTO="uenic_end"
SUBSYSTEM=="pci", KERNEL=="{address}", ATTR{{vendor}}=="{vendor:#06x}", ATTR{{device}}=="{device:#06x}", \
  DRIVER!="{VFIO_DRIVER}", ATTR{{driver_override}}="{VFIO_DRIVER}", \
  RUN+="/bin/sh -c 'echo %k > %S%p/driver/unbind; /sbin/modprobe {VFIO_DRIVER}; echo %k > %S/bus/pci/drivers_probe'"
"#
    );
    if let Some(user) = owner {
        // Group numbers change from boot to boot. Not every udev lets OWNER name an ordinary user.
        text += &format!(
            r#"SUBSYSTEM=="vfio", TEST=="/sys/kernel/iommu_groups/%k/devices/{address}", RUN+="/bin/chown {user} %N"
"#
        );
    }
    text + "LABEL=\"uenic_end\"\n"
}

/// `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(LONGEST_RECORD_BYTES).read_to_end(&mut bytes))
    {
        Ok(_) => Ok(Some(bytes)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(Error::os(format!("read {}", path.display()))(error)),
    }
}

/// Gives a file these contents, or with `None` removes it. A crash leaves the old or the new.
pub(super) fn replace(path: &Path, contents: Option<&[u8]>) -> Result<()> {
    let (verb, outcome) = match contents {
        Some(bytes) => {
            let made = fs::create_dir_all(files::folder_of(path));
            ("write", made.and_then(|()| files::replace(path, bytes, 0o644)))
        }
        None => ("remove", files::remove(path)),
    };
    outcome.map_err(Error::os(format!("{verb} {}", path.display())))
}
