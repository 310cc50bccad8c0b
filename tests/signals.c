/* Prints what a program can learn of signals. The argument names the trial. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* On an emulated machine, one signal takes longer than a millisecond. */
#ifdef __aarch64__
#define SLOWNESS 10
#else
#define SLOWNESS 1
#endif

static void nothing(int number) {}

static void handle(int number) { sigaction(number, &(struct sigaction){.sa_handler = nothing}, 0); }

static void tick(int microseconds) {
    handle(SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, 0);
}

static void say(long result) { printf("%s\n", result < 0 ? strerror(errno) : "done"); }

int main(int count, char **words) {
    int ends[2], status, failures = 0, entries = 0;
    struct stat found;
    struct sigaction action;
    if (!strcmp(words[1], "timer")) {
        tick(1000 * SLOWNESS);
        for (int round = 0; round < 1000 / SLOWNESS; round++) {
            DIR *folder = opendir("folder");
            for (errno = 0; folder && readdir(folder);) entries++;
            failures += !folder || errno || closedir(folder) || stat("folder/a", &found) || mkdir("d", 0777) || rmdir("d");
            failures += write(1, "", 0) != 0;
        }
        printf("%d failures, %d entries\n", failures, entries);
    } else if (!strcmp(words[1], "fifo")) {
        mkfifo("p", 0600);
        tick(50000);
        say(open("p", O_RDONLY));
        unlink("p");
    } else if (!strcmp(words[1], "child")) {
        handle(SIGCHLD);
        sigaction(SIGCHLD, 0, &action);
        if (pipe(ends) || !fork()) _exit(usleep(200000));
        say(read(ends[0], &status, 1));
        printf("restarts: %d\n", !!(action.sa_flags & SA_RESTART));
    } else if (!strcmp(words[1], "ignored")) {
        if (!fork()) _exit(usleep(50000));
        say(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 300));
    } else if (!strcmp(words[1], "stop")) {
        int child = fork();
        if (!child) _exit(raise(SIGSTOP) + 7);
        waitpid(child, &status, WUNTRACED);
        usleep(50000);
        printf("stopped: %d, still: %d\n", WIFSTOPPED(status), !waitpid(child, &status, WNOHANG));
        kill(child, SIGCONT);
        waitpid(child, &status, 0);
        printf("status: %d\n", WEXITSTATUS(status));
    }
    while (wait(0) > 0) {}
}
