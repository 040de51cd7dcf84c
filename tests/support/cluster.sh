#!/bin/bash
# A two-host Slurm cluster with sshd, for as long as stdin stays open. It is meant to run in new network, mount and
# process namespaces. Each host is a network and host-name namespace on one bridge, and has two make-believe GPUs.
set -eu
mount -t tmpfs tmpfs /run
top=/run/cluster
mkdir -p $top/state /run/sshd
printf '127.0.0.1 localhost\n10.88.0.1 node1\n10.88.0.2 node2\n' >$top/hosts
mount --bind $top/hosts /etc/hosts
ssh-keygen -q -t ed25519 -N '' -f $top/key
printf '%s\n' "IdentityFile $top/key" 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel ERROR' >$top/ssh_config
mount --bind $top/ssh_config /etc/ssh/ssh_config

head -c 128 /dev/urandom >$top/munge.key
chmod 600 $top/munge.key
munged --force --key-file=$top/munge.key --socket=$top/munge --pid-file=$top/munge.pid --log-file=$top/munge.log --seed-file=$top/seed
for gpu in 0 1; do mknod $top/gpu$gpu c 1 3; done
echo "Name=gpu File=$top/gpu[0-1]" >$top/gres.conf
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
NodeName=node[1-2] CPUs=4 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
CONF
export SLURM_CONF=$top/slurm.conf

on() { nsenter --net="$top/$1.net" --uts="$top/$1.uts" "${@:2}"; }
ip link add bridge type bridge
ip link set bridge up
for n in 1 2; do
  touch $top/node$n.net $top/node$n.uts
  unshare --net=$top/node$n.net --uts=$top/node$n.uts hostname node$n
  ip link add to$n type veth peer name eth0 netns $top/node$n.net
  ip link set to$n master bridge up
  on node$n sh -c "ip link set lo up && ip address add 10.88.0.$n/24 dev eth0 && ip link set eth0 up"
  on node$n /usr/sbin/sshd -f /dev/null -h $top/key -o AuthorizedKeysFile=$top/key.pub -o StrictModes=no -o PidFile=none
done
on node1 slurmctld
for n in 1 2; do on node$n slurmd; done
on node1 timeout 60 srun -N2 true
echo ready
read -r _ || true
