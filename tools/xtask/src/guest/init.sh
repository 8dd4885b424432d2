#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first and only program. It stops at the first check that fails.
# Two cards share a fabric that loses 5% of packets.

set -u
/bin/busybox --install -s /bin
export PATH=/bin

sender=0000:00:03.0
receiver=0000:00:04.0
receiver_ip=192.0.2.2
host_bridge=0000:00:00.0

fail() {
    echo "guest: FAILED: $*"
    tail -n 40 /tmp/*.log
    cat /proc/interrupts
    dmesg | tail -n 20
    poweroff -f
}

passed() {
    echo "guest: ok: $*"
}

# succeeds COMMAND...: leaves its output in /tmp/command.log.
succeeds() {
    "$@" > /tmp/command.log 2>&1 || fail "'$*' exited with status $?"
}

# printed PATTERN: checks the last command's output.
printed() {
    grep -q -E -e "$1" /tmp/command.log || fail "the last command did not print '$1'"
}

# refuses PATTERN COMMAND...: the command must exit with status 1, and say this.
refuses() {
    local pattern="$1"
    shift
    "$@" > /tmp/command.log 2>&1
    local status=$?
    [ $status -eq 1 ] || fail "'$*' exited with status $status, not 1"
    printed "$pattern"
}

# Runs the command that the last error told root to run.
follow_remedy() {
    local remedy
    # shellcheck disable=SC2016
    remedy=$(sed -n 's/.*as root, run `\(.*\)`.*/\1/p' /tmp/command.log)
    [ -n "$remedy" ] || fail "the last error gave no command to run"
    succeeds sh -c "$remedy"
}

# eventually COMMAND...: tries for a minute.
eventually() {
    local deadline=$(($(date +%s) + 60))
    until "$@"; do
        [ "$(date +%s)" -lt $deadline ] || fail "'$*' never held"
        sleep 0.2
    done
}

as_user() {
    su user -c "$*"
}

# The kernel lists a vector only while its card is open. Vector 0 is the admin queue's.
completion_interrupts() {
    awk -v card="($1)" '
        $NF ~ /^vfio-msix\[[1-9]/ && index($NF, card) { total += $2 }
        END { print total + 0 }' /proc/interrupts
}

was_interrupted() {
    [ "$(completion_interrupts "$1")" -gt 0 ]
}

# Sets $resent to the number of packets that the sender's firmware has ever resent.
count_resends() {
    succeeds uenic -d $sender --json stats
    resent=$(sed -n 's/.*"retrans_pkts": *\([0-9][0-9]*\).*/\1/p' /tmp/command.log)
    [ -n "$resent" ] || fail "stats did not print retrans_pkts"
}

# start_receiver OPTION...: sets $receiving to its process id.
start_receiver() {
    rm -f /tmp/received
    : > /tmp/recv.log
    uenic -d $receiver recv /tmp/received --timeout 60 "$@" > /tmp/recv.log 2>&1 &
    receiving=$!
    eventually grep -q listening /tmp/recv.log
}

# transfer TRANSPORT OFFLOAD
transfer() {
    count_resends
    local before="$resent" options="--transport=$1" offload="--offload=$2"
    start_receiver "$options" "$offload"
    uenic -d $sender send - $receiver_ip --timeout 60 "$options" "$offload" \
        < /tmp/pipe > /tmp/send.log 2>&1 &
    local sending=$! interrupts

    # Both cards stay open for as long as the pipe does.
    exec 3> /tmp/pipe
    cat /tmp/sent >&3 || fail "the sender stopped reading"
    eventually was_interrupted $receiver
    interrupts=$(completion_interrupts $receiver)
    exec 3>&-

    wait $sending || fail "send exited with status $?"
    wait "$receiving" || fail "recv exited with status $?"
    succeeds cmp /tmp/sent /tmp/received
    count_resends
    resent=$((resent - before))
    case $2 in
    on) [ $resent -gt 0 ] || fail "the firmware resent nothing" ;;
    off) [ $resent -eq 0 ] || fail "the firmware resent $resent packets with offload off" ;;
    esac
    passed "$1, offload $2: $(wc -c < /tmp/received) bytes intact," \
        "$resent resends by the firmware, $interrupts completion interrupts at the receiver"
}

mkdir -p /dev /etc /proc /sys /tmp
chmod -R a+rX /bin /etc
chmod 755 /
echo 'user:x:1000:1000::/:/bin/sh' > /etc/passwd
succeeds mount -t proc proc /proc
succeeds mount -t sysfs sysfs /sys
succeeds mount -t devtmpfs devtmpfs /dev
succeeds depmod
succeeds modprobe vfio_iommu_type1

succeeds dmesg
printed 'DMAR: Host address width 39'
passed "Linux $(uname -r) has a 39-bit IOMMU"

succeeds uenic list
printed $sender
printed $receiver
passed "list finds both cards"

refuses 'no such PCI device' uenic -d 00:1e.0 info
refuses 'not a uenic card' uenic -d $host_bridge info
refuses 'not bound to vfio-pci' uenic -d $sender info
follow_remedy
passed "a wrong address and an unbound card are explained, and the remedy binds the card"

for device in $sender "${sender#0000:}" auto; do
    succeeds uenic -d "$device" --json info
    printed '"backend": *"vfio"'
    printed '"offload": *true'
done
passed "the card opens through VFIO by its address, by its short address and as auto"

refuses 'may not open /dev/vfio/[0-9]' as_user uenic info
refuses 'may not open /dev/vfio/[0-9]' as_user uenic -d $sender info
follow_remedy
refuses 'memlock limit of 0 KiB' as_user "ulimit -l 0 && uenic -d $sender info"
succeeds as_user uenic -d $sender info
passed "a user is told of permissions and memlock, and with both can open the card"

refuses 'not bound to vfio-pci' uenic -d $receiver info
follow_remedy
refuses "$sender.*$receiver" uenic info
passed "auto does not choose between two cards"

mapping_limit=/sys/module/vfio_iommu_type1/parameters/dma_entry_limit
echo 0 > $mapping_limit
refuses 'limit on the number of DMA mappings' uenic -d $sender info
echo 65535 > $mapping_limit
passed "the kernel's limit on mappings is named"

start_receiver
refuses 'the card is in use' uenic -d $receiver info
kill -9 "$receiving"
wait "$receiving"
succeeds uenic -d $receiver info
passed "a card has one owner, and is free once that one is killed"

# Not a whole number of packets.
head -c $((4 * 1024 * 1024 + 1021)) /dev/urandom > /tmp/sent
mkfifo /tmp/pipe
transfer rud on
transfer srd on
transfer rud off

echo "guest: every check passed"
poweroff -f
