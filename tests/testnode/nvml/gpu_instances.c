/* The MIG mode, and making and destroying GPU instances. */
#include "instances.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    unsigned id, p2p, slices, instances, multiprocessors, engines[5];
    unsigned long long memory_mb;
} ProfileInfo;

typedef struct {
    unsigned version, id, p2p, slices, instances, multiprocessors, engines[5];
    unsigned long long memory_mb;
    char name[96];
} NamedProfileInfo;

typedef struct {
    Handle device;
    unsigned id, profile_id;
    Placement placement;
} GiInfo;

enum { PROFILE_KINDS = 17 };

Status nvmlDeviceSetMigMode(Handle handle, unsigned mode, unsigned *activation)
{
    ENTER_AS_ROOT(__func__, handle);
    LOCK_STATE;
    Gpu *gpu = device.gpu;
    if (!gpu->profile_count)
        return NOT_SUPPORTED;
    if (mode > 1 || device.gi != NONE)
        return INVALID_ARGUMENT;
    *activation = SUCCESS;
    if ((int)mode != gpu->mig) {
        for (int g = 0; g < MAX_GIS; g++)
            if (gpu->gis[g].live)
                return IN_USE;
        if (in_use(gpu->minor, NONE, NONE))
            *activation = IN_USE;
        else if (strstr(gpu->model, "NVIDIA A")) /* Ampere; Hopper needs no reset. */
            *activation = RESET_REQUIRED;
    }
    gpu->pending_mig = mode;
    if (!*activation)
        gpu->mig = mode;
    return publish();
}

static bool has_media_engines(const Profile *profile)
{
    return strstr(profile->name, "+me");
}

/* A profile's NVML_GPU_INSTANCE_PROFILE_* constant, which is not its id. */
static unsigned kind_of(const Profile *profile)
{
    if (has_media_engines(profile))
        return profile->compute == 1 ? 7 : 8;
    if (profile->compute == 1 && profile->size == 2)
        return 9;
    return profile->compute == 7 ? 4 : profile->compute - 1;
}

/* mig-parted's source says that the A30 gets this wrong, but not how. Here it never counts past one. */
static unsigned most_instances(const Gpu *gpu, const Profile *profile)
{
    if (strstr(gpu->model, "A30"))
        return 1;
    return has_media_engines(profile) ? 1 : __builtin_popcount(profile->starts);
}

static bool lists_profiles(const Gpu *gpu)
{
    return gpu->mig || !state.profiles_need_mig;
}

static Status describe(const Gpu *gpu, unsigned kind, NamedProfileInfo *info)
{
    if (kind >= PROFILE_KINDS)
        return INVALID_ARGUMENT;
    for (const Profile *p = gpu->profiles; lists_profiles(gpu) && p < gpu->profiles + gpu->profile_count; p++)
        if (kind_of(p) == kind) {
            *info = (NamedProfileInfo){info->version, p->id, 0, p->compute, most_instances(gpu, p),
                                       p->multiprocessors, .memory_mb = p->memory_mb};
            snprintf(info->name, sizeof info->name, "MIG %s", p->name);
            return SUCCESS;
        }
    return NOT_SUPPORTED;
}

Status nvmlDeviceGetGpuInstanceProfileInfoV(Handle handle, unsigned kind, NamedProfileInfo *info)
{
    ENTER_DEVICE("nvmlDeviceGetGpuInstanceProfileInfo", handle);
    if (atoi(state.version) < FIRST_WITH_NAMES)
        return FUNCTION_NOT_FOUND;
    return info->version == (2 << 24 | sizeof *info) ? describe(device.gpu, kind, info) : INVALID_ARGUMENT;
}

Status nvmlDeviceGetGpuInstanceProfileInfo(Handle handle, unsigned kind, ProfileInfo *info)
{
    ENTER_DEVICE(__func__, handle);
    NamedProfileInfo n = {0};
    TRY(describe(device.gpu, kind, &n));
    *info = (ProfileInfo){n.id, 0, n.slices, n.instances, n.multiprocessors, .memory_mb = n.memory_mb};
    return SUCCESS;
}

#define ENTER_PROFILE(function, handle, id) \
    ENTER_AS_ROOT(function, handle); \
    const Profile *profile = profile_by_id(device.gpu, id); \
    if (!lists_profiles(device.gpu) || !profile) \
        return NOT_SUPPORTED

Status nvmlDeviceGetGpuInstancePossiblePlacements_v2(Handle handle, unsigned id, Placement *places, unsigned *count)
{
    ENTER_PROFILE("nvmlDeviceGetGpuInstancePossiblePlacements", handle, id);
    *count = 0;
    for (int start = 0; start < 16; start++)
        if (profile->starts >> start & 1 && (++*count, places))
            places[*count - 1] = (Placement){start, profile->size};
    return SUCCESS;
}

Status nvmlDeviceGetGpuInstances(Handle handle, unsigned id, Handle *found, unsigned *count)
{
    ENTER_PROFILE(__func__, handle, id);
    if (!device.gpu->mig)
        return NOT_SUPPORTED;
    *count = 0;
    for (int g = 0; g < MAX_GIS; g++)
        if (device.gpu->gis[g].live && device.gpu->gis[g].profile_id == profile->id)
            found[(*count)++] = handle_of(device.gpu->minor, g, NONE);
    return SUCCESS;
}

static const char DIGITS[] = "0123456789abcde";

/* Ids are the nodes of a binary tree: 0; 1-2; 3-6; 7-14. */
static bool descends(int id, int ancestor)
{
    while (id > ancestor)
        id = (id - 1) / 2;
    return id == ancestor;
}

/* The lowest id of the profile's level with no instance above or below it, so the order of creation decides.
   Placements do not follow the tree here, so that there may be none such; then the lowest unused one. */
static int id_by_order(const Gpu *gpu, const Profile *profile)
{
    int unused = NONE;
    for (int id = 0; id < MAX_GIS; id++) {
        if (!strchr(profile->gi_ids, DIGITS[id]) || gpu->gis[id].live)
            continue;
        bool clear = true;
        for (int g = 0; g < MAX_GIS; g++)
            clear &= !(gpu->gis[g].live && (descends(id, g) || descends(g, id)));
        if (clear)
            return id;
        if (unused == NONE)
            unused = id;
    }
    return unused;
}

static int new_id(const Gpu *gpu, const Profile *profile, int start)
{
    int id = strchr(DIGITS, profile->gi_ids[start / profile->size]) - DIGITS;
    /* A test may have given a slice an id of another level. */
    return !strcmp(gpu->ids, "order") || gpu->gis[id].live ? id_by_order(gpu, profile) : id;
}

Status nvmlDeviceCreateGpuInstanceWithPlacement(Handle handle, unsigned id, const Placement *place, Handle *made)
{
    ENTER_PROFILE(__func__, handle, id);
    LOCK_STATE;
    Gpu *gpu = device.gpu;
    if (!gpu->mig)
        return NOT_SUPPORTED;
    if (place->start >= 16 || !(profile->starts >> place->start & 1) || (int)place->size != profile->size)
        return INVALID_ARGUMENT;
    for (const Gi *gi = gpu->gis; gi < gpu->gis + MAX_GIS; gi++) {
        const Profile *other = gi->live ? profile_by_id(gpu, gi->profile_id) : NULL;
        if (other && (units(gi->start, other->size) & units(place->start, place->size) ||
                      (has_media_engines(other) && has_media_engines(profile))))
            return INSUFFICIENT_RESOURCES;
    }
    int gi = new_id(gpu, profile, place->start);
    if (gi == NONE)
        return INSUFFICIENT_RESOURCES;
    gpu->gis[gi] = (Gi){.live = true, .profile_id = id, .start = place->start};
    *made = handle_of(gpu->minor, gi, NONE);
    return publish();
}

Status nvmlGpuInstanceGetInfo(Handle handle, GiInfo *info)
{
    ENTER_AS_ROOT(__func__, handle);
    if (device.gi == NONE)
        return INVALID_ARGUMENT;
    const Gi *gi = &device.gpu->gis[device.gi];
    Placement place = {gi->start, profile_by_id(device.gpu, gi->profile_id)->size};
    *info = (GiInfo){handle_of(device.gpu->minor, NONE, NONE), device.gi, gi->profile_id, place};
    return SUCCESS;
}

Status nvmlGpuInstanceDestroy(Handle handle)
{
    ENTER_AS_ROOT(__func__, handle);
    LOCK_STATE;
    if (device.gi == NONE)
        return INVALID_ARGUMENT;
    Gi *gi = &device.gpu->gis[device.gi];
    for (int c = 0; c < MAX_CIS; c++)
        if (gi->cis[c].live)
            return IN_USE;
    if (open_elsewhere(device))
        return IN_USE;
    gi->live = false;
    close_instance(device);
    return publish();
}
