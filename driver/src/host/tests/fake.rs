//! A host in a temporary folder, with a kernel that acts on sysfs as Linux does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use tempfile::TempDir;

use crate::host::kernel::Kernel;
use crate::host::routes::Routes;
use crate::host::{BindOptions, Binding, Host, UnbindOptions, names_in};
use crate::manage::Manager;
use crate::pci::sysfs::tests::{CARD, plug};
use crate::{Error, Result};

pub(super) const ADDRESS: &str = "0000:03:00.0";
pub(super) const RULE: &str = "etc/udev/rules.d/70-uenic-0000:03:00.0.rules";
pub(super) const NODE: &str = "dev/vfio/7";

pub(super) struct Fake {
    root: TempDir,
    pub(super) state: RefCell<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Every change that was asked of the kernel.
    pub(super) steps: Vec<String>,
    /// The index of the one that fails.
    pub(super) failing_step: Option<usize>,
    /// The index of the one at which the process dies.
    pub(super) fatal_step: Option<usize>,
    /// Drivers whose probe fails, and modules that are not installed.
    pub(super) broken: Vec<&'static str>,
    /// The driver that lists every device's id.
    pub(super) usual_driver: Option<&'static str>,
    pub(super) is_group_open: bool,
    pub(super) owners: BTreeMap<PathBuf, u32>,
    pub(super) interfaces: Vec<String>,
    pub(super) routes: Routes,
    pub(super) user: u32,
    pub(super) memlock_limit_bytes: Option<u64>,
    /// What any name opens.
    pub(super) manager: Option<Manager>,
}

impl Fake {
    pub(super) fn empty() -> Self {
        let fake = Self { root: TempDir::new().unwrap(), state: RefCell::default() };
        fake.write("etc/udev/udev.conf", "");
        fake
    }

    /// With one card, in group 7.
    pub(super) fn with_card(driver: Option<&'static str>) -> Self {
        let fake = Self::empty();
        fake.plug(ADDRESS, CARD, driver, Some(7));
        fake.state.borrow_mut().usual_driver = driver;
        fake
    }

    pub(super) fn plug(
        &self,
        address: &str,
        id: (u16, u16),
        driver: Option<&str>,
        group: Option<u32>,
    ) {
        plug(&self.path("sys"), address, id, None, group);
        self.write(&format!("sys/bus/pci/devices/{address}/driver_override"), "(null)\n");
        if let Some(driver) = driver {
            self.load(driver);
            self.probe(address, driver).unwrap();
        }
    }

    /// Adds an interface in `parent`, a folder of sysfs, and returns its index.
    pub(super) fn add_interface(&self, parent: &str, name: &str, lower: Option<&str>) -> u32 {
        let interfaces = &mut self.state.borrow_mut().interfaces;
        interfaces.push(name.into());
        let folder = format!("sys/{parent}/net/{name}");
        self.write(&format!("{folder}/ifindex"), &format!("{}\n", interfaces.len()));
        self.link(&format!("sys/class/net/{name}"), &folder);
        if let Some(lower) = lower {
            self.link(&format!("sys/class/net/{lower}/upper_{name}"), &folder);
        }
        interfaces.len() as u32
    }

    pub(super) fn add_process(&self, id: u32, name: &str, open: &str) {
        self.write(&format!("proc/{id}/comm"), &format!("{name}\n"));
        self.link(&format!("proc/{id}/fd/3"), open);
    }

    pub(super) fn host(&self) -> Host<'_> {
        Host { root: self.root.path(), kernel: self }
    }

    pub(super) fn bind(&self) -> Result<Binding> {
        self.host().bind("auto", &BindOptions::default())
    }

    pub(super) fn unbind(&self) -> Result<Binding> {
        self.host().unbind("auto", &UnbindOptions::default())
    }

    pub(super) fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub(super) fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), text).unwrap();
    }

    pub(super) fn link(&self, relative: &str, target: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        symlink(self.path(target), self.path(relative)).unwrap();
    }

    /// All that `bind` may change: the driver, the override, the node's owner, and its own files.
    pub(super) fn snapshot(&self) -> String {
        let mut files = names_in(self.path("run/uenic-bind"));
        files.extend(names_in(self.path("etc/udev/rules.d")));
        files.retain(|name| name != "lock");
        let function = self.host().function(ADDRESS.parse().unwrap());
        let driver = function.driver().unwrap_or("no driver".into());
        let forced = function.attribute("driver_override").unwrap();
        format!(
            "{driver}, override {forced}, owner {:?}, {files:?}",
            self.owner(&self.path(NODE)).ok()
        )
    }

    fn load(&self, module: &str) {
        self.write(&format!("sys/module/{}/refcnt", module.replace('-', "_")), "0\n");
        self.write(&format!("sys/bus/pci/drivers/{module}/bind"), "");
    }

    fn probe(&self, address: &str, driver: &str) -> io::Result<()> {
        let function = self.host().function(address.parse().unwrap());
        if function.driver().is_some() {
            return Err(Errno::BUSY.into());
        }
        if self.state.borrow().broken.contains(&driver) {
            return Err(Errno::INVAL.into());
        }
        symlink(self.host().driver_folder(driver), function.path.join("driver"))?;
        if driver == "vfio-pci" {
            self.write("dev/vfio/vfio", "");
            self.write(&format!("dev/vfio/{}", function.iommu_group().unwrap()), "");
        }
        Ok(())
    }

    /// The one driver that the kernel would let have the device.
    fn matching_driver(&self, address: &str) -> Option<String> {
        let forced = self.host().function(address.parse().unwrap()).attribute("driver_override");
        forced.filter(|name| name != "(null)").or(self.state.borrow().usual_driver.map(Into::into))
    }

    fn step(&self, what: String) -> io::Result<()> {
        let mut state = self.state.borrow_mut();
        let index = Some(state.steps.len());
        state.steps.push(what);
        if index == state.fatal_step {
            std::panic::resume_unwind(Box::new("killed"));
        }
        if index == state.failing_step { Err(Errno::IO.into()) } else { Ok(()) }
    }
}

impl Kernel for Fake {
    fn store(&self, attribute: &Path, value: &str) -> io::Result<()> {
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        self.step(format!("{} {value}", name(attribute)))?;
        let folder = attribute.parent().unwrap();
        match name(attribute).as_str() {
            "driver_override" => {
                fs::write(attribute, if value.is_empty() { "(null)" } else { value })
            }
            "unbind" => {
                let function = self.host().function(value.parse().unwrap());
                if function.driver().unwrap() == "vfio-pci" {
                    assert!(!self.state.borrow().is_group_open, "the kernel would wait for ever");
                    let node = self.host().group_node(function.iommu_group().unwrap());
                    self.state.borrow_mut().owners.remove(&node);
                    fs::remove_file(node)?;
                }
                fs::remove_file(folder)
            }
            "bind" if attribute.exists() && self.matching_driver(value) == Some(name(folder)) => {
                self.probe(value, &name(folder))
            }
            "bind" => Err(Errno::NODEV.into()),
            "drivers_probe" => {
                self.matching_driver(value).map_or(Ok(()), |d| self.probe(value, &d))
            }
            other => panic!("a write to {other}"),
        }
    }

    fn run(&self, program: &str, arguments: &[&str]) -> io::Result<()> {
        self.step(format!("{program} {}", arguments.join(" ")))?;
        match (program, arguments) {
            ("modprobe", [module]) if !self.state.borrow().broken.contains(module) => {
                self.load(module)
            }
            _ => return Err(io::Error::other("not found")),
        }
        Ok(())
    }

    fn claim(&self, node: &Path) -> io::Result<File> {
        if self.state.borrow().is_group_open { Err(Errno::BUSY.into()) } else { File::open(node) }
    }

    fn owner(&self, node: &Path) -> io::Result<u32> {
        fs::metadata(node).map(|_| self.state.borrow().owners.get(node).copied().unwrap_or(0))
    }

    fn set_owner(&self, node: &Path, user: u32) -> io::Result<()> {
        self.step(format!("chown {user}"))?;
        self.state.borrow_mut().owners.insert(node.into(), user);
        Ok(())
    }

    fn interface_index(&self, name: &str) -> Option<u32> {
        self.state
            .borrow()
            .interfaces
            .iter()
            .zip(1..)
            .find(|(known, _)| *known == name)
            .map(|(_, i)| i)
    }

    fn routes(&self) -> io::Result<Routes> {
        Ok(self.state.borrow().routes.clone())
    }

    fn user(&self) -> u32 {
        self.state.borrow().user
    }

    fn may_open(&self, node: &Path) -> bool {
        node.ends_with("vfio/vfio") || [0, self.owner(node).unwrap()].contains(&self.user())
    }

    fn memlock_limit_bytes(&self) -> Option<u64> {
        self.state.borrow().memlock_limit_bytes
    }

    fn manage(&self, _device: &str) -> Result<Manager> {
        Ok(self.state.borrow().manager.clone().unwrap())
    }
}

#[track_caller]
pub(super) fn assert_says(outcome: Result<Binding, Error>, words: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}
