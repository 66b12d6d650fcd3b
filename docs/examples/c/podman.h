/* Runs the podman command line. A command is a JSON array of strings: no shell sees it. */
#ifndef PODMAN_H
#define PODMAN_H

#include <jansson.h>

#include "rekind_provider.h"

/* A call in progress. A function that fails sets `error`, and returns NULL or -1. */
typedef struct job {
    const rekind_call *call;
    json_t *error;
} job;

/* A new command: "podman" and these words. */
#define COMMAND(...) command_of((const char *[]){"podman", __VA_ARGS__, NULL})
json_t *command_of(const char *const *words);

/* Appends one argument, formatted as by printf. */
#define ADD(command, ...) json_array_append_new(command, json_sprintf(__VA_ARGS__))

/* The functions below take over their command. A stream may be REKIND_NO_STREAM. */

/* Returns the exit status. A cancel kills the command. */
int run_status(job *job, json_t *command, int input, int output, int errors);

/* Returns an empty reply, or makes an error of what podman complains of. */
json_t *run(job *job, json_t *command, int input, int output);

/* As `run`, with no streams. */
json_t *run_quietly(job *job, json_t *command);

/* Returns the JSON that the command prints. */
json_t *query(job *job, json_t *command);

/* Sets the job's error, taking over `message`, and returns NULL. */
json_t *fail(job *job, const char *kind, json_t *message);

#endif
