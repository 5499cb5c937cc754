#!/usr/bin/env bash
# Usage, as root: tools/slurm_cluster.sh COMMAND...
#
# Runs a command with a Slurm cluster of this one machine, and then stops that. It needs Debian's
# slurmctld, slurmd, slurm-client and munge. srun listens on every interface, so all of it runs in a
# network namespace that has only loopback. A job in the partition `urgent` pre-empts the others.
set -euo pipefail
if [ -z "${IN_OWN_NETWORK:-}" ]; then IN_OWN_NETWORK=1 exec unshare --net "$0" "$@"; fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, Slurm resolves no name.
if ! grep -Eq "^127\.\S+\s(.*\s)?$(hostname -s)(\s|$)" /etc/hosts; then
    echo "/etc/hosts must give this machine's name a loopback address." >&2
    exit 1
fi

folder=$(mktemp -d) node=$(hostname -s) daemons=()
export SLURM_CONF=$folder/slurm.conf
stop() {
    scancel --me || true
    for _ in {1..45}; do [ -z "$(squeue -h)" ] && break; sleep 1; done
    kill "${daemons[@]}" || true
    wait
    rm -rf "$folder"
}
trap stop EXIT
cat > "$SLURM_CONF" <<END
ClusterName=tfppo
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$folder
SlurmdSpoolDir=$folder
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
END

chmod 755 "$folder"
mungekey --create --keyfile="$folder/munge.key"
munged --foreground --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" &> "$folder/log" &
daemons+=($!)
sleep 1
for daemon in slurmctld slurmd; do
    setsid "$daemon" -D &>> "$folder/log" &
    daemons+=($!)
done
for _ in {1..30}; do [ "$(sinfo -h -p main -o %T)" = idle ] && up=1 && break; sleep 1; done
[ "${up:-}" ] || { tail "$folder/log" >&2; exit 1; }
"$@"
