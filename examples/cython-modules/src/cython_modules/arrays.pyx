"""Reductions through NumPy's C interface."""

cimport numpy as cnp

from cython_modules.kernels cimport square

cnp.import_array()


def sum_of_squares(values):
    cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef double *data = <double *> cnp.PyArray_DATA(array)
    cdef double total = 0
    cdef cnp.npy_intp at
    for at in range(cnp.PyArray_SIZE(array)):
        total += square(data[at])
    return total
