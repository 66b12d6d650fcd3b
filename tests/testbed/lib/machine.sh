# shellcheck shell=bash disable=SC2154
# An engine as Docker Desktop and `podman machine` have it. It runs in the twin, with which the sandbox
# shares no file, process or network, but for a forwarded socket and the ports that it publishes.

twin() { TESTBED_DIR=$dir/twin "$self" "$@"; }

twin-ready() {
  mkdir -p "$dir/twin"
  ln -sfn ../parts "$dir/twin/parts"
  twin ready
}

machine-up() {
  local socket
  need_packages socat
  machine-down
  twin run root busybox hostname machine </dev/null
  twin load dev "$1"
  case $1 in
  podman) socket=podman/podman.sock && twin run dev systemctl --user start podman.socket </dev/null ;;
  docker) socket=docker.sock ;;
  *) usage ;;
  esac
  setsid -f "$self" _forward "/run/user/$(user_id dev)/$socket" </dev/null &>"$dir/machine.log"
  wait_for 10 test -S "$dir/share/machine.sock"
}

# Like Lima, it looks for the ports that are listened on. A connection may be half closed for long.
_forward() {
  local near far port listening socat=(socat -t 86400)
  local -A relays
  echo $$ >"$dir/machine.pid"
  near=$(init_pid) far=$(dir=$dir/twin init_pid)
  "${socat[@]}" "UNIX-LISTEN:$dir/share/machine.sock,fork,mode=666,backlog=128" "UNIX-CONNECT:/proc/$far/root$1" &
  while sleep 0.2; do
    listening=$(nsenter -t "$far" --net ss -4Hltn 'sport > 1023' | awk '{ sub(/.*:/, "", $4); printf " %s ", $4 }')
    for port in "${!relays[@]}"; do
      [[ $listening == *" $port "* ]] || { kill "${relays[$port]}" || true && unset "relays[$port]"; }
    done
    for port in $listening; do
      [[ ! -v relays[$port] ]] || continue
      nsenter -t "$near" --net "${socat[@]}" "TCP-LISTEN:$port,bind=127.0.0.1,fork,reuseaddr" \
        "EXEC:nsenter -t $far --net ${socat[*]} - TCP\\:127.0.0.1\\:$port" &
      relays[$port]=$!
    done
  done
}

machine-down() {
  local pid
  if pid=$(live_pid machine); then kill -- "-$pid"; fi
  rm -f "$dir/share/machine.sock"
}
