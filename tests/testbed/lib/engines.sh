# shellcheck shell=bash disable=SC2154
# Other releases of the engines. Each gets a new user, `other`, since no two can share a store.

engine() {
  local built
  built=$(part "$1" "$2")
  engine-down
  cp -al "$built" "$dir/share/engine"
  run root "$(declare -f add_other); add_other" </dev/null
  wait_for 30 run other true
}

add_other() {
  set -e
  local unit path=/share/engine/bin
  useradd --create-home --shell /bin/bash --key SUB_UID_COUNT=0 --key SUB_GID_COUNT=0 other
  usermod --add-subuids 200000-265535 --add-subgids 200000-265535 other
  echo "PATH=$path:\$PATH" >~other/.bash_profile
  for unit in docker containerd; do
    mkdir -p ~other/.config/systemd/user/$unit.service.d
    printf '[Service]\nEnvironment=PATH=%s\n' $path:/usr/sbin:/usr/bin >~other/.config/systemd/user/$unit.service.d/path.conf
  done
  printf '[Service]\nExecStart=\nExecStart=%s\n' $path/dockerd-rootless.sh >~other/.config/systemd/user/docker.service.d/start.conf
  chown -R other: ~other
  loginctl enable-linger other
}

engine-down() {
  if [[ $(user_id other) ]]; then
    run root "loginctl disable-linger other; systemctl stop user@$(user_id other) user-$(user_id other).slice
      rm -rf --one-file-system ~other; userdel --force other" </dev/null
  fi
  rm -rf "$dir/share/engine"
}
