#!/bin/bash
#PBS -N fold
#PBS -l select=2:ncpus=8:mpiprocs=4:ompthreads=2:mem=4gb:ngpus=2,walltime=10:0:0
#PBS -l place=scatter:excl
#PBS -J 1-9:4 -W max_run_subjobs=2
#PBS -j oe -o logs/fold.^array_index^
#PBS -a 03181200 -r y
cd "$PBS_O_WORKDIR" && echo "$PBS_ARRAY_INDEX"
