# shellcheck shell=dash
# How the guests check a command, and report to xtask.

fail() {
    echo "guest: FAILED: $*"
    tail -n 40 /tmp/*.log
    cat /proc/interrupts
    dmesg | tail -n 20
    [ ! -d /run/systemd/system ] || journalctl --no-pager --lines=60
    poweroff -f
}

passed() {
    echo "guest: ok: $* ($(cut -d . -f 1 /proc/uptime) s)"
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

# has_driver DEVICE DRIVER: an empty name stands for none.
has_driver() {
    [ "$(basename "$(readlink "/sys/bus/pci/devices/$1/driver")")" = "$2" ]
}
