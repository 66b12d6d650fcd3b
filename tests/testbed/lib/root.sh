# shellcheck shell=bash disable=SC2154
# The root file system that both lanes boot.

packages=(
  systemd systemd-sysv dbus dbus-user-session libpam-systemd udev kmod linux-image-cloud-amd64 initramfs-tools
  openssh-server podman crun runc netavark aardvark-dns passt slirp4netns uidmap fuse-overlayfs catatonit
  docker.io docker-cli rootlesskit containerd containernetworking-plugins
  nftables iptables iproute2 procps curl jq ca-certificates strace
  acl busybox-static ipset xfsprogs btrfs-progs docker-registry nginx apache2-utils
)

# Installs on this machine whichever of these packages it lacks.
need_packages() {
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed) == "$#" ]] && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

build() {
  need_packages mmdebstrap debian-archive-keyring e2fsprogs iproute2 openssh-client procps \
    gcc make libc6-dev libjansson-dev libseccomp-dev pkgconf python3-pip
  [[ $(cat "$dir/built" 2>/dev/null) == "${packages[*]}" ]] && return
  ! init_pid >/dev/null || die "the list of packages has changed; take the sandbox down, so that it can be made anew"
  command -v go >/dev/null || die "Go 1.26 or later is needed: https://go.dev/doc/install"
  say "making the root file system"
  local stage=$dir/stage user home
  rm -rf --one-file-system "$stage" "$root" "$dir"/{built,key*,stamps}
  install -d -o "$first_id" -g "$first_id" "$dir/share" "$dir/share/bin"
  mmdebstrap --quiet --variant=apt --aptopt='APT::Install-Recommends "false"' \
    --include="${packages[*]}" trixie "$stage"

  # Releases 2.2 and 2.3 import a test module that is not published, so they cannot be installed this way.
  CGO_ENABLED=0 GOBIN=$stage/usr/local/bin go install github.com/containerd/nerdctl/v2/cmd/nerdctl@v2.0.3
  mkdir -p "$stage/opt/cni"
  ln -s /usr/lib/cni "$stage/opt/cni/bin"

  ssh-keygen -q -t ed25519 -N '' -f "$dir/key"
  mkdir -p "$stage/var/lib/systemd/linger" "$stage/share"
  for user in dev wide; do
    chroot "$stage" useradd -m -s /bin/bash "$user"
    touch "$stage/var/lib/systemd/linger/$user"
  done
  for home in root home/dev home/wide; do
    install -D "$dir/key.pub" "$stage/$home/.ssh/authorized_keys"
    chown -R --reference="$stage/$home" "$stage/$home/.ssh"
  done
  printf 'dev:100000:65536\nwide:1000000:16777216\n' | tee "$stage/etc/subgid" >"$stage/etc/subuid"
  echo testbed >"$stage/etc/hostname"
  printf '127.0.0.1 localhost testbed\n::1 localhost\n' >"$stage/etc/hosts"
  echo 'nameserver 192.0.2.1' >"$stage/etc/resolv.conf"   # given only loopback, engines turn to public resolvers
  echo "PATH=/share/bin:\$PATH" >"$stage/etc/profile.d/share.sh"
  rm -f "$stage"/etc/systemd/system/*.wants/{docker,containerd,nginx,podman}* \
    "$stage"/etc/systemd/system/timers.target.wants/*

  # slirp4netns keeps a socket for each DNS query that goes unanswered, and would use up 1024 files.
  cat >"$stage/etc/systemd/user/docker.service" <<UNIT
[Service]
Type=notify
NotifyAccess=all
Delegate=yes
KillMode=mixed
LimitNOFILE=524288
Environment=PATH=/usr/share/docker.io/contrib:/usr/sbin:/usr/bin
ExecStart=/usr/share/docker.io/contrib/dockerd-rootless.sh
UNIT
  # nerdctl looks for the daemon through this state directory, and expects its usual paths to be the user's own.
  # The socket is kept out of %t/containerd, where rootless Docker would take it for its own.
  cat >"$stage/etc/systemd/user/containerd.service" <<'UNIT'
[Service]
Type=notify
NotifyAccess=all
Delegate=yes
KillMode=mixed
LimitNOFILE=524288
Environment=PATH=/usr/sbin:/usr/bin
ExecStart=rootlesskit --state-dir=%t/containerd-rootless --net=slirp4netns --detach-netns --port-driver=builtin \
  --disable-host-loopback --propagation=rslave --copy-up=/etc --copy-up=/run --copy-up=/var/lib \
  sh -ec 'own() { rm -f $$1; mkdir -p $$1 $$2; mount --bind $$2 $$1; }; rm -f /run/xtables.lock; \
    own /run/containerd %t/nerdctl-containerd; own /etc/containerd %E/containerd; \
    own /var/lib/containerd %h/.local/share/containerd; own /var/lib/cni %h/.local/share/cni; exec containerd'
UNIT
  cat >"$stage/etc/systemd/system/vm-network.service" <<UNIT
[Unit]
ConditionVirtualization=!container
[Service]
Type=oneshot
ExecStart=sh -c 'ip link set eth0 up; ip addr add 192.0.2.15/24 dev eth0; ip route add default via 192.0.2.2'
UNIT
  ln -s ../vm-network.service "$stage/etc/systemd/system/multi-user.target.wants/"

  install -d -o "$first_id" -g "$first_id" "$root" "$dir/vm"
  tar -C "$stage" --exclude='./dev/*' -c . | (exec_shifted tar -C "$root" -xp)
  rm -rf --one-file-system "$stage"
  echo "${packages[*]}" >"$dir/built"
}
