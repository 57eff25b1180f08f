#!/bin/bash
# Runs a campaign under Slurm, in as many jobs as it takes. From the folder that has deploy.env:
#   sbatch campaign.sbatch
# Add your partition, account and GPU to these lines. docs/cluster.md has the rest.
#SBATCH --job-name=erisk
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --output=erisk-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue

# Seconds before the job's limit at which the client stops.
margin=${STOP_MARGIN:-300}
# Seconds that the client runs if Slurm does not say when the job ends. The next job asks again.
fallback=1200

if ! [[ $margin =~ ^(0|[1-9][0-9]*)$ ]]; then
    echo "error: STOP_MARGIN must be a whole number of seconds" >&2
    exit 2
fi

end=$(SLURM_TIME_FORMAT=standard squeue --noheader --jobs "$SLURM_JOB_ID" --format %e) || end=
if [ "$end" = NONE ]; then
    max_time= # The job has no limit.
elif [ -n "$end" ] && end_seconds=$(date --date "$end" +%s 2>/dev/null); then
    max_time=$((end_seconds - $(date +%s) - margin))
elif [ -n "$SLURM_JOB_END_TIME" ]; then # Only newer versions of Slurm set it.
    max_time=$((SLURM_JOB_END_TIME - $(date +%s) - margin))
else
    echo "warning: squeue did not say when this job ends, so it requeues after $fallback s" >&2
    max_time=$fallback
fi

options=(--env-file deploy.env)
if [ -n "$max_time" ]; then
    if [ "$max_time" -le 0 ]; then
        echo "error: the job's time limit is shorter than STOP_MARGIN, $margin s" >&2
        exit 2
    fi
    options+=(--max-time "$max_time")
fi

erisk run "${options[@]}" "$@"
code=$?

# 75 means "try again". Any other failure needs a person, and a new job would only repeat it.
if [ "$code" -eq 75 ] && ! scontrol requeue "$SLURM_JOB_ID"; then
    echo "warning: the job could not requeue itself; submit it again to go on" >&2
fi
exit "$code"
