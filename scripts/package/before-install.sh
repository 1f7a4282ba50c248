#!/bin/sh
# The user is never removed, since the data that it owns outlives the package.
set -e
getent group millrace >/dev/null || groupadd --system millrace
getent passwd millrace >/dev/null ||
  useradd --system --gid millrace --home-dir /var/lib/millrace --no-create-home --shell /usr/sbin/nologin millrace
