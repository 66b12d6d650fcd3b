#!/bin/sh
# Stands in for the iptables commands in a kube-proxy image. Rules work together only within one
# backend, so the first call links all the commands to the one in which the kubelet left its hint.
hinted() {
  "xtables-$1-multi" iptables-save -t mangle | grep -q KUBE-IPTABLES-HINT ||
    "xtables-$1-multi" ip6tables-save -t mangle | grep -q KUBE-IPTABLES-HINT
} 2>/dev/null

backend=nft
if ! hinted nft && hinted legacy; then backend=legacy; fi
for command in iptables iptables-restore iptables-save ip6tables ip6tables-restore ip6tables-save; do
  ln -sf "xtables-$backend-multi" "/usr/sbin/$command"
done
exec "xtables-$backend-multi" "${0##*/}" "$@"
