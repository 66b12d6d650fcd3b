# shellcheck shell=bash disable=SC2154
# The slow lane: an emulated machine with a kernel of its own, whose disk is a copy of the sandbox's.

vm-up() {
  live_pid vm >/dev/null && return
  ! init_pid >/dev/null || die "take the sandbox down first"
  local qemu libraries
  qemu=$(part qemu trixie)/root/usr
  libraries=$qemu/lib/x86_64-linux-gnu
  rm -f "$dir/vm/disk.img"
  # shellcheck disable=SC2016
  (exec_shifted unshare --mount sh -ec 'mount --bind "$1" "$2/share"; mke2fs -q -t ext4 -d "$2" "$3" 40G' - \
    "$dir/share" "$root" "$dir/vm/disk.img") >/dev/null
  # On a newer model the kernel copies with `rep movsb`, which is emulated a byte at a time.
  "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$qemu/bin/qemu-system-x86_64" \
    -L "$qemu/share/qemu" -L "$qemu/share/seabios" \
    -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 6G -nodefaults -display none -daemonize \
    -pidfile "$dir/vm.pid" -serial "file:$dir/vm.log" \
    -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
    -append "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off quiet ${TESTBED_KERNEL_ARGS:-}" \
    -drive "file=$dir/vm/disk.img,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
    -netdev "user,id=n,net=192.0.2.0/24,restrict=on,hostfwd=tcp:127.0.0.1:$ssh_port-192.0.2.15:22" \
    -device virtio-net-pci,netdev=n,romfile=
  wait_for 300 vm-run root true
  vm-run root "$(declare -f switch_seldom); switch_seldom" </dev/null
}

# At every switch between processes the emulator forgets its translations. Go's timers cause
# thousands a second, which leaves a control plane too little time to pass its own probes.
switch_seldom() {
  local task scheduler=/sys/kernel/debug/sched
  for task in /proc/[0-9]*/task/*; do echo 20000000 2>/dev/null >"/proc/${task##*/}/timerslack_ns"; done
  echo NO_WAKEUP_PREEMPTION >$scheduler/features
  echo 40000000 >$scheduler/base_slice_ns
}

vm-run() {
  live_pid vm >/dev/null || { say "the virtual machine is down"; return "$lane_down"; }
  ssh -q -i "$dir/key" -p "$ssh_port" -o ConnectTimeout=30 -o StrictHostKeyChecking=no \
    -o UserKnownHostsFile=/dev/null "$1@127.0.0.1" "bash -lc $(printf %q "${*:2}")"
}

vm-down() {
  local pid
  if pid=$(live_pid vm); then
    kill "$pid"
    timeout 20 tail -s 0.2 --pid="$pid" -f /dev/null
  fi
  rm -f "$dir/vm/disk.img"
}
