# shellcheck shell=bash disable=SC2154
# The images that tests run. They are made in dev's Podman store, and copied from there.

kubernetes=${TESTBED_KUBERNETES:-$(<"$here/../kubernetes-version")}
node_repository=localhost/rekind/node
stock_image=localhost/rekind/stock:1
busybox_image=localhost/rekind/busybox:1
envoy_version=v1.36.2
envoy_image=docker.io/envoyproxy/envoy:$envoy_version
registry_image=docker.io/library/registry:2.8.3

part() { "$here/parts" "$@"; }

# Sums up files by content, and parts, whose names hold their versions, by name.
fingerprint() {
  local input
  for input; do
    if [[ $input == "$dir"/parts/* ]]; then echo "$input"; else find "$input" -type f | sort | xargs cat; fi
  done | sha256sum
}

# make_if_stale IMAGE FINGERPRINT COMMAND...
make_if_stale() {
  local stamp=$dir/stamps/${1//\//_} old
  old=$(run dev "podman image inspect --format '{{.Id}}' $1 2>/dev/null" </dev/null) || true
  [[ $old && $(cat "$stamp" 2>/dev/null) == "$2" ]] && return
  say "making $1"
  "${@:3}" </dev/null
  mkdir -p "$dir/stamps"
  echo "$2" >"$stamp"
  # The image that lost its name stays if it has another, or a container.
  [[ -z $old ]] || run dev "podman images -q --no-trunc --filter dangling=true | grep $old | xargs -r podman rmi" \
    </dev/null &>/dev/null || true
}

# stage DIRECTORY FILE... Hard links make large parts visible in the sandbox at no cost.
stage() {
  mkdir -p "$dir/share/stage/$1"
  cp -lfL "${@:2}" "$dir/share/stage/$1/"
}

unstage() { rm -rf "$dir/share/stage/$1"; }

node-image() {
  local variant=$1 binaries base runtime programs others
  case $variant in
  "$kubernetes"*) binaries=$(part kubernetes "$kubernetes") ;;
  v1.34.3 | v1.30.3) binaries=$(part kubernetes-prebuilt "$variant") ;;
  v1.*.*) binaries=$(part kubernetes "$variant") ;;
  *) usage ;;
  esac
  base=$(part debian trixie)
  runtime=$(part containerd v2.3.4)
  # The sandbox has Debian's containerd 1.7.
  [[ $variant != v1.30.3 ]] || runtime=$root/usr/bin
  others=$(part etcd v3.6.15; part coredns v1.12.1; part pause 1; part crictl v1.34.0
    part fuse-snapshotter v2.1.7; part runc v1.4.3)
  mapfile -t programs <<<"$others"
  make_if_stale "$node_repository:$variant" \
    "$(fingerprint "$binaries" "$base" "${programs[@]}" "$here"/{lib/images.sh,config-v4.toml} \
      "$checkout"/core/src/{node_image,plan/boot})" make_node_image
}

# Uses the variables of node-image.
make_node_image() {
  local parts=$variant/parts program
  unstage "$variant"
  stage "$variant/kubernetes" "$binaries"/*
  stage "$parts" "$base/rootfs.tar"
  stage "$parts/bin" "$runtime"/{containerd,containerd-shim-runc-v2,ctr} \
    "$root"/usr/lib/cni/{host-local,loopback,portmap,ptp}
  for program in "${programs[@]}"; do stage "$parts/bin" "$program"/*; done
  # Nodes have no ipset, but kube-proxy needs it in IPVS mode.
  stage "$parts/kube-proxy/usr/sbin" "$root/usr/sbin/ipset"
  stage "$parts/kube-proxy/usr/lib" "$root"/usr/lib/*/libipset.so.13
  case $variant in
  *-config4) install -D -m 644 "$here/config-v4.toml" "$dir/share/stage/$parts/files/etc/containerd/config.toml" ;;
  v1.30.3) # where Debian's containerd looks for CNI plugins
    mkdir -p "$dir/share/stage/$parts/files/usr/lib"
    ln -s /opt/cni/bin "$dir/share/stage/$parts/files/usr/lib/cni"
    ;;
  esac
  run dev "KIND_EXPERIMENTAL_PROVIDER=podman rekind build node-image /share/stage/$variant/kubernetes" \
    "--parts /share/stage/$parts --image $node_repository:$variant"
  unstage "$variant"
}

stock-image() {
  local source=${TESTBED_STOCK_IMAGE:-} staged=$dir/share/stage/stock builder word inputs=() identity
  case $source in
  build:*)
    read -ra builder <<<"${source#build:}"
    for word in "${builder[@]}"; do [[ ! -e $word ]] || inputs+=("$word"); done
    make_if_stale "$stock_image" "$(fingerprint "${inputs[@]}")" build_stock_image
    ;;
  docker://* | docker-archive:* | oci-archive:*)
    need_packages skopeo
    # kind's release notes give both a tag and a digest, which skopeo refuses.
    [[ ! $source =~ ^(.*):[^:/]+(@sha256:.*) ]] || source=${BASH_REMATCH[1]}${BASH_REMATCH[2]}
    identity=$(skopeo inspect --config --raw "$source" | sha256sum)
    make_if_stale "$stock_image" "$identity" copy_stock_image
    ;;
  *) die "set TESTBED_STOCK_IMAGE to docker://IMAGE, docker-archive:FILE, oci-archive:FILE or build:COMMAND" ;;
  esac
}

# These two use the variables of stock-image.
build_stock_image() {
  unstage stock
  "${builder[@]}" "$dir/parts" "$staged"
  run dev podman build --quiet --network none --layers=false --tag "$stock_image" /share/stage/stock
  unstage stock
}

copy_stock_image() {
  unstage stock
  mkdir -p "$staged"
  skopeo copy --quiet "$source" "docker-archive:$staged/image.tar:$stock_image"
  run dev podman load --quiet --input /share/stage/stock/image.tar
  unstage stock
}

small_images() {
  local envoy recipe=$here/guest/make-image
  envoy=$(part envoy "$envoy_version")
  share libexec "$recipe"
  make_if_stale "$busybox_image" "$(fingerprint "$recipe")" run dev /share/libexec/make-image busybox "$busybox_image"
  make_if_stale "$registry_image" "$(fingerprint "$recipe")" run dev /share/libexec/make-image registry "$registry_image"
  stage envoy "$envoy/envoy"
  make_if_stale "$envoy_image" "$(fingerprint "$recipe" "$envoy")" \
    run dev /share/libexec/make-image envoy "$envoy_image" /share/stage/envoy/envoy
  unstage envoy
}

# The real program, under the name that `--metrics` asks for.
metrics-image() {
  local version=v0.8.1 built
  local image=registry.k8s.io/metrics-server/metrics-server:$version
  built=$(part metrics-server $version)
  stage metrics "$built/metrics-server"
  make_if_stale $image "$(fingerprint "$here/guest/make-image" "$built")" \
    run dev /share/libexec/make-image program $image /share/stage/metrics/metrics-server
  unstage metrics
}

# Starts the engine too, and leaves it running.
load() {
  local user=$1 engine=$2 images=("${@:3}") image id stamp client=$2 manager=--user
  ((${#images[@]})) || images=("$node_repository:$kubernetes" "$busybox_image" "$envoy_image" "$registry_image")
  [[ $user != root ]] || manager=--system
  case $engine in
  podman) [[ $user != dev ]] || return 0 ;;
  docker)
    run "$user" systemctl "$manager" start docker </dev/null
    [[ $user == root ]] || client="docker --host unix://\$XDG_RUNTIME_DIR/docker.sock"
    ;;
  nerdctl) run "$user" systemctl "$manager" start containerd </dev/null ;;
  *) usage ;;
  esac
  mkdir -p "$dir/stamps"
  for image in "${images[@]}"; do
    id=$(run dev "podman image inspect --format '{{.Id}}' $image" </dev/null)
    stamp=$dir/stamps/$user-$engine-${image//\//_}
    if [[ $(cat "$stamp" 2>/dev/null) == "$id" ]] && run "$user" "$client image inspect $image" </dev/null &>/dev/null; then
      continue
    fi
    say "loading $image into $user's $engine"
    # Podman opens /dev/stdout anew, which it may do only to a pipe of its own user's.
    run dev "set -o pipefail; podman save --quiet $image | cat" </dev/null | run "$user" "cat | $client load" >/dev/null
    echo "$id" >"$stamp"
  done
}
