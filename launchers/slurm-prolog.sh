#!/bin/sh
# In slurm.conf:
#   Prolog=/etc/slurm/slurm-prolog.sh
#   PrologFlags=Alloc
#
# Slurm drains the node on any status but 0, so only launchcheck's 69 is passed on.
launchcheck=/usr/local/bin/launchcheck
options="--config /etc/launchcheck/prolog.toml"

PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd / || exit 0
# shellcheck disable=SC2086
line=$(timeout --kill-after=2 45 "$launchcheck" prolog $options 2>&1 </dev/null)
status=$?
logger -t launchcheck -- "${line#launchcheck: }" 2>/dev/null
[ "$status" != 69 ]
