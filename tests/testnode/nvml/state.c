/* The state file, which driver.py also reads and writes. A line belongs to the gpu or gi line above it. */
#include "standin.h"
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

State state;

bool file_changed(const char *path, long long stamp[2])
{
    struct stat file = {0};
    stat(path, &file);
    long long now[2] = {file.st_ino, file.st_mtim.tv_sec * 1000000000LL + file.st_mtim.tv_nsec};
    bool changed = memcmp(stamp, now, sizeof now);
    memcpy(stamp, now, sizeof now);
    return changed;
}

void state_load(void)
{
    static long long stamp[2];
    if (!file_changed(STATE_DIRECTORY "/state", stamp))
        return;
    state.loaded = state.gpu_count = 0;
    FILE *file = fopen(STATE_DIRECTORY "/state", "re");
    if (!file)
        return;
    Gpu *gpu = NULL;
    Gi *gi = NULL;
    int next_start = 0;
    for (char line[512]; fgets(line, sizeof line, file);) {
        int id, profile_id, start;
        Ci ci = {.live = true, .start = NONE};
        if (!strncmp(line, "driver ", 7)) {
            sscanf(line, "driver %31s %d %d %d", state.version, &state.loaded, &state.renumbers,
                   &state.profiles_need_mig);
        } else if (!strncmp(line, "gpu ", 4)) {
            gpu = memset(&state.gpus[state.gpu_count++], 0, sizeof *gpu);
            sscanf(line, "gpu %d %95s %15s %d %d %d %d %d %d %15s %63[^\n]", &gpu->minor, gpu->uuid,
                   gpu->bus_id, &gpu->mig, &gpu->pending_mig, &gpu->holes, &gpu->first_cpu, &gpu->last_cpu,
                   &gpu->memory_mb, gpu->ids, gpu->model);
        } else if (!strncmp(line, "profile ", 8)) {
            Profile *p = &gpu->profiles[gpu->profile_count++];
            sscanf(line, "profile %d %31s %d %d %d %d %d %15s", &p->id, p->name, &p->compute, &p->memory_mb,
                   &p->multiprocessors, &p->size, &p->starts, p->gi_ids);
        } else if (sscanf(line, "gi %d %d %d", &id, &profile_id, &start) == 3) {
            gi = &gpu->gis[id];
            next_start = 0;
            *gi = (Gi){.live = true, .profile_id = profile_id, .start = start};
        } else if (sscanf(line, "ci %d %d %95s %d %d", &id, &ci.compute, ci.uuid, &ci.start, &ci.variant) >= 3) {
            /* driver.py gives no placement: such instances lie side by side. */
            ci.start = ci.start == NONE ? next_start : ci.start;
            next_start = ci.start + ci.compute;
            gi->cis[id] = ci;
        }
    }
    fclose(file);
}

static void save_gpu(FILE *file, const Gpu *gpu)
{
    fprintf(file, "gpu %d %s %s %d %d %d %d %d %d %s %s\n", gpu->minor, gpu->uuid, gpu->bus_id, gpu->mig,
            gpu->pending_mig, gpu->holes, gpu->first_cpu, gpu->last_cpu, gpu->memory_mb, gpu->ids, gpu->model);
    for (const Profile *p = gpu->profiles; p < gpu->profiles + gpu->profile_count; p++)
        fprintf(file, "profile %d %s %d %d %d %d %d %s\n", p->id, p->name, p->compute, p->memory_mb,
                p->multiprocessors, p->size, p->starts, p->gi_ids);
    for (int g = 0; g < MAX_GIS; g++) {
        const Gi *gi = &gpu->gis[g];
        if (!gi->live)
            continue;
        fprintf(file, "gi %d %d %d\n", g, gi->profile_id, gi->start);
        for (int c = 0; c < MAX_CIS; c++)
            if (gi->cis[c].live)
                fprintf(file, "ci %d %d %s %d %d\n", c, gi->cis[c].compute, gi->cis[c].uuid, gi->cis[c].start,
                        gi->cis[c].variant);
    }
}

/* Publishes `state`, in the file and in procfs. Only root can. */
bool state_save(void)
{
    FILE *file = fopen(STATE_DIRECTORY "/state.new", "we");
    if (!file)
        return false;
    fchmod(fileno(file), 0644);
    fprintf(file, "driver %s %d %d %d\n", state.version, state.loaded, state.renumbers, state.profiles_need_mig);
    for (int i = 0; i < state.gpu_count; i++)
        save_gpu(file, &state.gpus[i]);
    if (fclose(file) || rename(STATE_DIRECTORY "/state.new", STATE_DIRECTORY "/state"))
        return false;
    procfs_sync();
    return true;
}

int state_lock(void)
{
    int lock = open(STATE_DIRECTORY, O_RDONLY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    state_load();
    return lock;
}

void state_unlock(const int *lock)
{
    close(*lock);
}

const Profile *profile_by_id(const Gpu *gpu, int id)
{
    for (int i = 0; i < gpu->profile_count; i++)
        if (gpu->profiles[i].id == id)
            return &gpu->profiles[i];
    return NULL;
}
