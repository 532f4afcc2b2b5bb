/* What pyxis 0.24 does to a task with --container-image=PATH, in task_init: it sets the image's
   variables over the task's, and enters a user and a mount namespace.
   Here an image is a directory, and gets /dev, /proc, /home and the batch scripts from the host. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <slurm/spank.h>

SPANK_PLUGIN(pyxis, 1)

static char *image;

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
    FILE *variables = fopen("etc/environment", "re");
    char name[256], value[4096];
    while (variables && fscanf(variables, " %255[^=]=%4095[^\n]", name, value) == 2)
        spank_setenv(spank, name, value, 1);
    if (enter_image()) {
        slurm_error("pyxis: cannot enter %s: %m", image);
        return -1;
    }
    return 0;
}
