# shellcheck shell=bash disable=SC2154
# The fast lane: a system container in a user namespace.

cgroup() { echo "$(findmnt -fnt cgroup2 -o TARGET)/testbed-$(basename "$dir")"; }

init_pid() { pgrep -P "$(live_pid sandbox || echo 0)" -x systemd; }

up() {
  init_pid >/dev/null && return
  down
  mkdir -p "$(cgroup)"
  chown "$first_id:$first_id" "$(cgroup)" "$(cgroup)"/cgroup.{procs,threads,subtree_control}
  setsid -f unshare --mount --propagation private "$self" _prepare </dev/null >"$dir/sandbox.log" 2>&1
  wait_for 30 run dev true
  wait_for 30 run wide true
}

# The only steps that need real root: joining our own cgroup and making a few harmless device nodes.
_prepare() {
  local device name major minor
  echo $$ | tee "$dir/sandbox.pid" >"$(cgroup)/cgroup.procs"
  mount --bind "$root" "$root"
  mount --bind "$dir/share" "$root/share"
  mount -t tmpfs -o mode=755 dev "$root/dev"
  mkdir "$root"/dev/{net,pts,shm}
  for device in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0 fuse:10:229 net/tun:10:200; do
    IFS=: read -r name major minor <<<"$device"
    mknod -m 666 "$root/dev/$name" c "$major" "$minor"
  done
  chown -R "$first_id:$first_id" "$root/dev"
  exec_shifted unshare --mount --net --pid --ipc --uts --cgroup --fork --kill-child \
    bash -euc "$(declare -f boot); boot \"\$0\"" "$root"
}

boot() {
  mount --rbind "$1" "$1"
  cd "$1" || exit
  mount -t proc proc proc
  mount -t sysfs sysfs sys   # writable, or a privileged container cannot mount its own
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  # pasta wants a default route. This one ends in the same namespace, so no packet can leave.
  ip link add eth0 type veth peer name nowhere
  ip addr add 192.0.2.1/24 dev eth0
  for link in lo eth0 nowhere; do ip link set "$link" up; done
  ip route add default via 192.0.2.254
  mkdir -p old
  pivot_root . old
  hash -r
  umount -l /old
  mount --make-rshared /
  exec env -i container=testbed /sbin/init
}

# Each user asks their own manager. With `--machine` every command would cost a login, and thrice the CPU.
run() {
  local init become=() manager=(-E HOME=/root)
  init=$(init_pid) || { say "the sandbox is down"; return "$lane_down"; }
  if [[ $1 != root ]]; then
    become=(setpriv --reuid "$1" --regid "$1" --init-groups env "XDG_RUNTIME_DIR=/run/user/$(user_id "$1")")
    manager=(--user)
  fi
  nsenter -t "$init" --all env -i "${become[@]}" systemd-run --quiet --wait --pipe --collect \
    --expand-environment=no -p KillMode=process "${manager[@]}" /bin/bash -lc "${*:2}"
}

user_id() { awk -F : -v name="$1" '$1 == name { print $3 }' "$root/etc/passwd"; }

down() {
  local init
  if init=$(init_pid); then
    kill -RTMIN+4 "$init"   # systemd's signal for an orderly power-off
    timeout 40 tail -s 0.2 --pid="$init" -f /dev/null || kill -KILL "$init"
  fi
  [[ -d $(cgroup) ]] || return 0
  wait_for 10 grep -q 'populated 0' "$(cgroup)/cgroup.events"
  find "$(cgroup)" -depth -type d -exec rmdir {} +
}
