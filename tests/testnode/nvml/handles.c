/* Handles, and the devices that they stand for. */
#include "standin.h"
#include <stdint.h>
#include <string.h>

Handle handle_of(int minor, int gi, int ci)
{
    return (Handle)(uintptr_t)((minor + 1) << 16 | (gi + 1) << 8 | (ci + 1));
}

Status enter_device(const char *function, Handle handle, Device *device)
{
    uintptr_t bits = (uintptr_t)handle;
    int minor = (int)(bits >> 16) - 1;
    *device = (Device){NULL, (int)(bits >> 8 & 255) - 1, (int)(bits & 255) - 1};
    TRY(enter(function, minor));
    for (int i = 0; i < state.gpu_count; i++)
        if (state.gpus[i].minor == minor)
            device->gpu = &state.gpus[i];
    if (!device->gpu || device->gi >= MAX_GIS || device->ci >= MAX_CIS)
        return INVALID_ARGUMENT;
    if (device->gi == NONE)
        return SUCCESS;
    const Gi *gi = &device->gpu->gis[device->gi];
    return gi->live && (device->ci == NONE || gi->cis[device->ci].live) ? SUCCESS : INVALID_ARGUMENT;
}

Status copy_text(char *buffer, unsigned size, const char *text)
{
    if (strlen(text) >= size)
        return INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}
