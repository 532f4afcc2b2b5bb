/* Finding GPUs and slices. A denied one vanishes if `state.renumbers`, and otherwise gives NO_PERMISSION. */
#include "standin.h"
#include <string.h>
#include <strings.h>

static Gpu *listed_gpu(unsigned index)
{
    for (int i = 0; i < state.gpu_count; i++)
        if (!(state.renumbers && gpu_denied(&state.gpus[i])) && index-- == 0)
            return &state.gpus[i];
    return NULL;
}

Status nvmlDeviceGetCount_v2(unsigned *count)
{
    TRY(enter("nvmlDeviceGetCount", NONE));
    for (*count = 0; listed_gpu(*count);)
        ++*count;
    return SUCCESS;
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle)
{
    state_load();
    Gpu *gpu = listed_gpu(index);
    TRY(enter("nvmlDeviceGetHandleByIndex", gpu ? gpu->minor : NONE));
    if (!gpu)
        return INVALID_ARGUMENT;
    if (gpu_denied(gpu))
        return NO_PERMISSION;
    *handle = handle_of(gpu->minor, NONE, NONE);
    return SUCCESS;
}

Status nvmlDeviceGetIndex(Handle handle, unsigned *index)
{
    ENTER_DEVICE(__func__, handle);
    for (*index = 0; listed_gpu(*index); ++*index)
        if (listed_gpu(*index) == device.gpu)
            return SUCCESS;
    return NO_PERMISSION;
}

static Device find_uuid(const char *uuid)
{
    for (Gpu *gpu = state.gpus; gpu < state.gpus + state.gpu_count; gpu++) {
        if (!strcmp(gpu->uuid, uuid))
            return (Device){gpu, NONE, NONE};
        for (int g = 0; g < MAX_GIS; g++)
            for (int c = 0; c < MAX_CIS; c++)
                if (gpu->gis[g].live && gpu->gis[g].cis[c].live && !strcmp(gpu->gis[g].cis[c].uuid, uuid))
                    return (Device){gpu, g, c};
    }
    return (Device){NULL, NONE, NONE};
}

Status nvmlDeviceGetHandleByUUID(const char *uuid, Handle *handle)
{
    state_load();
    Device found = find_uuid(uuid);
    TRY(enter(__func__, found.gpu ? found.gpu->minor : NONE));
    if (!found.gpu)
        return NOT_FOUND;
    if (gpu_denied(found.gpu) || (found.gi != NONE && slice_denied(found.gpu, found.gi, found.ci)))
        return state.renumbers ? NOT_FOUND : NO_PERMISSION;
    *handle = handle_of(found.gpu->minor, found.gi, found.ci);
    return SUCCESS;
}

Status nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, Handle *handle)
{
    state_load();
    const Gpu *gpu = NULL;
    for (int i = 0; i < state.gpu_count; i++)
        if (!strcasecmp(state.gpus[i].bus_id, bus_id))
            gpu = &state.gpus[i];
    TRY(enter("nvmlDeviceGetHandleByPciBusId", gpu ? gpu->minor : NONE));
    if (!gpu)
        return NOT_FOUND;
    if (gpu_denied(gpu))
        return state.renumbers ? NOT_FOUND : NO_PERMISSION;
    *handle = handle_of(gpu->minor, NONE, NONE);
    return SUCCESS;
}

static unsigned most_slices(const Gpu *gpu)
{
    int most = 0;
    for (int i = 0; i < gpu->profile_count; i++)
        if (gpu->profiles[i].compute > most)
            most = gpu->profiles[i].compute;
    return most;
}

Status nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *count)
{
    ENTER_DEVICE(__func__, handle);
    *count = device.gpu->mig ? most_slices(device.gpu) : 0;
    return SUCCESS;
}

Status nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle *slice)
{
    ENTER_DEVICE(__func__, handle);
    const Gpu *gpu = device.gpu;
    if (!gpu->profile_count)
        return NOT_SUPPORTED;
    if (device.gi != NONE || index >= most_slices(gpu))
        return INVALID_ARGUMENT;
    unsigned place = 0;
    for (int g = 0; g < MAX_GIS; g++)
        for (int c = 0; gpu->gis[g].live && c < MAX_CIS; c++) {
            if (!gpu->gis[g].cis[c].live || (state.renumbers && slice_denied(gpu, g, c)))
                continue;
            while (gpu->holes >> place & 1)
                place++;
            if (place++ != index)
                continue;
            if (slice_denied(gpu, g, c))
                return NO_PERMISSION;
            *slice = handle_of(gpu->minor, g, c);
            return SUCCESS;
        }
    return NOT_FOUND;
}

Status nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Handle handle, Handle *parent)
{
    ENTER_DEVICE(__func__, handle);
    *parent = handle_of(device.gpu->minor, NONE, NONE);
    return device.gi == NONE ? INVALID_ARGUMENT : SUCCESS;
}
