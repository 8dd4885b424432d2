# shellcheck shell=dash
# Opening a card, and each way in which that is refused. Leaves both cards bound.

refuses 'no such PCI device' uenic -d 00:1e.0 info
refuses 'not a uenic card' uenic -d "$HOST_BRIDGE" info
refuses 'not bound to vfio-pci' uenic -d "$SENDER" info
follow_remedy
passed "a wrong address and an unbound card are explained, and the remedy binds the card"

for device in "$SENDER" "${SENDER#0000:}" auto; do
    succeeds uenic -d "$device" --json info
    printed '"backend": *"vfio"'
    printed '"offload": *true'
done
passed "the card opens through VFIO by its address, by its short address and as auto"

refuses 'may not open /dev/vfio/[0-9]' as_user uenic info
refuses 'may not open /dev/vfio/[0-9]' as_user uenic -d "$SENDER" info
refuses 'check failed' as_user uenic -d "$SENDER" --json doctor
diagnosed permissions failed
follow_fix permissions
refuses 'checks? failed' as_user "ulimit -l 0 && uenic -d $SENDER --json doctor"
diagnosed permissions ok
diagnosed memlock failed
refuses 'memlock limit of 0 KiB' as_user "ulimit -l 0 && uenic -d $SENDER info"
succeeds as_user uenic -d "$SENDER" info
passed "a user is told of permissions and memlock, and with both can open the card"

refuses 'not bound to vfio-pci' uenic -d "$RECEIVER" info
follow_remedy
refuses "$SENDER.*$RECEIVER" uenic info
passed "auto does not choose between two cards"

mapping_limit=/sys/module/vfio_iommu_type1/parameters/dma_entry_limit
echo 0 > $mapping_limit
refuses 'limit on the number of DMA mappings' uenic -d "$SENDER" info
echo 65535 > $mapping_limit
passed "the kernel's limit on mappings is named"

start_receiver
refuses 'in use' uenic -d "$RECEIVER" ping --listen
refuses "in use: process $RECEIVING " uenic -d "$RECEIVER" unbind
refuses "in use: process $RECEIVING " uenic -d "$RECEIVER" unbind --force
succeeds has_driver "$RECEIVER" vfio-pci
kill -9 "$RECEIVING"
wait "$RECEIVING"
succeeds uenic -d "$RECEIVER" info
passed "a card has one owner, cannot be unbound under it, and is free once that one is killed"
