"""FIC and the kernels around it, with no Spark."""
