//! Who would suffer if a device lost its driver.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Host, names_in};
use crate::pci::sysfs::{SysfsFunction, is_vfio};
use crate::{Error, Result};

impl Host<'_> {
    /// Fails if the host routes through the device, or keeps a disk behind it.
    pub(super) fn check_host_can_spare(&self, function: &SysfsFunction) -> Result<()> {
        // Virtual functions go when their physical function loses its driver.
        let virtual_functions =
            names_in(&function.path).into_iter().filter(|n| n.starts_with("virtfn"));
        let folders: Vec<PathBuf> = virtual_functions
            .map(|name| function.path.join(name))
            .chain([function.path.clone()])
            .filter_map(|folder| folder.canonicalize().ok())
            .collect();
        if let Some(disk) = self.members_below("block", &folders).first() {
            let cause = format!("the device holds the disk {disk}");
            return Err(function.unavailable(cause, "nothing was changed; check the address"));
        }
        self.check_routes(function, &folders)
    }

    fn check_routes(&self, function: &SysfsFunction, folders: &[PathBuf]) -> Result<()> {
        let elsewhere = || {
            function.unavailable(
                "the device has an interface in another network namespace, whose routes cannot be \
                 seen from here",
                "nothing was changed; run this in that namespace, or move the interface to this one",
            )
        };
        if folders.iter().any(|folder| hides_an_interface(folder)) {
            return Err(elsewhere());
        }
        let own = self.members_below("net", folders);
        if own.is_empty() {
            return Ok(());
        }
        let routes = self.kernel.routes().map_err(Error::os("list the host's routes"))?;
        for lowest in &own {
            for interface in self.with_those_above(lowest) {
                // sysfs shows the namespace of whoever mounted it, which need not be ours.
                let listed = fs::read_to_string(self.interface(&interface).join("ifindex"));
                let listed = listed.ok().and_then(|index| index.trim().parse().ok());
                let index = self.kernel.interface_index(&interface).filter(|&i| Some(i) == listed);
                if let Some(route) = routes.get(&index.ok_or_else(elsewhere)?) {
                    let above = if interface == *lowest {
                        String::new()
                    } else {
                        format!(", above {lowest},")
                    };
                    return Err(function.unavailable(
                        format!(
                            "the device carries the host's routes: {interface}{above} has {route}"
                        ),
                        format!(
                            "nothing was changed; if the host can do without them, run `ip address \
                             flush dev {interface} && ip link set {interface} down` first"
                        ),
                    ));
                }
            }
        }
        Ok(())
    }

    fn interface(&self, name: &str) -> PathBuf {
        self.path("sys/class/net").join(name)
    }

    /// The interface, and every VLAN, bond, bridge and the like that is stacked on it.
    fn with_those_above(&self, lowest: &str) -> Vec<String> {
        let mut stack = vec![lowest.to_owned()];
        let mut visited = 0;
        while let Some(links) = stack.get(visited).map(|name| names_in(self.interface(name))) {
            for upper in links.iter().filter_map(|link| link.strip_prefix("upper_")) {
                if !stack.iter().any(|known| known == upper) {
                    stack.push(upper.into());
                }
            }
            visited += 1;
        }
        stack
    }

    /// The members of a device class that hang from one of `folders`, however far down.
    fn members_below(&self, class: &str, folders: &[PathBuf]) -> Vec<String> {
        let class = self.path("sys/class").join(class);
        let is_below = |member: PathBuf| folders.iter().any(|folder| member.starts_with(folder));
        let mut members = names_in(&class);
        members.retain(|name| class.join(name).canonicalize().is_ok_and(is_below));
        members
    }

    /// Fails if a process has the device open: VFIO would wait for it without end, and UIO would
    /// pull the device from under it. While the result is held, nobody can open it through VFIO.
    pub(super) fn claim(&self, function: &SysfsFunction) -> Result<Option<File>> {
        let in_use = |user: Option<String>, node: &Path| {
            let user = user.unwrap_or_else(|| "a process".into());
            function.unavailable(
                format!("the device is in use: {user} has {} open", node.display()),
                "nothing was changed; stop that process first",
            )
        };
        for name in names_in(function.path.join("uio")) {
            let node = self.path("dev").join(name);
            if let Some(user) = self.process_holding(&node) {
                return Err(in_use(Some(user), &node));
            }
        }
        let has_vfio = function.driver().is_some_and(|driver| is_vfio(&driver));
        let Some(group) = function.iommu_group().filter(|_| has_vfio) else { return Ok(None) };
        let without_iommu = self.path(format!("dev/vfio/noiommu-{group}"));
        let node = if without_iommu.exists() { without_iommu } else { self.group_node(group) };
        match self.kernel.claim(&node) {
            Ok(file) => Ok(Some(file)),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                Err(in_use(self.process_holding(&node), &node))
            }
            Err(error) => Err(function.unavailable(
                format!("{} does not open, so the device may be in use: {error}", node.display()),
                "nothing was changed; run this as root on the host itself, with devtmpfs on /dev",
            )),
        }
    }

    /// Names a process that has `node` open, among those that this user may look into.
    pub(super) fn process_holding(&self, node: &Path) -> Option<String> {
        let holds = |id: &String| {
            let open = self.path(format!("proc/{id}/fd"));
            names_in(&open).iter().any(|fd| fs::read_link(open.join(fd)).is_ok_and(|to| to == node))
        };
        let id = names_in(self.path("proc"))
            .into_iter()
            .filter(|id| id.parse::<u32>().is_ok())
            .find(holds)?;
        let name = fs::read_to_string(self.path(format!("proc/{id}/comm"))).unwrap_or_default();
        Some(format!("process {id} ({})", name.trim().escape_debug()))
    }
}

/// sysfs hides an interface of another namespace, but not the folder `net` that holds it. That is
/// one level down where the function has a bus of its own, as with virtio.
fn hides_an_interface(function: &Path) -> bool {
    let children = names_in(function).into_iter().map(|name| function.join(name));
    let children = children.filter(|child| !child.is_symlink());
    let mut folders = children.chain([function.to_owned()]).map(|device| device.join("net"));
    folders.any(|net| net.is_dir() && names_in(net).is_empty())
}
