#!/bin/sh
# It starts and restarts nothing: a first start would found a cluster of one, and an upgrade goes node by node.
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
