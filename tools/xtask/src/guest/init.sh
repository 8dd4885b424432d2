#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first and only program. It runs the scripts in /checks, and stops at the first failure.
# Two cards share a fabric that loses 5% of packets.

set -u
/bin/busybox --install -s /bin
export PATH=/bin

export SENDER=0000:00:03.0
export RECEIVER=0000:00:04.0
export RECEIVER_IP=192.0.2.2
export NIC=0000:00:02.0
export SIBLING=0000:00:04.1
export HOST_BRIDGE=0000:00:00.0

# shellcheck source=/dev/null
. /report.sh

# Runs the command that the last error told root to run.
follow_remedy() {
    local remedy
    # shellcheck disable=SC2016
    remedy=$(sed -n 's/.*as root, run `\([^`]*\)`.*/\1/p' /tmp/command.log)
    [ -n "$remedy" ] || fail "the last error gave no command to run"
    succeeds sh -c "$remedy"
}

# follow_fix CHECK: runs the command that the last `doctor --json` gave for that check.
follow_fix() {
    local fix
    fix=$(sed -n "s/.*\"check\":\"$1\"[^}]*\"fix\":\"\([^\"]*\)\".*/\1/p" /tmp/command.log)
    [ -n "$fix" ] || fail "doctor gave no fix for $1"
    succeeds sh -c "${fix#sudo }"
}

# diagnosed CHECK VERDICT: checks the output of the last `doctor --json`.
diagnosed() {
    printed "\"check\":\"$1\",\"verdict\":\"$2\""
}

# start_receiver OPTION...: sets $RECEIVING to its process id.
start_receiver() {
    rm -f /tmp/received
    : > /tmp/recv.log
    uenic -d $RECEIVER recv /tmp/received --timeout 30m "$@" > /tmp/recv.log 2>&1 &
    export RECEIVING=$!
    eventually grep -q listening /tmp/recv.log
}

# give_to DEVICE DRIVER: binds by hand.
give_to() {
    local folder="/sys/bus/pci/devices/$1"
    echo "$2" > "$folder/driver_override"
    has_driver "$1" '' || echo "$1" > "$folder/driver/unbind"
    echo "$1" > /sys/bus/pci/drivers_probe
    succeeds has_driver "$1" "$2"
}

mkdir -p /dev /etc /proc /run /sys /tmp
chmod -R a+rX /bin /etc
chmod 755 /
chmod 1777 /tmp
ln -s bin /sbin
ln -s usr/lib64 /lib64
echo 'user:x:1000:1000::/:/bin/sh' > /etc/passwd
succeeds mount -t proc proc /proc
succeeds mount -t sysfs sysfs /sys
succeeds mount -t devtmpfs devtmpfs /dev
succeeds depmod

succeeds dmesg
printed 'DMAR: Host address width 39'
passed "Linux $(uname -r) has a 39-bit IOMMU"

scripts="binding opening inspection traffic limits update sharing persistence"
[ ! -e /only ] || scripts=$(cat /only)
for script in $scripts; do
    # shellcheck source=/dev/null
    . "/checks/$script.sh"
done

echo "guest: every check passed"
poweroff -f
