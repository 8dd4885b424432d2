# shellcheck shell=dash
# The first boot installs the package, sets up brokers as the manual says, and ends in a reboot. The
# second finds them serving, with nothing done by hand. The cards' fabric loses 5% of packets.

set -u
# shellcheck source=/dev/null
. /report.sh

SENDER=0000:00:03.0
RECEIVER=0000:00:04.0
RECEIVER_IP=192.0.2.2
FALLBACK=127.0.0.1

is_active() {
    systemctl --quiet is-active "$1"
}

is_inactive() {
    [ "$(systemctl is-active "$1")" = inactive ]
}

has_restarted() {
    [ "$(systemctl show --value --property=NRestarts "$1")" = "$2" ]
}

# Between two tenants of job 7.
move_file() {
    rm -f /tmp/received
    head -c 300000 /dev/urandom > /tmp/sent
    : > /tmp/recv.log
    as_user "uenic -d $RECEIVER recv --job 7 /tmp/received --timeout 10m" > /tmp/recv.log 2>&1 &
    eventually grep -q listening /tmp/recv.log
    succeeds as_user "uenic -d $SENDER send --job 7 /tmp/sent $RECEIVER_IP --timeout 60"
    wait $! || fail "recv exited with status $?"
    succeeds cmp /tmp/sent /tmp/received
}

install_package() {
    succeeds dpkg --install /uenic.deb
    succeeds dpkg --verify uenic
    succeeds as_user uenic sim copy /usr/bin/dash /tmp/copy --loss 10% --firmware /usr/share/uenic/uenic.img
    succeeds cmp /usr/bin/dash /tmp/copy
    passed "the package installs, and its command copies a file on its firmware image"

    succeeds as_user fi_info --provider uenic
    printed 'provider: uenic'
    succeeds zcat /usr/share/man/man1/uenic.1.gz
    printed '^\.TH uenic 1'
    succeeds bash -c '. /usr/share/bash-completion/completions/uenic && complete -p uenic'
    succeeds grep '^aws-lc-sys .*ISC' /usr/share/doc/uenic/copyright
    passed "libfabric finds the provider; the man page, completions and copyright are there"
}

start_brokers() {
    for card in $SENDER $RECEIVER; do
        succeeds uenic -d "$card" bind --persist
        succeeds systemctl enable --now "uenic@$card"
        succeeds uenic -d "$card" job create 7 --user user
    done
    succeeds systemctl enable --now uenic-udp@$FALLBACK
    succeeds uenic -d broker:/run/uenic/$FALLBACK job create 8 --user user
    move_file
    passed "systemd starts the brokers, and a file crosses between two tenants"
}

find_service_restored() {
    for unit in uenic@$SENDER uenic@$RECEIVER uenic-udp@$FALLBACK; do
        succeeds is_active "$unit"
        # One that started too early would have failed, and been started again.
        succeeds has_restarted "$unit" 0
    done
    move_file
    succeeds as_user uenic -d broker:/run/uenic/$FALLBACK ping --job 8 $FALLBACK
    passed "after a reboot the cards are bound, and the brokers serve the same jobs"
}

disturb_broker() {
    local unit=uenic@$RECEIVER
    mkdir /etc/uenic
    echo 'Default=0x7fff : ALL=full ; Blue=0x0005 : ALL=full ;' > /etc/uenic/partitions.conf
    succeeds systemctl reload $unit
    succeeds uenic -d $RECEIVER partition list
    printed Blue

    succeeds systemctl kill --signal=KILL $unit
    eventually has_restarted $unit 1
    eventually is_active $unit
    passed "a broker reloads its partitions, and comes back when it is killed"

    succeeds systemctl stop $unit
    succeeds uenic -d $RECEIVER unbind
    eventually is_inactive dev-uenic-$RECEIVER.device
    succeeds uenic -d $RECEIVER bind
    eventually is_active $unit
    move_file
    passed "a broker starts when its card is bound"
}

purge_package() {
    succeeds dpkg --purge uenic
    for unit in uenic@$SENDER uenic@$RECEIVER uenic-udp@$FALLBACK; do
        is_active "$unit" && fail "$unit has outlived its package"
    done
    succeeds find /etc/systemd /usr /var/lib -name '*uenic*'
    [ ! -s /tmp/command.log ] || fail "files have outlived their package"
    passed "purging the package stops the brokers, and leaves none of its files"
}

if [ ! -e /first-boot ]; then
    install_package
    start_brokers
    cp /proc/sys/kernel/random/boot_id /first-boot
else
    cmp -s /first-boot /proc/sys/kernel/random/boot_id && fail "the guest has not rebooted"
    find_service_restored
    disturb_broker
    purge_package
    echo "guest: every check passed"
    poweroff -f
fi
