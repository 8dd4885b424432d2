# shellcheck shell=dash
# A second process looks at a card that an application owns. The sender's node is the user's.

# Each shell is replaced, so that its id is the owner's.
(ulimit -l 65536 && exec su user -c "exec uenic -d $SENDER ping --listen") > /tmp/ping.log 2>&1 &
owner=$!
eventually grep -q listening /tmp/ping.log
for who in succeeds "succeeds as_user"; do
    $who uenic -d "$SENDER" --json info
    printed "\"owner\":\{\"pid\":$owner,"
done
succeeds uenic -d "$SENDER" --json doctor
printed "process $owner .* has it open"
diagnosed firmware ok
succeeds uenic -d "$SENDER" --json log
printed '"event":"endpoint_created"'
succeeds uenic -d "$SENDER" reg dump
printed 'identity.magic *0x55454e43'
refuses '--force' uenic -d "$SENDER" -y reset
succeeds uenic -d "$RECEIVER" ping 192.0.2.1 --count 3 --timeout 60
kill $owner
wait $owner || fail "the listener exited with status $?"
passed "root and the user inspect the user's card, and its application is not disturbed"

start_receiver
refuses "may not open" as_user uenic -d "$RECEIVER" stats
kill "$RECEIVING"
wait "$RECEIVING"
passed "the user may not inspect root's card"
