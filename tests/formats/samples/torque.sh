#PBS -S /bin/sh
#PBS -l nodes=2:ppn=8:gpus=2:ib,pmem=512mb
#PBS -l walltime=36000
#PBS -t 1,5,9%2 -q long -m abe -M me@example.org
#PBS -o fold.out -e /scratch/${PBS_JOBNAME}.err
#PBS -v MODE=fast,"LIST='a,b'" -W depend=afterok:7:8,afterany:9
echo "$PBS_ARRAYID"
