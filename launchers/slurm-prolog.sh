#!/bin/sh
# In slurm.conf:
#   Prolog=/etc/slurm/slurm-prolog.sh
#   PrologFlags=Alloc
#
# Slurm drains the node on any status but 0, so only launchcheck's 69 is passed on. Slurm's own reason would be
# "Prolog error", so the script sets a better one first.
launchcheck=/usr/local/bin/launchcheck
options="--config /etc/launchcheck/prolog.toml"

PATH=/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin
cd / || exit 0
# shellcheck disable=SC2086
line=$(timeout --kill-after=2 46 "$launchcheck" prolog $options 2>&1 </dev/null)
status=$?
logger -t launchcheck -- "${line#launchcheck: }" 2>/dev/null
node=${SLURMD_NODENAME:-$(hostname -s)}
# A node that is drained already keeps the reason that it was given. `sinfo -R` shows only its start, so the cause comes first.
if [ "$status" = 69 ] && ! timeout 5 scontrol show node "$node" | grep -q 'State=.*DRAIN'; then
  timeout 5 scontrol update NodeName="$node" State=DRAIN Reason="${line#launchcheck: *: *: } (launchcheck)"
fi
[ "$status" != 69 ]
