#!/bin/sh
# Process 1 of the plain container.

# shellcheck disable=SC2172 # Engines send this number, whatever the C library calls it.
trap 'exit 7' 37 # SIGRTMIN+3, the image's stop signal
echo 'to the output'
echo 'to the errors' >&2
echo started >>/data/starts
: >/scratch/recorded

# Greets whoever connects to port 6443. It uses no module, since the image has none.
perl -e '
  socket(S, 2, 1, 0) && bind(S, pack("S n x12", 2, 6443)) && listen(S, 5) or exit 1;
  syswrite STDOUT, "listening\n";
  while (accept C, S) { syswrite C, "hello"; close C }
' || echo 'not listening' &

# If the check is killed, its container does not run for ever.
sleep 3600 &
wait $!
