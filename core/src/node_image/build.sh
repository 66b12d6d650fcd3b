#!/bin/bash
# The steps of an image build that run in the build container. Usage: build.sh STEP ARGUMENT...
set -euo pipefail

work=$(dirname "$0")
export CONTAINERD_NAMESPACE=k8s.io

# Turns a plain Debian system into one that boots to containerd and the kubelet, and little else.
prepare_base() {
  local program missing=()
  for program in /usr/lib/systemd/systemd containerd ctr containerd-shim-runc-v2 runc crictl \
    /opt/cni/bin/{host-local,loopback,portmap,ptp} conntrack curl ip iptables jq mount nft; do
    command -v "$program" >/dev/null || missing+=("${program##*/}")
  done
  if ((${#missing[@]})); then
    echo "missing programs: ${missing[*]}" >&2
    return 1
  fi

  [[ -e /sbin/init ]] || ln -s /usr/lib/systemd/systemd /sbin/init
  rm -f /etc/systemd/system/*.wants/* /usr/lib/systemd/system/{basic,local-fs,multi-user}.target.wants/*
  rm -f /usr/lib/systemd/system/sysinit.target.wants/systemd-tmpfiles-setup.service
  systemctl --quiet enable containerd.service kubelet.service
  # Binary formats belong to the kernel, so this service would wipe the host's.
  systemctl --quiet mask systemd-binfmt.service
  mkdir -p /etc/kubernetes/manifests /etc/cni/net.d
  # The default spec would limit every pod to 1024 open files.
  ctr oci spec | jq 'del(.process.rlimits)' >/etc/containerd/cri-base.json
}

start_containerd() {
  setsid containerd </dev/null &>"$work/containerd.log" &
  echo $! >"$work/containerd.pid"
  until [[ -S /run/containerd/containerd.sock ]] && ctr version &>/dev/null; do
    if ! kill -0 $! 2>/dev/null; then
      cat "$work/containerd.log" >&2
      return 1
    fi
    sleep 0.1
  done
}

# Leaves containerd's database closed and nothing of the build behind.
finish() {
  local pid
  pid=$(<"$work/containerd.pid")
  kill "$pid"
  # Nothing here reaps orphans, so an ended process stays listed, with no program.
  while [[ -e /proc/$pid/exe ]]; do sleep 0.1; done
  rm -rf "$work"
}

# Stores the archive on standard input. It stays packed, so that a node may use any snapshotter.
import() {
  ctr images import --all-platforms --no-unpack - >/dev/null
}

rename() { ctr images tag --force "$1" "$2" >/dev/null; }

# Keeps the kubelet from collecting images that could not be pulled again.
pin() {
  local image
  for image; do ctr images label "$image" io.cri-containerd.pinned=pinned >/dev/null; done
}

# fetch PLATFORM IMAGE. Proxy settings may hold a password, so they come on standard input.
fetch() {
  local setting
  while IFS= read -rd '' setting; do export "${setting?}"; done
  ctr content fetch --hosts-dir /etc/containerd/certs.d --platform "$1" "$2" >/dev/null
}

# Copies the shared libraries of these files to $root.
add_libraries() {
  local library
  while read -r library; do
    install -D "$library" "$root$library"
  done < <(ldd "$@" 2>/dev/null | grep -oP '\s\K/\S+(?= \()' | sort -u)
}

# kube-proxy does its work through the node's kind of packet filter tools.
add_network_tools() {
  local tool path extensions=(/usr/lib/*/xtables)
  for tool in conntrack grep ln modprobe nft sh xtables-{legacy,nft}-multi; do
    path=$(command -v "$tool") || continue
    install -D "$path" "$root$path"
    add_libraries "$path"
  done
  cp -a --parents "${extensions[@]}" "$root"
  add_libraries "${extensions[0]}"/*.so
  [[ ! -e /etc/protocols ]] || cp /etc/protocols "$root/etc"
  install "$work/iptables-chooser.sh" "$root/usr/sbin/iptables-chooser"
  for tool in ip{,6}tables{,-restore,-save}; do ln -s iptables-chooser "$root/usr/sbin/$tool"; done
}

# pack PROGRAM IMAGE ARCHITECTURE. Makes an image like the published one from a staged program.
pack() {
  local program=$1 root=$work/roots/$1 archive=$work/archives/$1
  local path=/usr/local/bin/$1 user=0 layer=layer.tar directory digest
  case $program in
  coredns) path=/coredns ;;
  pause) path=/pause user=65535:65535 ;;
  esac

  mkdir -p "$archive" "$root"/{etc,tmp,run,var}
  chmod 1777 "$root/tmp"
  for directory in bin lib lib64 sbin; do
    mkdir -p "$root/usr/$directory"
    ln -s "usr/$directory" "$root/$directory"
  done
  install -D "$work/programs/$program" "$root$path"
  add_libraries "$root$path"
  # This is also what ldd says of a program that needs the loader and no library. The shell brings that.
  if [[ $(ldd "$root$path" 2>/dev/null) == *'statically linked' ]]; then add_libraries /bin/sh; fi
  [[ $program != kube-proxy ]] || add_network_tools

  tar -C "$root" --sort=name --mtime=@0 -cf "$archive/$layer" .
  rm -rf "$root"
  cd "$archive"
  digest=$(sha256sum <"$layer")
  # As in published node images, only Kubernetes' own layers are stored uncompressed.
  if [[ $program != kube-* ]]; then
    gzip -n "$layer"
    layer+=.gz
  fi
  jq -n --arg arch "$3" --arg path "$path" --arg user "$user" --arg layer "sha256:${digest%% *}" '{
    architecture: $arch, os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Entrypoint: [$path], User: $user, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"]}
  }' >config.json
  jq -n --arg name "$2" --arg layer "$layer" \
    '[{Config: "config.json", RepoTags: [$name], Layers: [$layer]}]' >manifest.json
  tar -c -- * | import
  rm -rf "$archive"
}

"$@"
