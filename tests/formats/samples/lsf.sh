#!/bin/bash
#BSUB -J "fold[1,5,9]%2"
#BSUB -n 16 -W10:00 -P proj42
#BSUB -R "span[ptile=8] rusage[mem=512MB/task]"
#BSUB -gpu "num=2"
#BSUB -oo fold.%J.%I -e fold.err
#BSUB -w "done(7) && ended(8)" -b 18:00 -N -u me@example.org
echo "$LSB_JOBINDEX"
