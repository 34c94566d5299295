#!/bin/sh
#$ -S /bin/bash -cwd -N fold
#$ -l h_vmem=512M,h_rt=10:: -l arch=lx-amd64
#$ -pe smp 8
#$ -tc 2 -t 1-9:4
#$ -o $JOB_NAME.$JOB_ID.$TASK_ID -j y
#$ -P proj42 -q long@n1 -p -10 -hold_jid 7
#$ -soft -l ssd=true
echo "$SGE_TASK_ID by $SGE_TASK_STEPSIZE on $NSLOTS"
