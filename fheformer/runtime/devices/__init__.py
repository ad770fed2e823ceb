"""Where a server evaluates: on its CPU, or on a GPU through CUDA or OpenCL."""
