"""Starting, watching and stopping runs, on this machine or on SLURM."""
