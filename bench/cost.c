/*
 * cost FILE COMMAND...: write the command's CPU seconds and its peak resident KiB to FILE.
 * Linux counts a parent's memory in its child's peak, so Python cannot be the parent.
 */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static double seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

int main(int count, char **words)
{
    pid_t child = count > 2 ? fork() : -1;
    if (!child) {
        execv(words[2], words + 2); // NOLINT(clang-analyzer-optin.taint.GenericTaint): its purpose
        _exit(127);
    }
    int status = 0;
    struct rusage used;
    FILE *out = child > 0 && wait4(child, &status, 0, &used) > 0 ? fopen(words[1], "w") : NULL;
    if (!out)
        return 127;
    fprintf(out, "%f %ld\n", seconds(used.ru_utime) + seconds(used.ru_stime), used.ru_maxrss);
    return fclose(out) == 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 127;
}
