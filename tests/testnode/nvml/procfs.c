/* Brings /proc/driver in step with the state. Entries that stay are not touched, so each keeps its inode, its
   times and whatever root has written to it. */
#include "standin.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NVIDIA "/proc/driver/nvidia"

enum { FIRST_WITH_IMEX = 550 };

int cap_minor(int minor, int gi, int ci)
{
    return 3 + 135 * minor + 9 * gi + (ci == NONE ? 0 : 1 + ci);
}

/* Makes the file and its directories; NULL if it is there already. */
static FILE *create(const char *format, ...)
{
    char path[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    for (char *slash = path + strlen("/proc/driver/"); (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = 0;
        if (!mkdir(path, 0555))
            chmod(path, 0555);
    }
    FILE *file = fopen(path, "wxe");
    if (file)
        fchmod(fileno(file), 0444);
    return file;
}

static void describe_cap(FILE *file, int minor, int mode)
{
    if (!file)
        return;
    fprintf(file, "DeviceFileMinor: %d\nDeviceFileMode: %d\nDeviceFileModify: 1\n", minor, mode);
    fclose(file);
}

static void sync_instance(int minor, int gi, int ci, bool live)
{
    char directory[128], path[160];
    int length = sprintf(directory, NVIDIA "/capabilities/gpu%d/mig/gi%d", minor, gi);
    if (ci != NONE)
        sprintf(directory + length, "/ci%d", ci);
    sprintf(path, "%s/access", directory);
    if (live)
        describe_cap(create("%s", path), cap_minor(minor, gi, ci), 0444);
    else if (!unlink(path))
        rmdir(directory);
}

static void sync_gpu(const Gpu *gpu)
{
    FILE *file = create(NVIDIA "/gpus/%s/information", gpu->bus_id);
    if (file) {
        fprintf(file,
                "Model: \t\t %s\nIRQ:   \t\t %d\nGPU UUID: \t %s\nVideo BIOS: \t 96.00.74.00.01\n"
                "Bus Type: \t PCIe\nDMA Size: \t 52 bits\nDMA Mask: \t 0xfffffffffffff\nBus Location: \t %s\n"
                "Device Minor: \t %d\nGPU Excluded:\t No\n",
                gpu->model, 16 + gpu->minor, gpu->uuid, gpu->bus_id, gpu->minor);
        fclose(file);
    }
    create(NVIDIA "/capabilities/gpu%d/mig/", gpu->minor);
    for (int g = 0; g < MAX_GIS; g++) {
        const Gi *gi = &gpu->gis[g];
        char directory[128];
        sprintf(directory, NVIDIA "/capabilities/gpu%d/mig/gi%d", gpu->minor, g);
        if (!gi->live && access(directory, F_OK))
            continue;
        for (int c = 0; c < MAX_CIS; c++)
            sync_instance(gpu->minor, g, c, gi->live && gi->cis[c].live);
        sync_instance(gpu->minor, g, NONE, gi->live);
    }
}

static void write_mig_minors(void)
{
    FILE *file = create("/proc/driver/nvidia-caps/mig-minors");
    if (!file)
        return;
    fputs("config 1\nmonitor 2\n", file);
    for (int minor = 0; minor < 32; minor++)
        for (int g = 0; g < MAX_GIS; g++) {
            fprintf(file, "gpu%d/gi%d/access %d\n", minor, g, cap_minor(minor, g, NONE));
            for (int c = 0; c < MAX_CIS; c++)
                fprintf(file, "gpu%d/gi%d/ci%d/access %d\n", minor, g, c, cap_minor(minor, g, c));
        }
    fclose(file);
}

void procfs_sync(void)
{
    if (!state.loaded)
        return;
    FILE *file = create(NVIDIA "/version");
    if (file) {
        fprintf(file, "NVRM version: NVIDIA UNIX x86_64 Kernel Module  %s  Mon Jan  1 00:00:00 UTC 2024\n"
                      "GCC version:  gcc version 12.2.0\n", state.version);
        fclose(file);
    }
    write_mig_minors();
    describe_cap(create(NVIDIA "/capabilities/mig/config"), 1, 0400);
    describe_cap(create(NVIDIA "/capabilities/mig/monitor"), 2, 0444);
    if (atoi(state.version) >= FIRST_WITH_IMEX)
        describe_cap(create(NVIDIA "/capabilities/fabric-imex-mgmt"), 4323, 0400);
    for (int i = 0; i < state.gpu_count; i++)
        sync_gpu(&state.gpus[i]);
}
