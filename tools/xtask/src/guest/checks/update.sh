# shellcheck shell=dash
# Both cards go from the factory firmware to the RISC-V image. VFIO resets a card before and after
# each of these commands.

succeeds uenic --json image inspect /uenic.img
printed '"native":false'
sha256=$(sed -n 's/.*"sha256":"\([0-9a-f]\{64\}\)".*/\1/p' /tmp/command.log)
[ -n "$sha256" ] || fail "image inspect did not print a hash"

# runs_image CARD TRIAL_LEFT. Unlike `fw query`, this reads no flash, which is slow through QEMU.
runs_image() {
    succeeds uenic -d "$1" --json info
    printed "\"state\":\"running\",\"slot\":\"B\",[^}]*\"$sha256\",\"trial_left_ms\":$2"
}

# selftest CARD
selftest() {
    succeeds uenic -d "$1" --json selftest
    printed '"passed":true'
}

selftest "$SENDER"
passed "selftest, on the factory firmware"

refuses 'not a firmware image' uenic -d "$SENDER" -y fw flash /init
succeeds uenic -d "$SENDER" -y --json fw flash /uenic.img
printed '^\{"slot":"B"'
succeeds uenic -d "$SENDER" --json info
printed '"state":"running","slot":"A"'
passed "fw flash writes slot B, and slot A runs on"

succeeds uenic -d "$SENDER" fw activate --deadline 30m
runs_image "$SENDER" '[1-9]'
succeeds uenic -d "$SENDER" reset
runs_image "$SENDER" '[1-9]'
succeeds uenic -d "$SENDER" --json doctor
diagnosed firmware warning
printed "uenic -d $SENDER fw confirm"
succeeds uenic -d "$SENDER" fw confirm
runs_image "$SENDER" null
passed "fw activate starts a trial that outlasts VFIO's resets, and fw confirm ends it"

start_receiver
succeeds uenic -d "$RECEIVER" -y fw flash /uenic.img
succeeds uenic -d "$RECEIVER" fw activate --deadline 30m
succeeds uenic -d "$SENDER" send /init "$RECEIVER_IP" --timeout 60
wait "$RECEIVING" || fail "recv exited with status $?"
succeeds cmp /init /tmp/received
succeeds uenic -d "$RECEIVER" --json fw confirm
printed '"was_on_trial":true'
runs_image "$RECEIVER" null
passed "a card is flashed and activated under its application, which carries on"

selftest "$SENDER"
transfer rud on
transfer srd on
passed "selftest and that traffic ran on the RISC-V image"

succeeds uenic -d "$SENDER" --json log
printed '"event":"launched","arguments":\{"slot":"B".*"event":"endpoint_created"'
succeeds uenic -d "$SENDER" --json reset
printed '"reset":true'
runs_image "$SENDER" null
succeeds uenic -d "$SENDER" --json doctor
for check in firmware health flash; do
    diagnosed $check ok
done
passed "log shows the boot and the traffic since, and the image outlasts a reset"
