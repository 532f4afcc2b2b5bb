/* What pyxis 0.24 does to a task with --container-image=PATH, all in task_init:
   - The step's first task starts the container, which gets that task's variables and then the image's.
   - Every task takes the container's variables over its own, and enters a user and a mount namespace.
   Here an image is a directory, and gets /dev, /proc, /home and the batch scripts from the host. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <slurm/spank.h>

SPANK_PLUGIN(pyxis, 1)

static char *image;
static struct {
    pthread_mutex_t lock;
    size_t length;
    char variables[1 << 20];
} *container;

static int take_image(int value, const char *argument, int remote)
{
    image = strdup(argument);
    return 0;
}

static struct spank_option option = {"container-image", "PATH", "the image", 1, 0, take_image};

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    return spank_context() == S_CTX_SLURMD ? 0 : (int)spank_option_register(spank, &option);
}

int slurm_spank_user_init(spank_t spank, int argc, char **argv)
{
    pthread_mutexattr_t shared;

    container = mmap(NULL, sizeof *container, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    return pthread_mutex_init(&container->lock, &shared);
}

static void add_variable(const char *pair)
{
    const char *of_each_task[] = {"SLURM_PROCID=", "SLURM_LOCALID=", "SLURM_TASK_PID=", NULL};

    for (const char **name = of_each_task; *name; name++)
        if (!strncmp(pair, *name, strlen(*name)))
            return;
    container->length += sprintf(container->variables + container->length, "%s", pair) + 1;
}

static void start_container(spank_t spank)
{
    char **environment, line[4096];

    spank_get_item(spank, S_JOB_ENV, &environment);
    while (*environment)
        add_variable(*environment++);
    FILE *of_image = fopen("etc/environment", "r");
    while (of_image && fscanf(of_image, " %4095[^\n]", line) == 1)
        add_variable(line);
}

static int write_file(const char *path, const char *format, int id)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    return dprintf(file, format, id, id) < 0;
}

static int bind_from_host(const char *path)
{
    return mount(path, path + 1, NULL, MS_BIND | MS_REC, NULL);
}

static int enter_image(void)
{
    int uid = getuid(), gid = getgid();

    return prctl(PR_SET_DUMPABLE, 1) || unshare(CLONE_NEWUSER | CLONE_NEWNS) ||
           write_file("/proc/self/setgroups", "deny", 0) || write_file("/proc/self/uid_map", "%d %d 1", uid) ||
           write_file("/proc/self/gid_map", "%d %d 1", gid) || bind_from_host("/dev") ||
           bind_from_host("/proc") || bind_from_host("/home") || bind_from_host("/var/spool/slurmd") || chroot(".");
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    if (!image)
        return 0;
    if (chdir(image))
        return -1;
    pthread_mutex_lock(&container->lock);
    if (!container->length)
        start_container(spank);
    pthread_mutex_unlock(&container->lock);
    for (char *pair = container->variables; *pair; pair += strlen(pair) + 1) {
        char *value = strdup(pair), *name = strsep(&value, "=");
        spank_setenv(spank, name, value, 1);
    }
    if (enter_image()) {
        slurm_error("pyxis: cannot enter %s: %m", image);
        return -1;
    }
    return 0;
}
