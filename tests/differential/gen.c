/* Prints a header from the files in `specs`, while a timer keeps sending signals whose handler lacks SA_RESTART. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static void tick(int number) {}

int main(void) {
    struct dirent **names;
    long sum = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
    for (int round = 0; round < 20; round++) {
        int count = scandir("specs", &names, 0, alphasort);
        if (count < 0) return perror("specs"), 1;
        for (int at = 0; at < count; at++) {
            char path[300];
            struct stat found;
            if (names[at]->d_name[0] == '.') continue;
            snprintf(path, sizeof path, "specs/%s", names[at]->d_name);
            if (stat(path, &found)) return perror(path), 1;
            sum = (sum * 31 + names[at]->d_name[0] + found.st_size) % 1000003;
        }
    }
    printf("#define MADE %ld\n", sum);
    return fclose(stdout) != 0;
}
