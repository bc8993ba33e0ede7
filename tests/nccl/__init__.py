"""Real NCCL, without GPUs, as a judge of the hints."""
