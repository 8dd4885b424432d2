//! Whether a device opens, and how it stands on the network.

use std::path::Path;

use super::{Outcome, Report, firmware, quoted};
use crate::device::target::Target;
use crate::host::Host;
use crate::manage::Manager;
use crate::{Error, Port};

/// What the UDP fallback asks of each socket, for its full window.
const SOCKET_BUFFER_BYTES: u64 = 4 << 20;

impl Host<'_> {
    pub(super) fn check_device(&self, target: &Target, report: &mut Report) {
        report.device = target.name();
        let opened = self.kernel.manage(&report.device);
        match opened.and_then(|manager| Ok((manager.health()?, manager.port()?, manager))) {
            Ok((health, port, manager)) => {
                report.add("device", check_owner(&manager));
                if manager.is_card() {
                    firmware::check(&manager, &health, report);
                }
                report.add("link", check_link(&manager, &port, report));
                report.add("address", check_address(&port, report));
            }
            Err(error) => {
                report
                    .add("device", Outcome::Failed(cause_of(&error), self.way_in(target, &error)));
            }
        }
        if matches!(target, Target::Udp { .. }) {
            report.add("socket_buffers", self.check_socket_buffers());
        }
    }

    /// The command that helps with a device that will not open.
    fn way_in(&self, target: &Target, error: &Error) -> String {
        let path = |path: &Path| quoted(&path.to_string_lossy());
        match (target, error) {
            (Target::Pci(address), Error::InUse { .. }) => {
                let group = self.function(*address).iommu_group().unwrap_or_default();
                self.as_root(&format!("fuser -v {}", self.group_node(group).display()))
            }
            (Target::Pci(address), _) => {
                self.as_root(&format!("dmesg | grep -e {address} -e vfio"))
            }
            (Target::VfioUser(socket), Error::NotFound { .. }) => {
                let folder = socket.parent().filter(|folder| !folder.as_os_str().is_empty());
                format!("uenic sim serve {}", path(folder.unwrap_or(Path::new("."))))
            }
            (Target::VfioUser(socket), _) => format!("ss -xap src {}", path(socket)),
            (Target::Simulator(Some(folder)), _) => format!("ls -la {}", path(folder)),
            (Target::Broker(name), _) => format!("ls -la {}", path(&name.folder)),
            (Target::Simulator(None), _) => "ulimit -a".into(),
            (Target::Udp { local, .. }, Error::InUse { .. }) => {
                self.as_root(&format!("ss -uanp sport = {}", local.port()))
            }
            (Target::Udp { .. }, _) => "ip -brief address".into(),
        }
    }

    fn check_socket_buffers(&self) -> Outcome {
        let limit =
            |name| self.text(&format!("proc/sys/net/core/{name}")).trim().parse::<u64>().ok();
        let Some((receive, send)) = limit("rmem_max").zip(limit("wmem_max")) else {
            return Outcome::Skipped("this network namespace does not show their limits".into());
        };
        let too_small = [("rmem_max", receive), ("wmem_max", send)]
            .into_iter()
            .filter(|&(_, bytes)| bytes < SOCKET_BUFFER_BYTES);
        let settings: String =
            too_small.map(|(name, _)| format!(" net.core.{name}={SOCKET_BUFFER_BYTES}")).collect();
        let finding = format!("they may grow to {} KiB", receive.min(send) >> 10);
        if settings.is_empty() {
            return Outcome::Passed(finding);
        }
        Outcome::Warning(
            format!("{finding}, which slows bulk transfers"),
            self.as_root(&format!("sysctl -w{settings}")),
        )
    }
}

fn check_owner(manager: &Manager) -> Outcome {
    Outcome::Passed(match manager.application() {
        Some(owner) => {
            format!("process {} ({}) has it open, and answers", owner.pid, owner.program)
        }
        None => "it opens".into(),
    })
}

fn check_link(manager: &Manager, port: &Port, report: &Report) -> Outcome {
    let speed = port.speed_mbps.map_or(String::new(), |mbps| format!(" at {mbps} Mb/s"));
    match (port.link_up, manager.is_card()) {
        (true, _) => Outcome::Passed(format!("up{speed}, with an MTU of {}", port.mtu)),
        (false, true) => Outcome::Failed(
            "down; check the cable and the switch's port, then look again".into(),
            report.uenic("port show"),
        ),
        (false, false) => Outcome::Failed("down".into(), "ip -brief link".into()),
    }
}

fn check_address(port: &Port, report: &Report) -> Outcome {
    if port.ip.is_unspecified() {
        let fix = report.uenic("port set --ip ADDRESS/PREFIX --permanent");
        return Outcome::Warning("the port has none, so no peer can reach it".into(), fix);
    }
    Outcome::Passed(format!("{}/{}", port.ip, port.prefix_len))
}

/// An error's text, less the device's name, which the report gives already.
pub(super) fn cause_of(error: &Error) -> String {
    match error {
        Error::NotFound { cause, remedy, .. }
        | Error::Forbidden { cause, remedy, .. }
        | Error::Unavailable { cause, remedy, .. }
        | Error::InUse { cause, remedy, .. } => format!("{cause}; {remedy}"),
        other => other.to_string(),
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;

    #[test]
    fn a_card_with_no_link_fails() {
        let fabric = crate::sim::Fabric::builder().build().unwrap();
        let manager = fabric.manage(0).unwrap();
        let port = Port { link_up: false, ..manager.port().unwrap() };
        let outcome =
            check_link(&manager, &port, &Report { device: "sim".into(), checks: Vec::new() });
        assert!(matches!(outcome, Outcome::Failed(finding, _) if finding.contains("cable")));
    }
}
