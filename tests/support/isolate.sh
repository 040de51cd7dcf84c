#!/bin/sh
# usage: isolate.sh COMMAND...
# Runs the command in new network and mount namespaces. With no way out, nothing that it starts can call outside.
# With ports, a /tmp and a /dev/shm of its own, a test that looks for leftovers sees only those of its own run.
exec unshare --net --mount sh -ec '
  ip link set lo up
  mount -t tmpfs tmpfs /dev/shm
  mkdir /dev/shm/tmp && mount --rbind /tmp /dev/shm/tmp && mount -t tmpfs tmpfs /tmp
  for path in "$PWD" "${LAUNCHCHECK_DEV_HOME:-}" "$HOME"; do
    case $path in /tmp/*) if [ -d "/dev/shm$path" ]; then mkdir -p "$path" && mount --rbind "/dev/shm$path" "$path"; fi ;; esac
  done
  umount -l /dev/shm/tmp && rmdir /dev/shm/tmp && cd "$PWD"
  exec "$@"' sh "$@"
