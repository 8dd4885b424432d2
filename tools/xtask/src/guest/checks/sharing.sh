# shellcheck shell=dash
# A broker holds each card, which runs the RISC-V image, and the user is a tenant of both.

brokers=
for card in "$SENDER" "$RECEIVER"; do
    uenic -d "$card" serve "/run/uenic/$card" > "/tmp/serve-$card.log" 2>&1 &
    brokers="$brokers $!"
    eventually grep -q listening "/tmp/serve-$card.log"
    succeeds uenic -d "$card" job create 7 --user user
done

# Sets $receiving to its process id.
start_tenant() {
    rm -f /tmp/received
    : > /tmp/recv.log
    su user -c "exec uenic -d $RECEIVER recv --job 7 /tmp/received --timeout 30m" > /tmp/recv.log 2>&1 &
    receiving=$!
    eventually grep -q listening /tmp/recv.log
}

holds_nothing() {
    uenic -d "$RECEIVER" --json job list > /tmp/jobs.log && ! grep -q '"pinned_bytes":[1-9]' /tmp/jobs.log
}

start_tenant
holds_nothing && fail "the broker does not count its tenant's memory"
kill -9 "$receiving"
wait "$receiving"
eventually holds_nothing
passed "a broker frees the memory of a killed tenant"

start_tenant
succeeds as_user "uenic -d $SENDER send --job 7 /tmp/sent $RECEIVER_IP --timeout 60"
wait "$receiving" || fail "recv exited with status $?"
succeeds cmp /tmp/sent /tmp/received
succeeds uenic -d "$SENDER" --json fabric query "$RECEIVER_IP" --timeout 20
printed '"rx_bytes":[1-9]'
for broker in $brokers; do
    kill "$broker"
    wait "$broker" || fail "a broker exited with status $?"
done
passed "a file crosses between two tenants, and root reads the far card's counters in band"
