#!/bin/sh
# Stands in for nerdctl in unit tests. A link to it lies beside the test's `cases`.
fatal() {
  printf 'time="2026-01-01T00:00:00Z" level=fatal msg="%s"\n' "$1" >&2
  exit 1
}

cd "$(dirname "$0")" || exit
echo "$*" >>calls
# shellcheck source=/dev/null
. ./cases
