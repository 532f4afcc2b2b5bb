/* A stand-in for NVIDIA's management library, for one thread at a time. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define STATE_DIRECTORY "/var/lib/nvidia-standin"

typedef enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    FUNCTION_NOT_FOUND = 13,
    GPU_IS_LOST = 15,
    RESET_REQUIRED = 16,
    LIB_RM_VERSION_MISMATCH = 18,
    IN_USE = 19,
    INSUFFICIENT_RESOURCES = 23,
    UNKNOWN = 999,
} Status;

enum { MAX_GPUS = 16, MAX_GIS = 15, MAX_CIS = 8, MAX_PROFILES = 16, NONE = -1 };

/* `starts` is a bit mask. `gi_ids` has a hexadecimal digit for each place, from left to right. */
typedef struct {
    int id, compute, memory_mb, multiprocessors, size, starts;
    char name[32], gi_ids[16];
} Profile;

typedef struct {
    bool live;
    int compute, start, variant; /* variant: 1 for the _REV1 profile of its size */
    char uuid[96];
} Ci;

typedef struct {
    bool live;
    int profile_id, start;
    Ci cis[MAX_CIS]; /* by id */
} Gi;

typedef struct {
    int minor, mig, pending_mig, holes, first_cpu, last_cpu, memory_mb, profile_count;
    char uuid[96], bus_id[16], model[64];
    char ids[16];                   /* a value of Ids in hardware.py */
    Profile profiles[MAX_PROFILES]; /* none on a card without MIG */
    Gi gis[MAX_GIS];                /* by id */
} Gpu;

typedef struct {
    char version[32];
    int loaded, renumbers, profiles_need_mig, gpu_count;
    Gpu gpus[MAX_GPUS];
} State;

/* state.c */
extern State state;
bool file_changed(const char *path, long long stamp[2]);
void state_load(void);
bool state_save(void);
int state_lock(void);
void state_unlock(const int *lock);
const Profile *profile_by_id(const Gpu *gpu, int id);

/* procfs.c; gi and ci may be NONE where that makes sense. */
int cap_minor(int minor, int gi, int ci);
void procfs_sync(void);

/* calls.c: every NVML function starts with `enter`, under its name without a version suffix. */
extern int initialisations;
Status enter(const char *function, int minor);

/* handles.c: a handle holds (minor, gi, ci), so it outlives a reload of the state. */
typedef void *Handle;
typedef struct {
    Gpu *gpu;
    int gi, ci;
} Device;
Handle handle_of(int minor, int gi, int ci);
Status enter_device(const char *function, Handle handle, Device *device);
Status copy_text(char *buffer, unsigned size, const char *text);

/* access.c: who may reach a device, and who has an instance open. */
bool gpu_denied(const Gpu *gpu);
bool slice_denied(const Gpu *gpu, int gi, int ci);
Status reach_as_root(Device device);
void open_instance(Device device);
void close_instance(Device device);
void close_instances(void);
bool open_elsewhere(Device device);

/* users.c: the live processes on a device. With NONE for ci, or for both, those of all its parts. */
enum { MAX_USERS = 256 };
typedef struct {
    int minor, gi, ci, pid, memory_mb;
    char kind;
} User;
bool start_using(User user);
int users_of(int minor, int gi, int ci, User users[MAX_USERS]);
bool in_use(int minor, int gi, int ci);
unsigned long long used_mb(int minor, int gi);

#define TRY(call) do { Status status_ = (call); if (status_) return status_; } while (0)
#define ENTER_DEVICE(function, handle) Device device; TRY(enter_device(function, handle, &device))
