# Makes this folder a package for Cython, which is given no .py file.
