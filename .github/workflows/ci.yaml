name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        stages: [lint unit, sandbox, features, stock, vm, faults, updates, engines, machine, clients, metrics]
        include:
          - stages: stock
            image: docker://docker.io/kindest/node:v1.37.0@sha256:a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5
          - stages: updates
            image: docker://docker.io/kindest/node:v1.37.0@sha256:a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.stages }}
      - uses: actions/cache@v4
        with:
          path: /var/tmp/testbed/parts
          key: parts-${{ matrix.stages }}-${{ hashFiles('tests/testbed/parts', 'tests/testbed/lib/*') }}
          restore-keys: parts-${{ matrix.stages }}-
      - name: Let the testbed's users make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the tests
        env:
          STAGES: ${{ matrix.stages }}
          IMAGE: ${{ matrix.image }}
        run: |
          rustup update stable
          read -ra stages <<<"$STAGES"
          sudo env PATH="$PATH" HOME="$HOME" TESTBED_STOCK_IMAGE="$IMAGE" tests/run "${stages[@]}"
          sudo chown -R "$USER" target ~/.cargo

  package:
    strategy:
      matrix:
        # The older its glibc, the more machines the packages run on.
        include:
          - {target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04, tools: gcc-aarch64-linux-gnu}
          - {target: x86_64-pc-windows-gnu, runner: ubuntu-24.04, tools: gcc-mingw-w64-x86-64}
          - {target: aarch64-apple-darwin, runner: macos-15}
          - {target: x86_64-apple-darwin, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.target }}
      - if: matrix.tools
        run: sudo apt-get update && sudo apt-get install -y ${{ matrix.tools }}
      - run: rustup update stable && cli/package ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/dist

  # Every pinned image on every engine, outside the testbed and with the published Envoy.
  stock-images:
    needs: package
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        engine: [podman, docker, nerdctl]
        kubernetes: ["1.37", "1.36", "1.35", "1.34"]
    env:
      ENGINE: ${{ matrix.engine }}
      KUBERNETES: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: x86_64-unknown-linux-gnu
      - run: sudo apt-get install -y ./rekind_*.deb
      - name: Install nerdctl, for the runner's own containerd
        if: matrix.engine == 'nerdctl'
        run: |
          curl -sSfL https://github.com/containerd/nerdctl/releases/download/v2.0.3/nerdctl-2.0.3-linux-amd64.tar.gz |
            sudo tar -C /usr/local/bin -xz nerdctl
          sudo apt-get update && sudo apt-get install -y containernetworking-plugins
          # Docker has closed it.
          sudo iptables -P FORWARD ACCEPT
      - name: Serve a page from a cluster
        run: |
          rekind=(rekind --provider "$ENGINE")
          export KUBECONFIG=$PWD/kubeconfig
          touch "$KUBECONFIG"
          if [[ $ENGINE == nerdctl ]]; then rekind=(sudo env KUBECONFIG="$KUBECONFIG" "${rekind[@]}"); fi
          "${rekind[@]}" create cluster --kubernetes-version "$KUBERNETES" --workers 1 --cloud-provider --wait 3m
          kubectl create deployment web --image registry.k8s.io/e2e-test-images/agnhost:2.53 -- /agnhost netexec
          kubectl expose deployment web --port 8080 --type LoadBalancer
          kubectl rollout status deployment web --timeout 3m
          kubectl wait service web --for 'jsonpath={.status.loadBalancer.ingress}'
          curl -sSf --retry 10 --retry-all-errors "$("${rekind[@]}" get services -o json | jq -r '.[0].url')/hostname"
          "${rekind[@]}" delete cluster
