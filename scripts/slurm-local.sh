#!/bin/bash
# Runs a command against a one-node Slurm cluster on this machine's loopback, and then stops the cluster.
# It needs root, and installs Debian's slurm-wlm and munge if they are missing. It changes no system config.
# usage: scripts/slurm-local.sh COMMAND...
set -euo pipefail
if ! command -v slurmctld > /dev/null || ! command -v munged > /dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends slurm-wlm munge
fi

home=$(mktemp -d)
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf
trap 'scancel --me; kill $(jobs -p); wait; rm -rf "$home"' EXIT
cat > "$SLURM_CONF" << CONFIG
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$home/munge.socket
SlurmUser=root
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=$(nproc)
PartitionName=main Nodes=node Default=YES State=UP
CONFIG

head -c 1024 /dev/urandom > "$home/munge.key"
chmod 400 "$home/munge.key"
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munged.pid" --seed-file="$home/munged.seed" &> "$home/munged.log" &
timeout 10 bash -c 'until [ -S "$0" ]; do sleep 0.1; done' "$home/munge.socket"
slurmctld -D &> "$home/slurmctld.log" &
slurmd -D -N node &> "$home/slurmd.log" &
if ! timeout 60 bash -c 'until [ "$(sinfo -h -o %T 2> /dev/null)" = idle ]; do sleep 0.5; done'; then
    tail "$home"/*.log >&2
    exit 1
fi
"$@"
