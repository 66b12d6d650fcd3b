/*
 * The C interface of a rekind provider. SPDX-License-Identifier: Apache-2.0
 *
 * A provider is a shared library, librekind_provider_<name>.so, that exports rekind_provider_v1.
 * Requests and replies are JSON: see docs/reference/provider-protocol.md and plugin-api/schema.json.
 *
 * Neither side frees the other's memory: the receiver copies what it wants before it returns.
 * Structs grow only at the end, so look at `size` before reading a field that was added later.
 * A provider does not print, exit, set signal handlers, or change the environment or directory.
 */
#ifndef REKIND_PROVIDER_H
#define REKIND_PROVIDER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REKIND_ABI_VERSION 1
#define REKIND_PROTOCOL "1.4.0"

/* What `open` and `call` return. Any other value counts as REKIND_ERROR. */
#define REKIND_OK 0          /* the reply is the method's result */
#define REKIND_ERROR 1       /* the reply is an error: {"kind", "message", "causes", "hint"} */
#define REKIND_UNSUPPORTED 2 /* there is no such method; needs no reply */
#define REKIND_CANCELLED 3   /* `cancel` became readable; needs no reply */
#define REKIND_PANICKED 4    /* the reply is an error, and the instance takes no more calls */

#define REKIND_LOG_ERROR 1
#define REKIND_LOG_WARN 2
#define REKIND_LOG_INFO 3
#define REKIND_LOG_DEBUG 4
#define REKIND_LOG_TRACE 5

/* In place of a stream that a call does not have. */
#define REKIND_NO_STREAM (-1)

/* Borrowed UTF-8, with no terminator. `ptr` may be NULL if `len` is 0. */
typedef struct rekind_bytes {
    const uint8_t *ptr;
    size_t len;
} rekind_bytes;

/* Initialises a rekind_bytes with a string literal. */
#define REKIND_LITERAL(text) {(const uint8_t *)(text), sizeof(text) - 1}

/* What the host offers. Valid until the process exits. */
typedef struct rekind_host {
    uint32_t size;
    uint32_t abi_version;
    /* Records above this level are discarded; 0 discards all. */
    uint32_t max_log_level;
    /* Logs a JSON object of "message" and any other fields, from any thread.
     * `call_id` is the `id` of the call that it belongs to, or 0. */
    void (*log)(uint64_t call_id, uint32_t level, rekind_bytes target, rekind_bytes json);
} rekind_host;

/* One request. It and all that it refers to are valid until `open` or `call` returns. */
typedef struct rekind_call {
    uint32_t size;
    uint64_t id;
    rekind_bytes method;
    rekind_bytes request;
    /* Pipe ends (handles on Windows), or REKIND_NO_STREAM. They are blocking and close-on-exec.
     * Do not close them. They may be made non-blocking, or duplicated until the call returns. */
    intptr_t input;
    intptr_t output;
    intptr_t errors;
    /* A pipe end that becomes readable when the host gives up. Poll it; do not close it. */
    intptr_t cancel;
    /* The first argument of `event` and `reply`, which may be called from any thread. */
    void *context;
    /* Reports progress, a quirk or a warning, any number of times. */
    void (*event)(void *context, rekind_bytes json);
    /* Gives the result or the error, exactly once. */
    void (*reply)(void *context, rekind_bytes json);
} rekind_call;

/* What the provider offers. Valid until the process exits. No function may be NULL. */
typedef struct rekind_provider {
    uint32_t size;        /* sizeof(rekind_provider) */
    uint32_t abi_version; /* REKIND_ABI_VERSION */
    /* {"name", "version", "protocol", "requires", "capabilities"} */
    rekind_bytes manifest;
    /* Makes an instance, which may be NULL, cheaply and without contacting the engine.
     * The request is {"protocol", "variant"}. It need reply only if it fails. */
    int32_t (*open)(const rekind_call *call, void **instance);
    /* Carries out one method, and blocks until it is done. Runs on several threads at once. */
    int32_t (*call)(void *instance, const rekind_call *call);
    /* Ends an instance. Runs once, after every call has returned. */
    void (*close)(void *instance);
} rekind_provider;

#if defined(_WIN32)
#define REKIND_EXPORT __declspec(dllexport)
#else
#define REKIND_EXPORT __attribute__((visibility("default")))
#endif

/* The only export. It does no I/O and starts no thread. NULL declines this host. */
REKIND_EXPORT const rekind_provider *rekind_provider_v1(const rekind_host *host);

#ifdef __cplusplus
}
#endif

#endif
