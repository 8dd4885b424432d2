# shellcheck shell=dash
# The kernel's own limits. `hosts` is the driver's test program of that name.

for card in "$SENDER" "$RECEIVER"; do
    succeeds uenic -d "$card" bind
done

succeeds modprobe uio_pci_generic
give_to "$SIBLING" uio_pci_generic
refuses "not viable: $SIBLING is bound to uio_pci_generic" uenic -d "$RECEIVER" info
refuses 'check failed' uenic -d "$RECEIVER" --json doctor
diagnosed group failed
follow_fix group
succeeds uenic -d "$RECEIVER" info
echo "$SIBLING" > /sys/bus/pci/drivers/vfio-pci/unbind
echo > "/sys/bus/pci/devices/$SIBLING/driver_override"
passed "a group that is not viable names the device in the way, and doctor's fix frees the card"

refuses 'memlock limit of 0 KiB' sh -c "ulimit -l 0 && unshare -r uenic -d $RECEIVER info"
passed "the root of a user namespace is told of the memlock limit"

huge_pages=/sys/kernel/mm/transparent_hugepage/enabled
echo never > $huge_pages
succeeds uenic -d "$NIC" bind --force
for test in $(hosts --ignored --list in_guest:: | sed -n 's/: test$//p'); do
    succeeds env UENIC_GUEST_DEVICES="$SENDER $RECEIVER $NIC" hosts --ignored --exact "$test"
    passed "$(echo "${test##*::}" | tr _ ' ')"
done
printed ' 1 passed'
succeeds uenic -d "$NIC" unbind
succeeds uenic -d "$SENDER" --json doctor
diagnosed huge_pages warning
follow_fix huge_pages
succeeds grep -F '[madvise]' $huge_pages
passed "all that ran without huge pages, and doctor's fix turns them on"

# The least that the kernel allows.
succeeds sysctl -w net.core.rmem_max=2304 net.core.wmem_max=4608
succeeds ip link set lo up
head -c 300000 /dev/urandom > /tmp/small
uenic -d udp:127.0.0.1 recv /tmp/small.copy > /tmp/small.log 2>&1 &
receiving=$!
eventually grep -q listening /tmp/small.log
succeeds uenic -d udp:127.0.0.2 send /tmp/small 127.0.0.1
wait $receiving || fail "recv exited with status $?"
succeeds cmp /tmp/small /tmp/small.copy
succeeds uenic -d udp:127.0.0.1 info
printed 'limited to 2304 bytes'
follow_remedy
succeeds uenic -d udp:127.0.0.1 info
! grep -q 'limited to' /tmp/command.log || fail "the remedy left the socket buffers small"
passed "the fallback moves a file through the smallest socket buffers, and says how to raise them"
