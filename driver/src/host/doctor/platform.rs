//! What VFIO needs of the host, checked without opening anything.

use std::fs;

use super::{Outcome, Report};
use crate::host::binding::IOMMU_MODULE;
use crate::host::{Host, names_in};
use crate::pci::sysfs::{SysfsFunction, VFIO_DRIVER};

/// Below this, a device's rings alone may not fit.
const LEAST_MEMLOCK_BYTES: u64 = 1 << 20;
/// Below this, bulk transfers soon meet the limit.
const AMPLE_MEMLOCK_BYTES: u64 = 256 << 20;
const FIRMWARE_SETUP: &str = "systemctl reboot --firmware-setup";

impl Host<'_> {
    /// With no card, checks what any card would need.
    pub(super) fn check_platform(&self, card: Option<&SysfsFunction>, report: &mut Report) {
        let iommu = self.check_iommu(card);
        let remapping = match iommu {
            Outcome::Passed(_) => self.check_remapping(),
            _ => Outcome::Skipped("needs the IOMMU".into()),
        };
        let mut add = |name, outcome: Outcome| match card {
            Some(_) => report.add(name, outcome),
            None => report.add(name, outcome.tolerated("a card would find that")),
        };
        add("iommu", iommu);
        add("interrupts", remapping);
        add("modules", self.check_modules());
        if let Some(card) = card {
            add("binding", self.check_binding(card));
            add("group", self.check_group(card));
            add("permissions", self.check_permissions(card));
        }
        add("memlock", self.check_memlock());
        add("huge_pages", self.check_huge_pages());
    }

    fn check_iommu(&self, card: Option<&SysfsFunction>) -> Outcome {
        let group = card.and_then(SysfsFunction::iommu_group);
        let is_made_up = |group| self.path(format!("dev/vfio/noiommu-{group}")).exists();
        let has_table = |name: &&str| self.path("sys/firmware/acpi/tables").join(name).exists();
        let cause = match group {
            Some(group) if is_made_up(group) => "VFIO is in no-IOMMU mode, since the IOMMU is off",
            Some(group) => return Outcome::Passed(format!("the card is in IOMMU group {group}")),
            None if names_in(self.path("sys/class/iommu")).is_empty() => "the IOMMU is off",
            None if card.is_none() => return Outcome::Passed("the IOMMU is on".into()),
            None => "no IOMMU serves the card's slot",
        };
        let has_word = |words: &[&str]| self.boot_parameter(words);
        if let Some(word) = has_word(&["iommu=off", "intel_iommu=off", "amd_iommu=off"]) {
            return self.boot_without(word, cause);
        }
        match ["DMAR", "IVRS", "IORT"].into_iter().find(has_table) {
            Some("DMAR") if has_word(&["intel_iommu=on"]).is_none() => Outcome::Failed(
                format!("{cause}; boot with intel_iommu=on"),
                self.edit_boot(
                    "--args=intel_iommu=on",
                    r#"s/^GRUB_CMDLINE_LINUX="/&intel_iommu=on /"#,
                ),
            ),
            Some(_) => Outcome::Failed(
                format!(
                    "{cause}, though the host's firmware offers one; the kernel's log says why"
                ),
                self.as_root("dmesg | grep -i -e iommu -e dmar -e amd-vi -e smmu"),
            ),
            None => Outcome::Failed(
                format!(
                    "{cause}; turn on VT-d, AMD-Vi or the SMMU in the host's firmware, or give a \
                     virtual machine an IOMMU"
                ),
                self.as_root(FIRMWARE_SETUP),
            ),
        }
    }

    /// The kernel tells only by the names of its interrupt controllers.
    fn check_remapping(&self) -> Outcome {
        let interrupts = self.text("proc/interrupts");
        let has_chip = |prefixes: &[&str]| {
            interrupts.split_whitespace().any(|word| prefixes.iter().any(|p| word.starts_with(p)))
        };
        if has_chip(&["IR-", "ITS-"]) {
            return Outcome::Passed("they are remapped".into());
        }
        if !has_chip(&["IO-APIC", "PCI-MSI"]) {
            return Outcome::Skipped(
                "this platform does not show whether they are remapped".into(),
            );
        }
        let parameter = format!("sys/module/{IOMMU_MODULE}/parameters/allow_unsafe_interrupts");
        let outcome = match self.boot_parameter(&["intremap=off", "nointremap"]) {
            Some(word) => self.boot_without(word, "they are not remapped"),
            None => Outcome::Failed(
                "they are not remapped; turn interrupt remapping on in the host's firmware".into(),
                self.as_root(FIRMWARE_SETUP),
            ),
        };
        match self.text(&parameter).trim() {
            "Y" => outcome.tolerated("VFIO has been told to allow it, but"),
            _ => outcome,
        }
    }

    fn check_modules(&self) -> Outcome {
        let folders = [
            (VFIO_DRIVER, self.driver_folder(VFIO_DRIVER)),
            (IOMMU_MODULE, self.path("sys/module").join(IOMMU_MODULE)),
        ];
        let missing: Vec<_> =
            folders.iter().filter(|(_, at)| !at.exists()).map(|&(name, _)| name).collect();
        match missing[..] {
            [] => Outcome::Passed(format!("{VFIO_DRIVER} and {IOMMU_MODULE} are loaded")),
            _ => Outcome::Failed(
                format!("the kernel has not loaded {}", missing.join(" or ")),
                self.as_root(&format!("modprobe -a {}", missing.join(" "))),
            ),
        }
    }

    fn check_binding(&self, card: &SysfsFunction) -> Outcome {
        let address = card.address;
        match card.driver().as_deref() {
            Some(VFIO_DRIVER) if self.rule(address).exists() => {
                Outcome::Passed(format!("the card is bound to {VFIO_DRIVER}, at every boot"))
            }
            Some(VFIO_DRIVER) => Outcome::Passed(format!("the card is bound to {VFIO_DRIVER}")),
            other => Outcome::Failed(
                format!(
                    "the card is bound to {}, not to {VFIO_DRIVER}",
                    other.unwrap_or("nothing")
                ),
                self.as_root(&format!("uenic -d {address} bind")),
            ),
        }
    }

    fn check_group(&self, card: &SysfsFunction) -> Outcome {
        let Some(group) = card.iommu_group() else {
            return Outcome::Skipped("needs the IOMMU".into());
        };
        let describe = |(address, driver)| {
            (
                format!("{address} is bound to {driver}"),
                self.as_root(&format!("uenic -d {address} bind --force")),
            )
        };
        let (rivals, fixes): (Vec<_>, Vec<_>) =
            card.group_rivals().into_iter().map(describe).unzip();
        if rivals.is_empty() {
            return Outcome::Passed(format!("no other device keeps group {group} for the kernel"));
        }
        Outcome::Failed(
            format!(
                "group {group} is not viable: {}; move the card to another slot or, if the host can \
                 spare the rest of the group, hand that to VFIO too",
                rivals.join(", ")
            ),
            fixes.join(" && "),
        )
    }

    fn check_permissions(&self, card: &SysfsFunction) -> Outcome {
        let is_bound = card.driver().as_deref() == Some(VFIO_DRIVER);
        let Some(group) = card.iommu_group().filter(|_| is_bound) else {
            return Outcome::Skipped("needs the binding".into());
        };
        let (container, node) = (self.path("dev/vfio/vfio"), self.group_node(group));
        let user = self.kernel.user();
        let mut refused = Vec::new();
        let mut fixes = Vec::new();
        for (path, fix) in [
            (&container, format!("chmod 666 {}", container.display())),
            (&node, format!("uenic -d {} bind --user {user}", card.address)),
        ] {
            if matches!(path.try_exists(), Ok(false)) {
                return Outcome::Failed(
                    format!("{} is missing; a container needs it passed in", path.display()),
                    self.as_root("mount -t devtmpfs devtmpfs /dev"),
                );
            }
            if !self.kernel.may_open(path) {
                refused.push(path.display().to_string());
                fixes.push(self.as_root(&fix));
            }
        }
        match refused[..] {
            [] => Outcome::Passed(format!("user {user} may open {}", node.display())),
            _ => Outcome::Failed(
                format!("user {user} may not open {}", refused.join(" or ")),
                fixes.join(" && "),
            ),
        }
    }

    fn check_memlock(&self) -> Outcome {
        let Some(limit_bytes) = self.kernel.memlock_limit_bytes() else {
            return Outcome::Passed("no limit applies".into());
        };
        let limit = format!("the limit is {} KiB", limit_bytes >> 10);
        let lasting = "to raise it for good, set memlock in /etc/security/limits.conf, or \
                       LimitMEMLOCK= in a systemd unit";
        let fix = self.as_root("prlimit --memlock=unlimited --pid $$");
        match limit_bytes {
            AMPLE_MEMLOCK_BYTES.. => Outcome::Passed(limit),
            LEAST_MEMLOCK_BYTES.. => Outcome::Warning(
                format!("{limit}, which all rings and regions must fit; {lasting}"),
                fix,
            ),
            _ => {
                Outcome::Failed(format!("{limit}, too little for a device's rings; {lasting}"), fix)
            }
        }
    }

    fn check_huge_pages(&self) -> Outcome {
        let setting = "sys/kernel/mm/transparent_hugepage/enabled";
        let cost = "so large regions use small pages, which is slower";
        match self.text(setting).split(['[', ']']).nth(1) {
            None => Outcome::Skipped(format!("the kernel has no transparent ones, {cost}")),
            Some("never") => Outcome::Warning(
                format!("transparent ones are set to never, {cost}"),
                self.as_root(&format!("sh -c 'echo madvise > /{setting}'")),
            ),
            Some(mode) => Outcome::Passed(format!("transparent ones are set to {mode}")),
        }
    }

    /// The first of `words` that the kernel was booted with.
    fn boot_parameter(&self, words: &[&str]) -> Option<String> {
        self.text("proc/cmdline")
            .split_whitespace()
            .find(|word| words.contains(word))
            .map(Into::into)
    }

    fn boot_without(&self, word: String, cause: &str) -> Outcome {
        Outcome::Failed(
            format!("{cause}; boot without {word}"),
            self.edit_boot(&format!("--remove-args={word}"), &format!(r"s/\<{word}\>//")),
        )
    }

    /// The command that changes the kernel's parameters: Red Hat's where the host has it, else
    /// Debian's.
    fn edit_boot(&self, grubby_option: &str, sed_script: &str) -> String {
        if self.path("usr/sbin/grubby").exists() {
            return self.as_root(&format!("grubby --update-kernel=ALL {grubby_option}"));
        }
        let edit = self.as_root(&format!("sed -i '{sed_script}' /etc/default/grub"));
        format!("{edit} && {}", self.as_root("update-grub"))
    }

    /// `command`, with sudo unless we are root.
    pub(super) fn as_root(&self, command: &str) -> String {
        let sudo = if self.kernel.user() == 0 { "" } else { "sudo " };
        format!("{sudo}{command}")
    }

    /// Empty if it cannot be read.
    pub(super) fn text(&self, relative: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap_or_default()).into()
    }
}
