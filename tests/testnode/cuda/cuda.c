/* A stand-in for libcuda that only picks devices. It reads CUDA_VISIBLE_DEVICES as driver 580 was seen to
   with MIG off, and otherwise as documented. From R570 on, what a number means on a MIG GPU is not
   documented; the older meaning is kept. */
#include "../nvml/standin.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum { NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, MAX_VISIBLE = 64, CONTEXT_MB = 100 };

static Device visible[MAX_VISIBLE];
static int count;

static const char *uuid_of(Device device)
{
    return device.gi == NONE ? device.gpu->uuid : device.gpu->gis[device.gi].cis[device.ci].uuid;
}

static const char *after(const char *prefix, const char *text)
{
    return strncmp(text, prefix, strlen(prefix)) ? text : text + strlen(prefix);
}

/* Any start of its UUID names a GPU, in either case, and even after "MIG-". */
static bool names_gpu(const char *entry, const Gpu *gpu)
{
    const char *digits = after("GPU-", after("MIG-", entry));
    return digits != entry && *digits && !strncasecmp(digits, after("GPU-", gpu->uuid), strlen(digits));
}

static bool names_slice(const char *entry, Device slice)
{
    char before_r470[128];
    snprintf(before_r470, sizeof before_r470, "MIG-%s/%d/%d", slice.gpu->uuid, slice.gi, slice.ci);
    return !strcasecmp(entry, uuid_of(slice)) || !strcmp(entry, before_r470);
}

/* The GPU itself, or its first slice that the caller may open; with `entry`, only what that names. */
static Device on_gpu(Gpu *gpu, const char *entry)
{
    bool any = !entry || names_gpu(entry, gpu);
    if (!gpu->mig && any)
        return (Device){gpu, NONE, NONE};
    for (int g = 0; g < MAX_GIS; g++)
        for (int c = 0; gpu->gis[g].live && c < MAX_CIS; c++) {
            Device slice = {gpu, g, c};
            if (gpu->gis[g].cis[c].live && !slice_denied(gpu, g, c) && (any || names_slice(entry, slice)))
                return slice;
        }
    return (Device){0};
}

static Device find(const char *entry)
{
    long ordinal = isdigit(*entry) ? atol(entry) : NONE;
    Device found = {0};
    for (Gpu *gpu = state.gpus; gpu < state.gpus + state.gpu_count; gpu++) {
        if (gpu_denied(gpu))
            continue;
        if (ordinal != NONE && !ordinal--)
            return on_gpu(gpu, NULL);
        Device device = on_gpu(gpu, entry);
        if (device.gpu && found.gpu)
            return (Device){0};
        if (device.gpu)
            found = device;
    }
    return found;
}

static int choose(char *list)
{
    for (char *entry; count < MAX_VISIBLE && (entry = strsep(&list, ","));) {
        Device found = find(entry);
        if (!found.gpu)
            break;
        for (int i = 0; i < count; i++)
            if (uuid_of(visible[i]) == uuid_of(found)) {
                count = 0;
                return INVALID_DEVICE;
            }
        visible[count++] = found;
    }
    /* Before R570 a process gets one slice, and then nothing else. */
    for (int i = 0; i < count && atoi(state.version) < 570; i++)
        if (visible[i].gi != NONE) {
            visible[0] = visible[i];
            count = 1;
        }
    return count ? 0 : NO_DEVICE;
}

EXPORT int cuInit(unsigned flags)
{
    (void)flags;
    initialisations = 1;
    TRY(enter(__func__, NONE));
    const char *value = getenv("CUDA_VISIBLE_DEVICES");
    char *list = strdup(value ? value : "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15");
    count = 0;
    int status = choose(list);
    free(list);
    return status;
}

EXPORT int cuDeviceGetCount(int *answer)
{
    *answer = count;
    return count ? 0 : NOT_INITIALIZED;
}

EXPORT int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return ordinal >= 0 && ordinal < count ? 0 : INVALID_DEVICE;
}

/* From here on the driver lists the process, and will not destroy its slice. */
EXPORT int cuDevicePrimaryCtxRetain(void **context, int device)
{
    if (device < 0 || device >= count)
        return INVALID_DEVICE;
    const Device *used = *context = &visible[device];
    return start_using((User){used->gpu->minor, used->gi, used->ci, getpid(), CONTEXT_MB, 'C'}) ? 0 : UNKNOWN;
}

EXPORT int cuDeviceGetUuid_v2(unsigned char bytes[16], int device)
{
    if (device < 0 || device >= count)
        return INVALID_DEVICE;
    const char *text = uuid_of(visible[device]) + 3;
    for (int i = 0; i < 16; i++, text += 2) {
        text += *text == '-';
        sscanf(text, "%2hhx", &bytes[i]);
    }
    return 0;
}
