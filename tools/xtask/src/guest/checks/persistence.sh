# shellcheck shell=dash
# The rule of `bind --persist`, under a real udev; and `unbind` at the end of it all.

# A boot forgets /run and the modules, and udev then hears of every device.
forget_boot() {
    give_to "$SENDER" uio_pci_generic
    rm -r /run/uenic-bind
    succeeds rmmod vfio_pci
}

announce_card() {
    succeeds udevadm trigger --action=add "/sys/bus/pci/devices/$SENDER"
    succeeds udevadm settle
}

succeeds uenic -d "$RECEIVER" unbind
succeeds uenic -d "$SENDER" unbind
succeeds has_driver "$RECEIVER" ''
succeeds has_driver "$SENDER" ''
refuses 'not bound to vfio-pci' uenic -d "$SENDER" info
passed "unbind gives both cards up"

# That is the daemon's name for the same program.
ln -s udevadm /bin/systemd-udevd
systemd-udevd > /tmp/udev.log 2>&1 &
eventually test -S /run/udev/control
give_to "$SENDER" uio_pci_generic
succeeds uenic -d "$SENDER" --json bind --persist --user user
printed '"persistent":true.*"owner":1000'
succeeds udevadm verify /etc/udev/rules.d/*
succeeds udevadm control --reload

forget_boot
announce_card
succeeds has_driver "$SENDER" vfio-pci
succeeds as_user uenic -d "$SENDER" info
passed "udev takes the card from another driver, loads vfio-pci, and gives the card to its user"

succeeds uenic -d "$SENDER" unbind
succeeds has_driver "$SENDER" uio_pci_generic
succeeds rmdir /etc/udev/rules.d
passed "unbind then removes the rule, and still knows the former driver"
