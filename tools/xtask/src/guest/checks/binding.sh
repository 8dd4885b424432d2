# shellcheck shell=dash
# `list`, `doctor`, `bind` and `unbind` on a host that has not been set up. Leaves nothing bound.

succeeds uenic list
printed "$SENDER"
printed "$RECEIVER"
refuses "several cards: $SENDER, $RECEIVER" uenic bind
refuses 'only root may' as_user uenic -d "$SENDER" bind
passed "list finds both cards, and bind does not choose between them"

refuses 'checks failed' uenic -d "$SENDER" --json doctor
diagnosed iommu ok
diagnosed interrupts ok
diagnosed modules failed
diagnosed binding failed
diagnosed group ok
follow_fix binding
succeeds uenic -d "$SENDER" --json doctor
for check in iommu interrupts modules binding group permissions memlock device firmware link; do
    diagnosed $check ok
done
succeeds uenic -d "$SENDER" unbind
succeeds has_driver "$SENDER" ''
passed "doctor finds what is missing, its fix loads vfio-pci and binds, and then all is well"

succeeds modprobe uio_pci_generic
give_to "$SENDER" uio_pci_generic
exec 4< /dev/uio0
refuses 'in use: process 1 ' uenic -d "$SENDER" bind
exec 4<&-
for _ in first again; do
    succeeds uenic -d "$SENDER" bind
    succeeds has_driver "$SENDER" vfio-pci
done
for _ in first again; do
    succeeds uenic -d "$SENDER" unbind
    succeeds has_driver "$SENDER" uio_pci_generic
done
passed "a card is not taken while it is open, and goes back to its former driver"

mkdir /etc/udev
touch /etc/udev/rules.d
refuses 'could not write .*as it was' uenic -d "$SENDER" bind --persist
succeeds has_driver "$SENDER" uio_pci_generic
rm /etc/udev/rules.d
echo "$SENDER" > /sys/bus/pci/drivers/uio_pci_generic/unbind
echo > "/sys/bus/pci/devices/$SENDER/driver_override"
passed "a bind whose last step fails puts the driver back"

refuses_nic() {
    refuses "carries the host's routes: $1" uenic -d "$NIC" bind --force
    succeeds has_driver "$NIC" virtio-pci
}

for module in virtio_net 8021q bridge; do
    succeeds modprobe $module
done
succeeds ip link set eth0 up
succeeds ip route add 198.51.100.0/24 dev eth0 table 100
refuses_nic 'eth0 has the route to 198.51.100.0/24 in table 100'
succeeds ip route del 198.51.100.0/24 dev eth0 table 100
succeeds ip link add link eth0 name eth0.7 type vlan id 7
succeeds brctl addbr br0
succeeds brctl addif br0 eth0.7
succeeds ip link set eth0.7 up
succeeds ip link set br0 up
succeeds ip -6 route add 2001:db8::/32 dev br0
refuses_nic 'br0, above eth0, has the route to 2001:db8::/32'
succeeds ip link set br0 down
refuses 'another network namespace' unshare -n uenic -d "$NIC" bind --force
refuses 'not a uenic card' uenic -d "$NIC" bind
succeeds uenic -d "$NIC" bind --force
succeeds has_driver "$NIC" vfio-pci
succeeds uenic -d "$NIC" unbind
succeeds has_driver "$NIC" virtio-pci
passed "a NIC is refused while it carries routes, in any table or through a VLAN and a bridge"
