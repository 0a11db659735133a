#!/bin/bash
# Runs a `train` or `sweep` command over as many time limits and pre-emptions as it takes:
#
#   sbatch examples/slurm/requeue.sbatch darlei train --base_dir=runs/paper \
#       --gin_files=gin_configs/darlei/paper.gin
#
# With --nodes above 1, it first starts Ray on them, for Workers.executor='ray'.
#
#SBATCH --job-name=lineage-rl
#SBATCH --time=12:00:00
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=10
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

if (($# == 0)); then
  echo "error: give the command to run, as in: sbatch requeue.sbatch lerl train ..." >&2
  exit 2
fi

cpus=${SLURM_CPUS_PER_TASK:-1}
on_node=(srun --overlap --nodes=1 --ntasks=1 --cpus-per-task="$cpus")
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
ray_steps=()
step=''
warned=0

trap 'warned=1; [[ -z $step ]] || kill -USR1 "$step" 2>/dev/null' USR1
trap '((${#ray_steps[@]} == 0)) || kill "${ray_steps[@]}" 2>/dev/null' EXIT

start_ray() {
  local node=$1
  shift
  "${on_node[@]}" --nodelist="$node" \
    python -m lerl.experiment.ray_cluster --block --num-cpus="$cpus" "$@" &
  ray_steps+=($!)
}

if ((${#nodes[@]} > 1)); then
  port=$((20000 + SLURM_JOB_ID % 10000))
  # Whoever can reach Ray without a token can run anything on it.
  RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
  export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
  start_ray "${nodes[0]}" --head --port="$port"
  sleep "${RAY_START_SECONDS:-30}"
  export RAY_ADDRESS=${nodes[0]}:$port
  for node in "${nodes[@]:1}"; do
    start_ray "$node" --address="$RAY_ADDRESS"
  done
fi

status=138 # As if SIGUSR1 had stopped it, should the warning come first.
if ((!warned)); then
  # In the background, since bash runs no trap until a foreground command has ended.
  "${on_node[@]}" --nodelist="${nodes[0]}" "$@" &
  step=$!
  # A signal ends `wait` early. The second one has the step's own status.
  while kill -0 "$step" 2>/dev/null; do wait "$step"; done
  wait "$step"
  status=$?
fi

# A run that has finished, or that failed by itself, must not come back.
if ((warned && status > 128)); then
  scontrol requeue "$SLURM_JOB_ID"
  exit
fi
exit "$status"
