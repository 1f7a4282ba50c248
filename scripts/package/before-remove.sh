#!/bin/sh
# dpkg passes "remove" and rpm passes 0 when the package goes for good, and other words for an upgrade.
set -e
case "$1" in
  remove | 0)
    if [ -d /run/systemd/system ]; then
      systemctl stop millrace.service
    fi
    if command -v systemctl >/dev/null; then
      systemctl disable millrace.service || true
    fi
    ;;
esac
