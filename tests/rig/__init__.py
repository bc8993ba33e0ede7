"""What the integration tests and benchmarks share: the programs, a private Slurm, a subnet."""
