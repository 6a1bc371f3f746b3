"""The SLURM runner: job arrays through `sbatch`, with one element for each run."""
