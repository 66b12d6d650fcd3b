/*
 * A provider with no engine, which breaks the protocol in the way that a macro selects.
 * With none, it answers every call with REPLY. NAME is its name.
 */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "rekind_provider.h"

#define QUOTE(...) #__VA_ARGS__
#define JSON(...) QUOTE(__VA_ARGS__)

#ifndef VERSION
#define VERSION "1.0.0"
#endif
#ifndef PROTOCOL
#define PROTOCOL REKIND_PROTOCOL
#endif
#ifndef MANIFEST
#define MANIFEST JSON({"name": NAME, "version": VERSION, "protocol": PROTOCOL, "new": 1})
#endif
#ifndef REPLY
#define REPLY JSON({"containers": [{"labels": {"io.x-k8s.kind.cluster": NAME}}]})
#endif
#ifndef REPLIES
#define REPLIES 1
#endif
#ifndef STATUS
#define STATUS REKIND_OK
#endif
#ifndef OPEN_STATUS
#define OPEN_STATUS REKIND_OK
#endif
#ifndef SIZE
#define SIZE sizeof(rekind_provider)
#endif
#ifndef ABI
#define ABI REKIND_ABI_VERSION
#endif

static int32_t on_open(const rekind_call *call, void **instance) {
    (void)call;
    *instance = NULL;
    return OPEN_STATUS;
}

static int32_t on_call(void *instance, const rekind_call *call) {
    (void)instance;
#ifdef IGNORE_CANCEL
    for (;;) pause();
#endif
#ifdef HANG
    struct pollfd cancel = {.fd = (int)call->cancel, .events = POLLIN};
    while (poll(&cancel, 1, -1) != 1) {}
    return REKIND_CANCELLED;
#endif
#ifdef UNDEFINED_SYMBOL
    extern void nowhere_defined(void);
    nowhere_defined();
#endif
    call->event(call->context, (rekind_bytes)REKIND_LITERAL("not JSON"));
    call->event(call->context, (rekind_bytes){NULL, 0});
    call->event(call->context, (rekind_bytes)REKIND_LITERAL(JSON({"type": "new"})));
    for (int i = 0; i < REPLIES; i++) call->reply(call->context, (rekind_bytes)REKIND_LITERAL(REPLY));
    return STATUS;
}

static void on_close(void *instance) { (void)instance; }

#ifdef NO_SYMBOL
#define rekind_provider_v1 rekind_provider_v2
#endif

const rekind_provider *rekind_provider_v1(const rekind_host *host) {
    static struct {
        rekind_provider table;
        char from_a_later_version[64];
    } all = {.table = {SIZE, ABI, REKIND_LITERAL(MANIFEST), on_open, on_call, on_close}};
    memset(all.from_a_later_version, 0xff, sizeof all.from_a_later_version);
    host->log(0, REKIND_LOG_TRACE, (rekind_bytes){NULL, 0}, (rekind_bytes){NULL, 0});
#ifdef NULL_SLOT
    all.table.NULL_SLOT = NULL;
#endif
#ifdef DECLINE
    return NULL;
#endif
    return &all.table;
}
