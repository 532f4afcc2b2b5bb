/* The processes that use a device. Each holds a lock on a file that names the device, so that the
   kernel ends the use when the process ends, however that comes about. */
#include "standin.h"
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define USERS STATE_DIRECTORY "/users"

bool start_using(User user)
{
    char path[128];
    snprintf(path, sizeof path, USERS "/%d_%d_%d_%d_%d_%c", user.minor, user.gi, user.ci, user.pid,
             user.memory_mb, user.kind);
    int file = open(path, O_RDONLY | O_CREAT, 0444);
    return file >= 0 && !fchmod(file, 0444) && !flock(file, LOCK_EX);
}

static bool held(DIR *directory, const char *name)
{
    int file = openat(dirfd(directory), name, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool locked = flock(file, LOCK_SH | LOCK_NB);
    close(file);
    return locked;
}

int users_of(int minor, int gi, int ci, User users[MAX_USERS])
{
    int count = 0;
    DIR *directory = opendir(USERS);
    if (!directory)
        return 0;
    for (struct dirent *entry; count < MAX_USERS && (entry = readdir(directory));) {
        User u;
        if (sscanf(entry->d_name, "%d_%d_%d_%d_%d_%c", &u.minor, &u.gi, &u.ci, &u.pid, &u.memory_mb,
                   &u.kind) == 6 &&
            u.minor == minor && (gi == NONE || u.gi == gi) && (ci == NONE || u.ci == ci) &&
            held(directory, entry->d_name))
            users[count++] = u;
    }
    closedir(directory);
    return count;
}

bool in_use(int minor, int gi, int ci)
{
    User users[MAX_USERS];
    return users_of(minor, gi, ci, users);
}

unsigned long long used_mb(int minor, int gi)
{
    User users[MAX_USERS];
    unsigned long long sum = 0;
    for (int i = users_of(minor, gi, NONE, users); i--;)
        sum += users[i].memory_mb;
    return sum;
}

typedef struct {
    unsigned pid;
    unsigned long long used;
    unsigned gi, ci;
} ProcessInfo;

enum { FIRST_WITH_v2 = 0, FIRST_WITH_v3 = 510 };

static Status list(const char *function, int first_driver, char kind, Handle handle, unsigned *count,
                   ProcessInfo *infos)
{
    ENTER_DEVICE(function, handle);
    if (atoi(state.version) < first_driver)
        return FUNCTION_NOT_FOUND;
    /* The sum over a GPU's slices is privileged; a slice's own list is not. */
    if (device.gi == NONE && device.gpu->mig && geteuid())
        return NO_PERMISSION;
    User users[MAX_USERS];
    unsigned room = infos ? *count : 0;
    *count = 0;
    for (int i = users_of(device.gpu->minor, device.gi, device.ci, users); i--;) {
        const User *u = &users[i];
        if (u->kind == kind && ++*count <= room)
            infos[*count - 1] = (ProcessInfo){u->pid, (unsigned long long)u->memory_mb << 20, u->gi, u->ci};
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

#define LIST(name, version, kind) \
    Status name##version(Handle handle, unsigned *count, ProcessInfo *infos) \
    { \
        return list(#name, FIRST_WITH##version, kind, handle, count, infos); \
    }

LIST(nvmlDeviceGetComputeRunningProcesses, _v2, 'C')
LIST(nvmlDeviceGetComputeRunningProcesses, _v3, 'C')
LIST(nvmlDeviceGetGraphicsRunningProcesses, _v2, 'G')
LIST(nvmlDeviceGetGraphicsRunningProcesses, _v3, 'G')
LIST(nvmlDeviceGetMPSComputeRunningProcesses, _v2, 'M')
LIST(nvmlDeviceGetMPSComputeRunningProcesses, _v3, 'M')
