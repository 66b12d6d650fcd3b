#!/bin/sh
# Stands in for docker, so that kind "creates" a cluster in a moment and with no container.
# Under $STATE, nodes/NAME holds a node's role and written/NAME its /kind/kubeadm.conf.
# Every node claims to run Kubernetes $VERSION.
set -eu

run() {
  while [ $# -gt 0 ]; do
    case $1 in
    --name) name=$2 ;;
    io.x-k8s.kind.role=*) role=${1#*=} ;;
    esac
    shift
  done
  echo "$role" >"$STATE/nodes/$name"
}

inspect() {
  for name; do :; done
  case $* in
  *io.x-k8s.kind.role*) cat "$STATE/nodes/$name" ;;
  *GlobalIPv6Address*) echo 198.51.100.1,2001:db8:1::1 ;;
  *desktop.docker.io*) echo 127.0.0.1:6443 ;;
  esac
}

execute() {
  while [ "${1#-}" != "$1" ]; do shift; done
  node=$1
  shift
  case $* in
  'cat /kind/version') echo "$VERSION" ;;
  'cp /dev/stdin /kind/kubeadm.conf') cat >"$STATE/written/$node" ;;
  'cat /etc/containerd/config.toml') echo 'version = 2' ;;
  'cat /etc/kubernetes/admin.conf') echo '{clusters: [{name: a}], users: [{name: a}], contexts: [{name: a}]}' ;;
  *) cat >/dev/null ;;
  esac
}

verb=$1
shift
case $verb in
info) echo '{"CgroupVersion": "2"}' ;;
ps) ls "$STATE/nodes" ;;
network) [ "$1" != ls ] || echo kind ;;
run) run "$@" ;;
logs) echo 'Reached target Multi-User System' ;;
inspect) inspect "$@" ;;
exec) execute "$@" ;;
esac
