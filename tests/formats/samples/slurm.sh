#!/bin/bash -l
#SBATCH --job-name=fold -p long  # it's a comment
#SBATCH -N2 --ntasks-per-node 4 -c 2
#SBATCH --mem-per-cpu=512 --gres=gpu:a100:2 -C "ib&avx2"
#SBATCH -t 0-10:00 -A proj42
#SBATCH --array=1-9:4%2
#SBATCH -o logs/%x-%A_%a.out
#SBATCH --mail-user=me@example.org --mail-type=BEGIN,FAIL
#SBATCH --begin=18:00 --export=NONE,MODE=fast --dependency=afterok:7
#SBATCH --time-min=5:00

echo "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"
