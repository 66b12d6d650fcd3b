# shellcheck shell=bash disable=SC2154
# What the other files share. The variables come from `testbed`.

say() { echo "testbed: $*" >&2; }
die() { say "$@" && exit 1; }

# Prints the recorded process ID if that process still exists and is ours.
live_pid() {
  local pid
  pid=$(cat "$dir/$1.pid" 2>/dev/null) && grep -qa -e "$self" -e "$dir" "/proc/$pid/cmdline" 2>/dev/null && echo "$pid"
}

# Replaces this process by a command running as root of a new user namespace.
exec_shifted() {
  local holder ns
  unshare --user sleep 60 </dev/null >/dev/null 2>&1 &
  holder=$!
  while [[ /proc/$holder/ns/user -ef /proc/self/ns/user ]]; do sleep 0.01; done
  echo "0 $first_id $id_count" | tee "/proc/$holder/gid_map" >"/proc/$holder/uid_map"
  exec {ns}<"/proc/$holder/ns/user"
  kill "$holder"
  wait "$holder" 2>/dev/null || true
  exec nsenter --user="/proc/self/fd/$ns" -- "$@"
}

wait_for() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" >/dev/null 2>&1 </dev/null; do
    ((SECONDS < deadline)) || die "timed out; see the logs in $dir"
    sleep 0.3
  done
}

# Puts files where the sandbox sees them, owned by its root, as the plugin loader demands.
share() {
  install -d -o "$first_id" -g "$first_id" "$dir/share/$1"
  install -C -o "$first_id" -g "$first_id" "${@:2}" "$dir/share/$1/"
}
