"""Array kernels on OpenBLAS and Blosc. The functions are in `five_stages.ops`, which the build generates."""
