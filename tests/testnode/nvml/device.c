/* Facts about one GPU or slice. */
#include "standin.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

typedef struct {
    unsigned multiprocessors, engines[5], gi_slices, ci_slices;
    unsigned long long memory_mb;
} Attributes;

typedef struct {
    unsigned long long total, free, used;
} Memory;

static const Profile *profile_of(Device device)
{
    return profile_by_id(device.gpu, device.gpu->gis[device.gi].profile_id);
}

static const Ci *ci_of(Device device)
{
    return &device.gpu->gis[device.gi].cis[device.ci];
}

Status nvmlDeviceGetName(Handle handle, char *buffer, unsigned size)
{
    ENTER_DEVICE(__func__, handle);
    if (device.gi == NONE)
        return copy_text(buffer, size, device.gpu->model);
    char name[128], part[16] = "";
    if (ci_of(device)->compute != profile_of(device)->compute)
        snprintf(part, sizeof part, "%dc.", ci_of(device)->compute);
    snprintf(name, sizeof name, "%s MIG %s%s", device.gpu->model, part, profile_of(device)->name);
    return copy_text(buffer, size, name);
}

Status nvmlDeviceGetUUID(Handle handle, char *buffer, unsigned size)
{
    ENTER_DEVICE(__func__, handle);
    /* Slices have UUIDs of their own from R470. */
    bool own = device.gi != NONE && atoi(state.version) >= 470;
    return copy_text(buffer, size, own ? ci_of(device)->uuid : device.gpu->uuid);
}

Status nvmlDeviceGetMinorNumber(Handle handle, unsigned *minor)
{
    ENTER_DEVICE(__func__, handle);
    *minor = device.gpu->minor;
    return SUCCESS;
}

Status nvmlDeviceGetPciInfo_v3(Handle handle, PciInfo *pci)
{
    ENTER_DEVICE("nvmlDeviceGetPciInfo", handle);
    *pci = (PciInfo){.device_id = 0x10DE};
    sscanf(device.gpu->bus_id, "%x:%x:%x", &pci->domain, &pci->bus, &pci->device);
    snprintf(pci->legacy_bus_id, 16, "%04X:%02X:%02X.0", pci->domain, pci->bus, pci->device);
    snprintf(pci->bus_id, 32, "%08X:%02X:%02X.0", pci->domain, pci->bus, pci->device);
    return SUCCESS;
}

Status nvmlDeviceGetCpuAffinity(Handle handle, unsigned words, unsigned long *cpus)
{
    ENTER_DEVICE(__func__, handle);
    const unsigned bits = 8 * sizeof *cpus;
    memset(cpus, 0, words * sizeof *cpus);
    for (int cpu = device.gpu->first_cpu; cpu <= device.gpu->last_cpu && cpu / bits < words; cpu++)
        cpus[cpu / bits] |= 1UL << cpu % bits;
    return SUCCESS;
}

Status nvmlDeviceGetMigMode(Handle handle, unsigned *current, unsigned *pending)
{
    ENTER_DEVICE(__func__, handle);
    if (!device.gpu->profile_count || device.gi != NONE)
        return NOT_SUPPORTED;
    *current = device.gpu->mig;
    *pending = device.gpu->pending_mig;
    return SUCCESS;
}

Status nvmlDeviceIsMigDeviceHandle(Handle handle, unsigned *answer)
{
    ENTER_DEVICE(__func__, handle);
    *answer = device.gi != NONE;
    return SUCCESS;
}

Status nvmlDeviceGetGpuInstanceId(Handle handle, unsigned *id)
{
    ENTER_DEVICE(__func__, handle);
    *id = device.gi;
    return device.gi == NONE ? INVALID_ARGUMENT : SUCCESS;
}

Status nvmlDeviceGetComputeInstanceId(Handle handle, unsigned *id)
{
    ENTER_DEVICE(__func__, handle);
    *id = device.ci;
    return device.gi == NONE ? INVALID_ARGUMENT : SUCCESS;
}

Status nvmlDeviceGetAttributes_v2(Handle handle, Attributes *attributes)
{
    ENTER_DEVICE("nvmlDeviceGetAttributes", handle);
    if (device.gi == NONE)
        return NOT_SUPPORTED;
    *attributes = (Attributes){
        .multiprocessors = profile_of(device)->multiprocessors * ci_of(device)->compute / profile_of(device)->compute,
        .gi_slices = profile_of(device)->compute,
        .ci_slices = ci_of(device)->compute,
        .memory_mb = profile_of(device)->memory_mb,
    };
    return SUCCESS;
}

__attribute__((weak)) Status nvmlDeviceGetMemoryInfo(Handle handle, Memory *memory)
{
    ENTER_DEVICE(__func__, handle);
    if (device.gi == NONE && device.gpu->mig && geteuid())
        return NO_PERMISSION;
    if (device.gi != NONE)
        open_instance(device);
    unsigned long long mb = device.gi == NONE ? device.gpu->memory_mb : profile_of(device)->memory_mb;
    unsigned long long used = used_mb(device.gpu->minor, device.gi);
    *memory = (Memory){.total = mb << 20, .free = (mb - used) << 20, .used = used << 20};
    return SUCCESS;
}
