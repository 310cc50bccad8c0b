"""Loops that OpenMP spreads over threads."""

from cython.parallel cimport prange

from cython_modules.kernels cimport square


def sum_of_squares_below(long end):
    cdef double total = 0
    cdef long number
    for number in prange(end, nogil=True, num_threads=2):
        total += square(number)
    return total
