#!/bin/bash
# usage: cluster.sh HOSTS [SLURM_CONF_LINES]
# A cluster with sshd, and with Slurm if it is given a second argument, for as long as stdin stays open. It is meant to
# run in new network, mount and process namespaces. Each host has its own name, network, mounts and /dev/shm, and two
# make-believe GPUs. node1 and node2 share /tmp; the others share only pytest's part of it.
# With LINK_MEGABITS, every link reports that speed and is shaped to it. Otherwise it reports 10 Gb/s and is not shaped.
set -eu
mount -t tmpfs tmpfs /run
top=/run/cluster
mkdir -p $top/state $top/tmp /run/sshd
numbers=$(seq "$1")
{ echo 127.0.0.1 localhost; for n in $numbers; do echo "10.88.0.$n node$n"; done; } >$top/hosts
mount --bind $top/hosts /etc/hosts
ssh-keygen -q -t ed25519 -N '' -f $top/key
printf '%s\n' "IdentityFile $top/key" 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel ERROR' \
  'KexAlgorithms curve25519-sha256' >$top/ssh_config
mount --bind $top/ssh_config /etc/ssh/ssh_config
echo -n >$top/empty
[ ! -e ~/.bashrc ] || mount --bind $top/empty ~/.bashrc
printf '#!/bin/sh\nhost=$1; shift; exec nsenter --target "$(cat %s/$host.pid)" --net --uts --mount --wd="$PWD" "$@"\n' $top >$top/on
chmod +x $top/on
on=$top/on
mount --rbind /tmp $top/tmp

if [ -n "${LINK_MEGABITS:-}" ]; then
  # A veth's speed cannot be set. A tap's can, and a macvlan reports that of the interface below it.
  "$PYTHON" "$(dirname "$0")/tap.py" switch "$LINK_MEGABITS" >/dev/null
  ip link set switch up
  plug_in() {
    ip link add eth0 link switch netns "$(cat "$top/node$1.pid")" type macvlan mode bridge
    $on "node$1" tc qdisc add dev eth0 root tbf rate "${LINK_MEGABITS}mbit" burst 64kb latency 200ms
  }
else
  ip link add bridge type bridge
  ip link set bridge up
  plug_in() {
    ip link add "to$1" type veth peer name eth0 netns "$(cat "$top/node$1.pid")"
    ip link set "to$1" master bridge up
  }
fi
for n in $numbers; do
  unshare --net --uts --mount sh -c "hostname node$n && mount -t tmpfs tmpfs /dev/shm && echo \$\$ >$top/node$n.pid && exec sleep infinity" &
  until [ -s "$top/node$n.pid" ]; do sleep 0.01; done
  if [ "$n" -gt 2 ]; then
    $on "node$n" sh -c "mount -t tmpfs tmpfs /tmp && cd $top/tmp && for each in $SHARED_TMP; do mkdir /tmp/\$each && mount --rbind \$each /tmp/\$each; done"
  fi
  plug_in "$n"
  $on "node$n" sh -c "ip link set lo up && ip address add 10.88.0.$n/24 dev eth0 && ip link set eth0 up"
  $on "node$n" /usr/sbin/sshd -f /dev/null -h $top/key -o AuthorizedKeysFile=$top/key.pub -o StrictModes=no \
    -o "PidFile=$top/sshd-node$n.pid" -o SetEnv=OPENBLAS_NUM_THREADS=1 -p 22 -p 2222
done

if [ $# -gt 1 ]; then
  head -c 128 /dev/urandom >$top/munge.key
  chmod 600 $top/munge.key
  munged --force --key-file=$top/munge.key --socket=$top/munge --pid-file=$top/munge.pid --log-file=$top/munge.log --seed-file=$top/seed
  for gpu in 0 1 2; do mknod "$top/nvidia$gpu" c 1 3; done
  echo "Name=gpu File=$top/nvidia[${GPU_FILES:-0-1}]" >$top/gres.conf
  cat >$top/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node1
AuthInfo=socket=$top/munge
StateSaveLocation=$top/state
SlurmdSpoolDir=$top/spool-%n
SlurmctldPidFile=$top/slurmctld.pid
SlurmdPidFile=$top/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
NodeName=node[1-$1] CPUs=4 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
$2
CONF
  export SLURM_CONF=$top/slurm.conf
  $on node1 slurmctld
  for n in $numbers; do $on "node$n" slurmd; done
  $on node1 timeout 60 srun "-N$1" true
fi
echo ready
read -r _ || true
