/* What every call goes through: the call log and the staged faults. */
#include "standin.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { HANG = -1, MAX_FAULTS = 32 };

static struct {
    char function[96];
    int status, nth, minor, seen;
} faults[MAX_FAULTS];
static int fault_count;
int initialisations;

static void log_call(const char *function, int minor)
{
    /* Opened each time, since a caller may close descriptors that it does not know. */
    int log = open(STATE_DIRECTORY "/calls", O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log < 0)
        return;
    dprintf(log, "%s %d %d %d\n", function, getpid(), getuid(), minor);
    close(log);
}

static bool reload_faults(void)
{
    static long long stamp[2];
    if (!file_changed(STATE_DIRECTORY "/faults", stamp))
        return false;
    fault_count = 0;
    FILE *file = fopen(STATE_DIRECTORY "/faults", "re");
    if (!file)
        return true;
    while (fault_count < MAX_FAULTS &&
           fscanf(file, "%95s %d %d %d", faults[fault_count].function, &faults[fault_count].status,
                  &faults[fault_count].nth, &faults[fault_count].minor) == 4)
        faults[fault_count++].seen = 0;
    fclose(file);
    return true;
}

/* As near as user space comes to a call stuck in the kernel: only SIGKILL, or a change of faults, ends it. */
static void hang(void)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    while (!reload_faults())
        usleep(50000);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

/* Counts across processes, by the length of a file. */
static int tally(void)
{
    int file = open(STATE_DIRECTORY "/tally", O_WRONLY | O_APPEND | O_CLOEXEC);
    int count = write(file, ".", 1) == 1 ? lseek(file, 0, SEEK_CUR) : 0;
    close(file);
    return count;
}

static int staged_fault(const char *function, int minor)
{
    int status = SUCCESS;
    for (int i = 0; i < fault_count; i++) {
        if (strcmp(faults[i].function, "*") && strcmp(faults[i].function, function))
            continue;
        if (faults[i].minor != NONE && faults[i].minor != minor)
            continue;
        int seen = faults[i].nth < 0 ? -tally() : ++faults[i].seen;
        if ((seen == faults[i].nth || !faults[i].nth) && !status)
            status = faults[i].status;
    }
    return status;
}

Status enter(const char *function, int minor)
{
    log_call(function, minor);
    reload_faults();
    int status;
    while ((status = staged_fault(function, minor)) == HANG)
        hang();
    TRY(status);
    state_load();
    if (!initialisations && strcmp(function, "nvmlInit"))
        return UNINITIALIZED;
    return state.loaded ? SUCCESS : DRIVER_NOT_LOADED;
}
