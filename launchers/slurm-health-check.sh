#!/bin/sh
# In slurm.conf:
#   HealthCheckProgram=/etc/slurm/slurm-health-check.sh
#   HealthCheckInterval=300
#   HealthCheckNodeState=ANY,CYCLE
#
# Slurm ignores this script's status, so it drains the node itself. It never resumes one.
launchcheck=/usr/local/bin/launchcheck
options="--config /etc/launchcheck/prolog.toml"

PATH=/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin
cd / || exit 0
# shellcheck disable=SC2086
line=$(timeout --kill-after=2 46 "$launchcheck" prolog $options 2>&1 </dev/null)
status=$?
case $line in
  *": ok: "*) ;;
  *) logger -t launchcheck -- "${line#launchcheck: }" 2>/dev/null ;;
esac
node=${SLURMD_NODENAME:-$(hostname -s)}
# A node that is drained already keeps the reason that it was given. `sinfo -R` shows only its start, so the cause comes first.
if [ "$status" = 69 ] && ! timeout 5 scontrol show node "$node" | grep -q 'State=.*DRAIN'; then
  timeout 5 scontrol update NodeName="$node" State=DRAIN Reason="${line#launchcheck: *: *: } (launchcheck)"
fi
exit 0
