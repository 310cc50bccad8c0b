/* Writes, into the current folder, the file of each line `FOLDER NAME SIZE SEED` of its input.
 * Random bytes alternate with copies of earlier ones, so that the files compress about as programs do. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static uint64_t state;

static uint32_t next(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 32;
}

static void fill(unsigned char *bytes, size_t size) {
    for (size_t at = 0; at < size;) {
        for (uint32_t left = 1 + next() % 8; left && at < size; left--)
            bytes[at++] = next();
        size_t back = 1 + next() % (at < 32768 ? at : 32768);
        for (uint32_t left = 4 + next() % 32; left && at < size; left--, at++)
            bytes[at] = bytes[at - back];
    }
}

int main(void) {
    char folder[64], name[64], path[128];
    size_t size, seed;
    while (scanf("%63s %63s %zu %zu", folder, name, &size, &seed) == 4) {
        mkdir(folder, 0755);
        snprintf(path, sizeof path, "%s/%s", folder, name);
        unsigned char *bytes = malloc(size);
        FILE *file = fopen(path, "wb");
        if (!bytes || !file)
            return perror(path), 1;
        state = seed;
        fill(bytes, size);
        if (fwrite(bytes, 1, size, file) != size || fclose(file))
            return perror(path), 1;
        free(bytes);
    }
    return 0;
}
