# shellcheck shell=dash
# Files cross the lossy fabric, on the factory firmware.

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
    succeeds uenic -d "$SENDER" --json stats
    resent=$(sed -n 's/.*"retrans_pkts": *\([0-9][0-9]*\).*/\1/p' /tmp/command.log)
    [ -n "$resent" ] || fail "stats did not print retrans_pkts"
}

# transfer TRANSPORT OFFLOAD
transfer() {
    count_resends
    local before="$resent" options="--transport=$1" offload="--offload=$2"
    start_receiver "$options" "$offload"
    uenic -d "$SENDER" send - "$RECEIVER_IP" --timeout 60 "$options" "$offload" \
        < /tmp/pipe > /tmp/send.log 2>&1 &
    local sending=$! interrupts

    # Both cards stay open for as long as the pipe does.
    exec 3> /tmp/pipe
    cat /tmp/sent >&3 || fail "the sender stopped reading"
    eventually was_interrupted "$RECEIVER"
    interrupts=$(completion_interrupts "$RECEIVER")
    succeeds uenic -d "$RECEIVER" --json stats
    printed '"recv_bytes":[1-9]'
    exec 3>&-

    wait $sending || fail "send exited with status $?"
    wait "$RECEIVING" || fail "recv exited with status $?"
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

# Not a whole number of packets.
head -c $((4 * 1024 * 1024 + 1021)) /dev/urandom > /tmp/sent
mkfifo /tmp/pipe
transfer rud on
transfer srd on
transfer rud off
