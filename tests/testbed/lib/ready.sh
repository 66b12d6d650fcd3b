# shellcheck shell=bash disable=SC2154
# From a fresh machine to a lane in which clusters can be made.

# Without linked-in providers, so that every test goes through the loader.
install_rekind() {
  local cargo=${CARGO:-cargo} profile=${TESTBED_PROFILE:-release} built
  command -v "$cargo" >/dev/null || die "Rust is needed: https://rustup.rs"
  (cd "$checkout" && "$cargo" build --profile "$profile" --workspace --exclude rekind-tests --no-default-features)
  built=${CARGO_TARGET_DIR:-$checkout/target}/${profile/#dev/debug}
  share bin "$built/rekind" "$built"/librekind_provider_{docker,kubernetes,nerdctl,podman}.so
}

# The sandbox has no way out, so dev's cache is given what rekind would download.
gateway_bundles() {
  local version bundle
  for version in v1.4.1 v1.5.1 v1.6.1; do
    bundle=$(part gateway-api $version)
    share gateway-api/$version "$bundle"/*
  done
  run dev 'mkdir -p ~/.cache/rekind && cp -r /share/gateway-api ~/.cache/rekind/' </dev/null
}

ready() {
  local binaries peer
  build
  vm-down
  up
  install_rekind
  binaries=$(part kubernetes "$kubernetes")
  peer=$(part kind v0.33.0)
  share bin "$binaries/kubectl" "$peer/kind" "$here/guest/kind-here"
  share libexec "$here/guest/outer-cluster" "$checkout/providers/kubernetes/role.yaml"
  gateway_bundles
  small_images
  node-image "$kubernetes"
}

last-release() {
  local built
  built=$(part rekind 0d97555)
  share last-release "$built"/*
}

# Hard links make it visible in the sandbox at no cost.
share_part() {
  local built
  built=$(part "$1" "$2")
  rm -rf "${dir:?}/share/$1"
  cp -al "$built" "$dir/share/$1"
}

packages() {
  local list built
  need_packages dpkg-dev
  case ${1:-} in
  aarch64-*) need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
  *-windows-gnu) need_packages gcc-mingw-w64-x86-64-win32 zip ;;
  esac
  list=$(cd "$checkout" && cli/package "$@")
  mapfile -t built <<<"$list"
  rm -rf "$dir/share/packages"
  share packages "${built[@]}"
}

vm-ready() {
  local target
  ready
  for target; do load "${target%:*}" "${target#*:}"; done
  down
  vm-up
}

shell() {
  ready
  if ! run dev "rekind get clusters 2>/dev/null | grep -qx kind && kubectl get nodes" </dev/null; then
    run dev "rekind delete cluster --quiet && rekind create cluster --image $node_repository:$kubernetes --wait 2m" </dev/null
    run dev "rekind load image $busybox_image" </dev/null
  fi
  say "try: kubectl run hello --image $busybox_image --rm -it; when you are done: $0 down"
  nsenter -t "$(init_pid)" --all env -i /usr/bin/systemd-run --quiet --wait --pty --collect \
    --uid dev -p PAMName=login -p 'WorkingDirectory=~' -E "TERM=${TERM:-xterm}" /bin/bash -l
}
