#define _GNU_SOURCE
#include "podman.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

json_t *fail(job *job, const char *kind, json_t *message) {
    json_decref(job->error);
    job->error = json_pack("{s:s, s:o}", "kind", kind, "message",
                           message ? message : json_string("podman's complaint is not UTF-8"));
    return NULL;
}

static json_t *fail_errno(job *job, const char *doing, int number) {
    return fail(job, number == ENOENT ? "unavailable" : "other",
                json_sprintf("cannot %s: %s", doing, strerror(number)));
}

json_t *command_of(const char *const *words) {
    json_t *command = json_array();
    while (*words) ADD(command, "%s", *words++);
    return command;
}

/* Returns 0 or an errno value. */
static int spawn(pid_t *child, const json_t *command, const int streams[3]) {
    size_t count = json_array_size(command);
    char *arguments[count + 1];
    for (size_t i = 0; i <= count; i++)
        arguments[i] = (char *)json_string_value(json_array_get(command, i));

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int target = 0; target < 3; target++) {
        if (streams[target] == REKIND_NO_STREAM)
            posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0);
        else
            posix_spawn_file_actions_adddup2(&actions, streams[target], target);
    }
    /* In a process group of its own, Ctrl-C does not end it before rekind has cleaned up. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

    int error = posix_spawnp(child, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Waits for the child to end or for a cancel. Returns 0 for the first, or an errno value. */
static int watch(pid_t child, int cancel) {
    /* A pidfd can be polled. SIGCHLD would not do: signals belong to the host. */
    int ended = syscall(SYS_pidfd_open, child, 0);
    if (ended < 0) return errno;
    struct pollfd either[] = {{ended, POLLIN, 0}, {cancel, POLLIN, 0}};
    int error = TEMP_FAILURE_RETRY(poll(either, 2, -1)) < 0 ? errno : 0;
    close(ended);
    return error ? error : either[0].revents ? 0 : ECANCELED;
}

int run_status(job *job, json_t *command, int input, int output, int errors) {
    pid_t child;
    int status = 0, error = spawn(&child, command, (int[]){input, output, errors});
    json_decref(command);
    if (!error) {
        error = watch(child, job->call->cancel);
        if (error) kill(-child, SIGKILL);
        if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) error = errno;
    }
    if (!error) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    fail_errno(job, "run podman", error);
    return -1;
}

/* rekind acts on an error's kind, and podman tells the kinds apart only in words. */
static const char *kind_of(const char *complaint) {
    if (strstr(complaint, "no such container") || strstr(complaint, "image not known") ||
        strstr(complaint, "network not found"))
        return "not_found";
    return strstr(complaint, "is already in use by") ? "already_exists" : "other";
}

json_t *run(job *job, json_t *command, int input, int output) {
    /* Unlike a pipe, a file in memory never fills, so it can wait until the command has ended. */
    int errors = memfd_create("errors", MFD_CLOEXEC);
    if (errors < 0) {
        json_decref(command);
        return fail_errno(job, "make a file", errno);
    }
    int status = run_status(job, command, input, output, errors);
    if (status > 0) {
        char tail[2048] = "podman failed\n";
        off_t start = lseek(errors, 0, SEEK_END) - (off_t)(sizeof tail - 1);
        ssize_t length = pread(errors, tail, sizeof tail - 1, start > 0 ? start : 0);
        if (length > 0) tail[length] = '\0';
        fail(job, kind_of(tail), json_stringn(tail, strlen(tail) - 1)); /* without its newline */
    }
    close(errors);
    return status == 0 ? json_object() : NULL;
}

json_t *run_quietly(job *job, json_t *command) {
    return run(job, command, REKIND_NO_STREAM, REKIND_NO_STREAM);
}

json_t *query(job *job, json_t *command) {
    int output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0) {
        json_decref(command);
        return fail_errno(job, "make a file", errno);
    }
    json_auto_t *ran = run(job, command, REKIND_NO_STREAM, output);
    json_t *printed = NULL;
    json_error_t fault;
    if (ran) {
        lseek(output, 0, SEEK_SET);
        printed = json_loadfd(output, 0, &fault);
        if (!printed) fail(job, "other", json_sprintf("podman printed bad JSON: %s", fault.text));
    }
    close(output);
    return printed;
}
