/*
 * A SPANK plugin that runs mig-task-prolog on the host, in place of TaskProlog=.
 *
 * pyxis moves a task into its container before Slurm runs the TaskProlog, so this plugin goes before
 * pyxis. pyxis then sets the container's variables over the task's, so a second line repeats ours:
 *
 *     required /usr/local/lib/slurm/spank_mig_resolve.so script=/opt/mig/bin/mig-task-prolog
 *     required /usr/local/lib/slurm/spank_pyxis.so
 *     required /usr/local/lib/slurm/spank_mig_resolve.so restore
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/spank.h>

SPANK_PLUGIN(mig_resolve, 1)

/* "mig-resolve check" reads this from the file, without loading it. */
#define TEXT(value) #value
#define EXPANDED_TEXT(macro) TEXT(macro)
const char mig_resolve_built_for[] = "built for Slurm " EXPANDED_TEXT(SLURM_VERSION_NUMBER);

/* Each task is a process of its own, and both lines of plugstack.conf share this. */
static char *script_output;

/* We end the task ourselves, as Slurm does after a TaskProlog. It would ignore an "optional" plugin's error. */
static void end_task(const char *what, const char *cause)
{
    slurm_error("spank_mig_resolve: %s: %s; ask your admin to run \"mig-resolve check\"", what, cause);
    _exit(1);
}

/* Without any of these variables, the script has nothing to do. */
static bool task_needs_script(spank_t spank)
{
    const char *names[] = {"SLURM_GPUS_ON_NODE", "SLURMD_TRES_BIND", "MIG_RESOLVE_EXPORTED", NULL};
    char value[1];

    for (const char **name = names; *name; name++)
        if (spank_getenv(spank, *name, value, sizeof value) != ESPANK_ENV_NOEXIST)
            return true;
    return false;
}

/* Fills script_output, and returns the wait status. We already are the task's user, in the task's cgroup. */
static int run_script(spank_t spank, char *path)
{
    char *argv[] = {path, NULL}, **environment;
    posix_spawn_file_actions_t files;
    int pipe_ends[2], status;
    size_t size = 0;
    pid_t pid;

    if (spank_get_item(spank, S_JOB_ENV, &environment) != ESPANK_SUCCESS)
        end_task(path, "cannot read the task's environment");
    if (pipe2(pipe_ends, O_CLOEXEC) != 0)
        end_task(path, strerror(errno));
    if ((errno = posix_spawn_file_actions_init(&files)) ||
        (errno = posix_spawn_file_actions_adddup2(&files, pipe_ends[1], STDOUT_FILENO)) ||
        (errno = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0)) ||
        (errno = posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0)) ||
        (errno = posix_spawn(&pid, path, &files, NULL, argv, environment)))
        end_task(path, strerror(errno));
    posix_spawn_file_actions_destroy(&files);
    close(pipe_ends[1]);

    FILE *output = fdopen(pipe_ends[0], "r");
    if (!output)
        end_task(path, strerror(errno));
    if (getdelim(&script_output, &size, '\0', output) < 0) /* It printed nothing. */
        script_output = NULL;
    if (ferror(output) || waitpid(pid, &status, 0) < 0)
        end_task(path, strerror(errno));
    fclose(output);
    return status;
}

/* The lines of a TaskProlog: "export NAME=VALUE", "unset NAME" and "print TEXT". */
static void apply_lines(spank_t spank, bool may_print)
{
    char *copy = strdup(script_output ? script_output : ""), *rest = copy, *line;

    if (!copy)
        end_task("cannot apply the script's output", strerror(errno));
    while ((line = strsep(&rest, "\n"))) {
        const char *verb = strsep(&line, " ");
        if (!line)
            continue;
        if (strcmp(verb, "export") == 0) {
            const char *name = strsep(&line, "=");
            if (spank_setenv(spank, name, line, true) != ESPANK_SUCCESS)
                end_task(name, "cannot set this variable");
        } else if (strcmp(verb, "unset") == 0) {
            spank_unsetenv(spank, line);
        } else if (strcmp(verb, "print") == 0 && may_print) {
            dprintf(STDOUT_FILENO, "%s\n", line);
        }
    }
    free(copy);
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    if (argc == 1 && strcmp(argv[0], "restore") == 0) {
        apply_lines(spank, false);
    } else if (task_needs_script(spank)) {
        if (argc != 1 || strncmp(argv[0], "script=/", strlen("script=/")) != 0)
            end_task("plugstack.conf", "the one argument must be script=/FULL/PATH or restore");
        char *path = argv[0] + strlen("script=");
        int status = run_script(spank, path);
        if (!WIFEXITED(status))
            end_task(path, strsignal(WTERMSIG(status)));
        apply_lines(spank, true);
        if (WEXITSTATUS(status) != 0)
            _exit(WEXITSTATUS(status)); /* The script has said why. */
    }
    return ESPANK_SUCCESS;
}
