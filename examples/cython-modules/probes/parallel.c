/* A compiler may take the flag and still run the loop on one thread. */
#include <omp.h>

int main(void) {
    int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
    threads += 1;
    return threads != 2;
}
