"""Vector kernels that are generated for this processor, and the programs that they run."""
