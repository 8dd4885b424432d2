//! `list`, `bind`, `unbind` and `doctor`. No test here names a device of this machine to `bind` or
//! `unbind`: the driver's own tests make a host up for those, and the guest test has a real one.

use crate::harness::Folder;

#[test]
fn only_a_card_on_the_bus_can_be_bound() {
    let folder = Folder::new();
    for command in ["bind -d sim", "bind --persist -d udp:127.0.0.1", "unbind -d vfio-user:x"] {
        folder.run(command).exits(2, "is not a PCI address");
    }
}

#[test]
fn an_owner_is_a_login_name_or_an_id() {
    let folder = Folder::new();
    for user in ["root", "1000"] {
        folder.run(&format!("bind -d sim --user={user}")).exits(2, "is not a PCI address");
    }
    for user in ["no-such-user", "-u", "", "4294967295"] {
        folder.run(&format!("bind -d sim --user={user}")).exits(2, "there is no such user");
    }
}
