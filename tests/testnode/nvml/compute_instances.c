/* Making and destroying compute instances. One may start anywhere that it fits in its GPU instance. */
#include "instances.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

typedef struct {
    unsigned id, slices, instances, multiprocessors, engines[5];
} ProfileInfo;

typedef struct {
    Handle device, gi;
    unsigned id, profile_id;
    Placement placement;
} CiInfo;

/* By NVML_COMPUTE_INSTANCE_PROFILE_* constant, which for these is the id too. */
static const int SIZES[] = {1, 2, 3, 4, 7, 8, 6, 1, 7};
enum { ONE_SLICE_REV1 = 7, PROFILE_KINDS = sizeof SIZES / sizeof *SIZES };

static unsigned profile_id_of(const Ci *ci)
{
    return ci->variant ? ONE_SLICE_REV1 : ci->compute == 7 ? 4 : ci->compute - 1;
}

/* A 1g instance with double memory has a second profile, with more multiprocessors. */
static bool offers(const Profile *parent, unsigned id)
{
    if (id == ONE_SLICE_REV1)
        return parent->compute == 1 && parent->size == 2;
    return id <= 4 && SIZES[id] <= parent->compute;
}

#define ENTER_PROFILE(function, handle, id) \
    ENTER_AS_ROOT(function, handle); \
    if (device.gi == NONE || id >= PROFILE_KINDS) \
        return INVALID_ARGUMENT; \
    const Profile *parent = profile_by_id(device.gpu, device.gpu->gis[device.gi].profile_id); \
    if (!offers(parent, id)) \
        return NOT_SUPPORTED

Status nvmlGpuInstanceGetComputeInstanceProfileInfo(Handle handle, unsigned id, unsigned engines, ProfileInfo *info)
{
    ENTER_PROFILE(__func__, handle, id);
    unsigned multiprocessors = id == ONE_SLICE_REV1 ? 26 : 16 * SIZES[id];
    *info = (ProfileInfo){id, SIZES[id], parent->compute / SIZES[id], multiprocessors, {0}};
    return engines ? INVALID_ARGUMENT : SUCCESS;
}

Status nvmlGpuInstanceGetComputeInstances(Handle handle, unsigned id, Handle *found, unsigned *count)
{
    ENTER_PROFILE(__func__, handle, id);
    const Ci *cis = device.gpu->gis[device.gi].cis;
    *count = 0;
    for (int c = 0; c < MAX_CIS; c++)
        if (cis[c].live && profile_id_of(&cis[c]) == id)
            found[(*count)++] = handle_of(device.gpu->minor, device.gi, c);
    return SUCCESS;
}

Status nvmlGpuInstanceGetComputeInstancePossiblePlacements(Handle handle, unsigned id, Placement *places,
                                                           unsigned *count)
{
    ENTER_PROFILE(__func__, handle, id);
    if (atoi(state.version) < FIRST_WITH_CI_PLACEMENTS)
        return FUNCTION_NOT_FOUND;
    *count = parent->compute - SIZES[id] + 1;
    for (unsigned start = 0; places && start < *count; start++)
        places[start] = (Placement){start, SIZES[id]};
    return SUCCESS;
}

/* A UUID comes back with the same card, id and place. A link keeps it while there is no such instance. */
static const char *uuid_link(Device device)
{
    static char path[256];
    sprintf(path, STATE_DIRECTORY "/uuid-%s-%d-%d-%d", device.gpu->uuid, device.gi, device.gpu->gis[device.gi].start,
            device.ci);
    return path;
}

static void keep_uuid(Device device)
{
    unlink(uuid_link(device));
    if (symlink(device.gpu->gis[device.gi].cis[device.ci].uuid, uuid_link(device)))
        abort();
}

static void give_uuid(Device device)
{
    Ci *ci = &device.gpu->gis[device.gi].cis[device.ci];
    unsigned short r[8];
    if (readlink(uuid_link(device), ci->uuid, sizeof ci->uuid - 1) > 0)
        return;
    if (getrandom(r, sizeof r, 0) != sizeof r)
        abort();
    sprintf(ci->uuid, "MIG-%04x%04x-%04x-%04x-%04x-%04x%04x%04x", r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7]);
    keep_uuid(device);
}

static Status create(Device device, unsigned id, int start, Handle *made)
{
    LOCK_STATE;
    Ci *cis = device.gpu->gis[device.gi].cis;
    int number = NONE;
    for (int c = MAX_CIS; c--;)
        if (!cis[c].live)
            number = c;
        else if (units(cis[c].start, cis[c].compute) & units(start, SIZES[id]))
            return INSUFFICIENT_RESOURCES;
    cis[number] = (Ci){.live = true, .compute = SIZES[id], .start = start, .variant = id == ONE_SLICE_REV1};
    give_uuid((Device){device.gpu, device.gi, number});
    *made = handle_of(device.gpu->minor, device.gi, number);
    return publish();
}

Status nvmlGpuInstanceCreateComputeInstance(Handle handle, unsigned id, Handle *made)
{
    ENTER_PROFILE(__func__, handle, id);
    Status status = INSUFFICIENT_RESOURCES;
    for (int start = 0; status == INSUFFICIENT_RESOURCES && start + SIZES[id] <= parent->compute; start++)
        status = create(device, id, start, made);
    return status;
}

Status nvmlGpuInstanceCreateComputeInstanceWithPlacement(Handle handle, unsigned id, const Placement *place,
                                                         Handle *made)
{
    ENTER_PROFILE(__func__, handle, id);
    if (atoi(state.version) < FIRST_WITH_CI_PLACEMENTS)
        return FUNCTION_NOT_FOUND;
    if ((int)place->size != SIZES[id] || place->start > (unsigned)(parent->compute - SIZES[id]))
        return INVALID_ARGUMENT;
    return create(device, id, place->start, made);
}

Status nvmlComputeInstanceGetInfo_v2(Handle handle, CiInfo *info)
{
    ENTER_AS_ROOT("nvmlComputeInstanceGetInfo", handle);
    if (device.ci == NONE)
        return INVALID_ARGUMENT;
    int minor = device.gpu->minor;
    const Ci *ci = &device.gpu->gis[device.gi].cis[device.ci];
    *info = (CiInfo){handle_of(minor, NONE, NONE), handle_of(minor, device.gi, NONE), device.ci, profile_id_of(ci),
                     {ci->start, ci->compute}};
    return SUCCESS;
}

Status nvmlComputeInstanceDestroy(Handle handle)
{
    ENTER_AS_ROOT(__func__, handle);
    LOCK_STATE;
    if (device.ci == NONE)
        return INVALID_ARGUMENT;
    if (in_use(device.gpu->minor, device.gi, device.ci) || open_elsewhere(device))
        return IN_USE;
    keep_uuid(device);
    close_instance(device);
    device.gpu->gis[device.gi].cis[device.ci].live = false;
    return publish();
}
