/* Reaching an instance. The driver wants its cap file from everyone, root too (gpu_instance_subscription.c
   and compute_instance_subscription.c), and counts who has it open. */
#include "standin.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define CAPS "/dev/nvidia-caps"

typedef struct {
    char text[128];
} Path;

static Path cap_path(int minor, int gi, int ci)
{
    Path path;
    sprintf(path.text, CAPS "/nvidia-cap%d", cap_minor(minor, gi, ci));
    return path;
}

/* In our procfs a write may add a line, so the last one counts. */
static bool may_make_cap(int minor, int gi, int ci)
{
    char path[128];
    int length = sprintf(path, "/proc/driver/nvidia/capabilities/gpu%d/mig/gi%d", minor, gi), modify = 1;
    sprintf(path + length, ci == NONE ? "/access" : "/ci%d/access", ci);
    FILE *entry = fopen(path, "re");
    for (char line[64]; entry && fgets(line, sizeof line, entry);)
        sscanf(line, "DeviceFileModify: %d", &modify);
    if (entry)
        fclose(entry);
    return modify;
}

/* A missing file hides nothing as long as the real library could have nvidia-modprobe make it. */
static bool cap_denied(int minor, int gi, int ci)
{
    return access(cap_path(minor, gi, ci).text, R_OK) && (errno != ENOENT || !may_make_cap(minor, gi, ci));
}

bool gpu_denied(const Gpu *gpu)
{
    char path[64];
    sprintf(path, "/dev/nvidia%d", gpu->minor);
    return access(path, R_OK) && errno != ENOENT;
}

bool slice_denied(const Gpu *gpu, int gi, int ci)
{
    return cap_denied(gpu->minor, gi, NONE) || (ci != NONE && cap_denied(gpu->minor, gi, ci));
}

static int caps_major(void)
{
    int major = 0;
    FILE *devices = fopen("/proc/devices", "re");
    for (char line[64]; devices && fgets(line, sizeof line, devices);)
        if (strstr(line, " nvidia-caps\n"))
            sscanf(line, "%d", &major);
    if (devices)
        fclose(devices);
    return major;
}

static void make_missing_cap(int minor, int gi, int ci)
{
    Path path = cap_path(minor, gi, ci);
    struct stat file;
    if (!lstat(path.text, &file) || !may_make_cap(minor, gi, ci))
        return;
    if (!mkdir(CAPS, 0755))
        chmod(CAPS, 0755);
    if (!mknod(path.text, S_IFCHR, makedev(caps_major(), cap_minor(minor, gi, ci))))
        chmod(path.text, 0444);
}

/* A process that has an instance open holds a lock on that cap's byte of one file. The kernel frees it when
   the process ends, and a process is never in its own way. NVML is closed source, so we do not know how long
   it keeps an instance open. Here root's calls on an instance and a query of its memory keep it open until
   nvmlShutdown. A mere look-up does not. tests/hardware tries both on a real driver. */
static int locks = NONE;

static struct flock lock_cap(int command, short type, int cap)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = cap, .l_len = cap != 0};
    if (locks == NONE)
        locks = open(STATE_DIRECTORY "/open-instances", O_RDONLY | O_CLOEXEC);
    if (fcntl(locks, command, &lock))
        lock.l_type = F_UNLCK;
    return lock;
}

void open_instance(Device device)
{
    lock_cap(F_SETLK, F_RDLCK, cap_minor(device.gpu->minor, device.gi, NONE));
    if (device.ci != NONE)
        lock_cap(F_SETLK, F_RDLCK, cap_minor(device.gpu->minor, device.gi, device.ci));
}

void close_instance(Device device)
{
    lock_cap(F_SETLK, F_UNLCK, cap_minor(device.gpu->minor, device.gi, device.ci));
}

void close_instances(void)
{
    lock_cap(F_SETLK, F_UNLCK, 0);
}

bool open_elsewhere(Device device)
{
    return lock_cap(F_GETLK, F_WRLCK, cap_minor(device.gpu->minor, device.gi, device.ci)).l_type != F_UNLCK;
}

Status reach_as_root(Device device)
{
    if (geteuid())
        return NO_PERMISSION;
    if (device.gi == NONE)
        return SUCCESS;
    make_missing_cap(device.gpu->minor, device.gi, NONE);
    if (device.ci != NONE)
        make_missing_cap(device.gpu->minor, device.gi, device.ci);
    if (slice_denied(device.gpu, device.gi, device.ci))
        return NO_PERMISSION;
    open_instance(device);
    return SUCCESS;
}
