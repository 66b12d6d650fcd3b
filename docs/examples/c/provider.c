/*
 * A rekind provider in C that drives the podman command line. SPDX-License-Identifier: Apache-2.0
 *
 * Each method takes a request and returns a new reply, or NULL once the job has an error.
 * A json_auto_t is released at the end of its block.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "podman.h"

/* Reading JSON */

/* The value at a path of keys, or NULL if it is missing or null. */
#define AT(value, ...) at(value, (const char *[]){__VA_ARGS__, NULL})
#define TEXT(value, ...) text(AT(value, __VA_ARGS__))
#define NUMBER(value, ...) ((int)json_integer_value(AT(value, __VA_ARGS__)))
#define IS(value, ...) json_is_true(AT(value, __VA_ARGS__))

static json_t *at(json_t *value, const char *const *keys) {
    while (*keys) value = json_object_get(value, *keys++);
    return json_is_null(value) ? NULL : value;
}

static const char *text(const json_t *value) {
    return json_is_string(value) ? json_string_value(value) : "";
}

static const char *unless_empty(const char *text) { return *text ? text : NULL; }

/* What `podman KIND inspect` says of one thing. */
static json_t *inspect(job *job, const char *kind, const char *name) {
    json_auto_t *found = query(job, COMMAND(kind, "inspect", "--", name));
    if (found && !json_array_size(found))
        return fail(job, "not_found", json_sprintf("no %s is called %s", kind, name));
    return json_incref(json_array_get(found, 0));
}

/* The engine */

static json_t *probe(job *job, json_t *request) {
    (void)request;
    json_auto_t *found = query(job, COMMAND("version", "--format=json"));
    if (!found) return NULL;
    return json_pack("{s:s, s:s}", "version", TEXT(found, "Client", "Version"), "endpoint", "podman");
}

static json_t *info(job *job, json_t *request) {
    (void)request;
    json_auto_t *found = query(job, COMMAND("info", "--format=json"));
    if (!found) return NULL;
    return json_pack("{s:s, s:s, s:b, s:i, s:O*}",
                     "version", TEXT(found, "version", "Version"),
                     "architecture", TEXT(found, "host", "arch"),
                     "rootless", IS(found, "host", "security", "rootless"),
                     "cgroup_version", strcmp(TEXT(found, "host", "cgroupVersion"), "v1") ? 2 : 1,
                     "memory_bytes", AT(found, "host", "memTotal"));
}

/* Images */

static json_t *inspect_image(job *job, json_t *request) {
    json_auto_t *found = inspect(job, "image", TEXT(request, "name"));
    if (!found) return NULL;
    return json_pack("{s:s+, s:O*, s:s, s:O*, s:O*, s:O*}",
                     "id", "sha256:", TEXT(found, "Id"),
                     "names", AT(found, "RepoTags"),
                     "architecture", TEXT(found, "Architecture"),
                     "entrypoint", AT(found, "Config", "Entrypoint"),
                     "command", AT(found, "Config", "Cmd"),
                     "size_bytes", AT(found, "Size"));
}

static json_t *pull_image(job *job, json_t *request) {
    return run_quietly(job, COMMAND("pull", "--quiet", "--", TEXT(request, "name")));
}

static json_t *save_image(job *job, json_t *request) {
    return run(job, COMMAND("save", "--", TEXT(request, "name")), REKIND_NO_STREAM, job->call->output);
}

static json_t *load_image(job *job, json_t *request) {
    (void)request;
    return run(job, COMMAND("load", "--quiet"), job->call->input, REKIND_NO_STREAM);
}

static json_t *remove_image(job *job, json_t *request) {
    return run_quietly(job, COMMAND("rmi", "--", TEXT(request, "name")));
}

/* Networks */

static json_t *describe_network(json_t *network) {
    json_t *subnets = json_array(), *used = json_array(), *subnet, *container, *interface;
    const char *id, *name;
    size_t i;
    json_array_foreach(AT(network, "subnets"), i, subnet) {
        json_array_append(subnets, AT(subnet, "subnet"));
        json_array_append(used, AT(subnet, "gateway"));
    }
    json_object_foreach(AT(network, "containers"), id, container)
        json_object_foreach(AT(container, "interfaces"), name, interface)
            json_array_foreach(AT(interface, "subnets"), i, subnet) {
                const char *cidr = TEXT(subnet, "ipnet");
                json_array_append_new(used, json_stringn(cidr, strcspn(cidr, "/")));
            }
    return json_pack("{s:o, s:o, s:b}", "subnets", subnets, "used_addresses", used,
                     "fixed_addresses", 1);
}

static json_t *ensure_network(job *job, json_t *request) {
    const char *name = TEXT(request, "name");
    json_t *subnets = AT(request, "ipv6_subnets");
    json_auto_t *made = NULL;
    /* Each IPv6 subnet in turn, and then none. With --ignore, one that exists is left as it is. */
    for (size_t i = 0; !made && i <= json_array_size(subnets); i++) {
        json_t *command = COMMAND("network", "create", "--ignore", "--driver=bridge");
        if (i < json_array_size(subnets)) {
            ADD(command, "--ipv6"); /* which adds an IPv4 subnet beside the given one */
            ADD(command, "--subnet=%s", text(json_array_get(subnets, i)));
        }
        ADD(command, "--");
        ADD(command, "%s", name);
        made = run_quietly(job, command);
    }
    json_auto_t *found = made ? inspect(job, "network", name) : NULL;
    return found ? describe_network(found) : NULL;
}

static json_t *remove_network(job *job, json_t *request) {
    return run_quietly(job, COMMAND("network", "rm", "--", TEXT(request, "name")));
}

/* Making containers */

static void add_pairs(json_t *command, const char *flag, json_t *pairs) {
    const char *key;
    json_t *value;
    json_object_foreach(pairs, key, value) ADD(command, "%s=%s=%s", flag, key, text(value));
}

static void add_system(json_t *command) {
    ADD(command, "--privileged");
    ADD(command, "--cgroupns=private");
    ADD(command, "--init=false");
    ADD(command, "--tty");                  /* systemd logs to the console */
    ADD(command, "--env=container=podman"); /* and so learns that it is in a container */
    if (access("/dev/fuse", F_OK) == 0) ADD(command, "--device=/dev/fuse");
    if (access("/lib/modules", F_OK) == 0) ADD(command, "--volume=/lib/modules:/lib/modules:ro");
}

static void add_storage(json_t *command, json_t *spec) {
    json_t *item;
    size_t i;
    json_array_foreach(AT(spec, "tmpfs"), i, item) ADD(command, "--tmpfs=%s:notmpcopyup", text(item));
    /* By default podman mounts a volume nosuid and nodev, which would hold for pods too. */
    json_array_foreach(AT(spec, "volumes"), i, item)
        ADD(command, "--mount=type=volume,suid,exec,dev,target=%s", TEXT(item, "target"));
    json_array_foreach(AT(spec, "mounts"), i, item) {
        const char *propagation = TEXT(item, "propagation");
        ADD(command, "--volume=%s:%s:r%s%s%s", TEXT(item, "source"), TEXT(item, "target"),
            *propagation ? propagation : "private", IS(item, "read_only") ? ",ro" : "",
            IS(item, "relabel") ? ",Z" : "");
    }
}

static void add_network(json_t *command, json_t *spec) {
    json_t *place = AT(spec, "network"), *port;
    size_t i;
    if (place) ADD(command, "--network=%s", TEXT(place, "network"));
    if (AT(place, "ipv4")) ADD(command, "--ip=%s", TEXT(place, "ipv4"));
    if (AT(place, "ipv6")) ADD(command, "--ip6=%s", TEXT(place, "ipv6"));
    json_array_foreach(AT(spec, "ports"), i, port) {
        const char *address = AT(port, "host_address") ? TEXT(port, "host_address") : "0.0.0.0";
        const char *protocol = AT(port, "protocol") ? TEXT(port, "protocol") : "tcp";
        int ipv6 = strchr(address, ':') != NULL;
        /* %.0d prints 0 as nothing, and then podman chooses a port, once and for all. */
        ADD(command, "--publish=%s%s%s:%.0d:%d/%s", ipv6 ? "[" : "", address, ipv6 ? "]" : "",
            NUMBER(port, "host_port"), NUMBER(port, "container_port"), protocol);
    }
}

static json_t *create_container(job *job, json_t *spec) {
    const char *name = TEXT(spec, "name");
    json_t *command = COMMAND(
        "create", "--name", name, "--hostname", name, "--pull=never", "--http-proxy=false",
        "--log-driver=k8s-file", /* not every user may read the journal */
        "--pids-limit=0");       /* any other value needs the pids controller */
    if (IS(spec, "system")) add_system(command);
    add_pairs(command, "--label", AT(spec, "labels"));
    add_pairs(command, "--env", AT(spec, "env"));
    add_pairs(command, "--sysctl", AT(spec, "sysctls"));
    add_storage(command, spec);
    add_network(command, spec);
    if (json_array_size(AT(spec, "command"))) {
        char *entrypoint = json_dumps(AT(spec, "command"), 0);
        ADD(command, "--entrypoint=%s", entrypoint);
        free(entrypoint);
    }
    ADD(command, "--");
    ADD(command, "%s", TEXT(spec, "image"));
    return run_quietly(job, command);
}

/* Using containers */

static json_t *start_container(job *job, json_t *request) {
    return run_quietly(job, COMMAND("start", "--", TEXT(request, "name")));
}

static json_t *stop_container(job *job, json_t *request) {
    json_auto_t *grace = json_sprintf("--time=%d", NUMBER(request, "grace_seconds"));
    return run_quietly(job, COMMAND("stop", text(grace), "--", TEXT(request, "name")));
}

static json_t *remove_container(job *job, json_t *request) {
    const char *name = TEXT(request, "name");
    return run_quietly(job, COMMAND("rm", "--force", "--time=0", "--volumes", "--", name));
}

static const char *state_of(const char *status) {
    if (!strcmp(status, "running")) return "running";
    int stopped = !strcmp(status, "created") || !strcmp(status, "stopped") || !strcmp(status, "exited");
    return stopped ? "stopped" : "other";
}

static json_t *list_containers(job *job, json_t *request) {
    json_t *command = COMMAND("ps", "--all", "--format=json"), *one;
    ADD(command, "--filter=label=%s%s%s", TEXT(request, "label"), AT(request, "value") ? "=" : "",
        TEXT(request, "value"));
    json_auto_t *found = query(job, command);
    if (!found) return NULL;
    json_t *containers = json_array();
    size_t i;
    json_array_foreach(found, i, one) json_array_append_new(
        containers, json_pack("{s:s, s:O*, s:s}",
                              "name", text(json_array_get(AT(one, "Names"), 0)),
                              "labels", AT(one, "Labels"),
                              "state", state_of(TEXT(one, "State"))));
    return json_pack("{s:o}", "containers", containers);
}

static json_t *inspect_container(job *job, json_t *request) {
    json_auto_t *found = inspect(job, "container", TEXT(request, "name"));
    if (!found) return NULL;
    json_t *networks = json_array(), *ports = json_array(), *value, *binding;
    const char *key, *state = state_of(TEXT(found, "State", "Status"));
    size_t i;
    json_object_foreach(AT(found, "NetworkSettings", "Networks"), key, value) json_array_append_new(
        networks, json_pack("{s:s, s:s*, s:s*}",
                            "network", key,
                            "ipv4", unless_empty(TEXT(value, "IPAddress")),
                            "ipv6", unless_empty(TEXT(value, "GlobalIPv6Address"))));
    json_object_foreach(AT(found, "NetworkSettings", "Ports"), key, value) {
        const char *slash = strchr(key, '/'); /* "6443/tcp" */
        json_array_foreach(value, i, binding) json_array_append_new(
            ports, json_pack("{s:s*, s:i, s:i, s:s}",
                             "host_address", unless_empty(TEXT(binding, "HostIp")),
                             "host_port", atoi(TEXT(binding, "HostPort")),
                             "container_port", atoi(key),
                             "protocol", slash ? slash + 1 : "tcp"));
    }
    return json_pack("{s:s, s:O*, s:o, s:o, s:O}",
                     "state", state,
                     "exit_code", strcmp(state, "stopped") ? NULL : AT(found, "State", "ExitCode"),
                     "networks", networks, "ports", ports, "report", found);
}

/* Runs a command whose errors go to the caller, and returns its status or -1. */
static int run_on(job *job, const char *container, json_t *command, int errors) {
    int status = run_status(job, command, job->call->input, job->call->output, errors);
    if (status != 125) return status;
    /* That is podman's status for a missing container, but a command may have it too. */
    json_auto_t *found = inspect(job, "container", container);
    return found ? status : -1;
}

static json_t *container_logs(job *job, json_t *request) {
    const char *name = TEXT(request, "name");
    int status = run_on(job, name, COMMAND("logs", "--", name), job->call->output);
    if (status > 0) fail(job, "other", json_sprintf("podman logs failed with status %d", status));
    return status == 0 ? json_object() : NULL;
}

static json_t *exec(job *job, json_t *request) {
    const char *name = TEXT(request, "container");
    /* With no detach keys, every byte of the input is data. */
    json_t *command = COMMAND("exec", "--interactive", "--detach-keys=", "--", name);
    json_array_extend(command, AT(request, "command"));
    int status = run_on(job, name, command, job->call->errors);
    return status < 0 ? NULL : json_pack("{s:i}", "code", status);
}

/* The boundary */

static const struct method {
    const char *name;
    json_t *(*run)(job *job, json_t *request);
} methods[] = {
    {"engine.probe", probe},
    {"engine.info", info},
    {"image.inspect", inspect_image},
    {"image.pull", pull_image},
    {"image.save", save_image},
    {"image.load", load_image},
    {"image.remove", remove_image},
    {"network.ensure", ensure_network},
    {"network.remove", remove_network},
    {"container.create", create_container},
    {"container.start", start_container},
    {"container.stop", stop_container},
    {"container.remove", remove_container},
    {"container.list", list_containers},
    {"container.inspect", inspect_container},
    {"container.logs", container_logs},
    {"container.exec", exec},
    {NULL, NULL},
};

static const struct method *method_called(rekind_bytes name) {
    for (const struct method *method = methods; method->name; method++)
        if (strlen(method->name) == name.len && !memcmp(method->name, name.ptr, name.len))
            return method;
    return NULL;
}

static int32_t on_call(void *instance, const rekind_call *call) {
    (void)instance;
    const struct method *method = method_called(call->method);
    if (!method) return REKIND_UNSUPPORTED;

    job job = {call, NULL};
    json_error_t fault;
    json_auto_t *request = json_loadb((const char *)call->request.ptr, call->request.len, 0, &fault);
    json_auto_t *result = request ? method->run(&job, request)
                                  : fail(&job, "invalid", json_string(fault.text));
    json_auto_t *error = job.error;
    if (!result && poll(&(struct pollfd){call->cancel, POLLIN, 0}, 1, 0) > 0) return REKIND_CANCELLED;

    char *reply = json_dumps(result ? result : error, JSON_COMPACT);
    if (reply) call->reply(call->context, (rekind_bytes){(const uint8_t *)reply, strlen(reply)});
    free(reply);
    return result ? REKIND_OK : REKIND_ERROR;
}

/* This provider keeps no state, so it needs no instance. */
static int32_t on_open(const rekind_call *call, void **instance) {
    (void)call;
    *instance = NULL;
    return REKIND_OK;
}

static void on_close(void *instance) { (void)instance; }

const rekind_provider *rekind_provider_v1(const rekind_host *host) {
    (void)host;
    static const rekind_provider provider = {
        .size = sizeof provider,
        .abi_version = REKIND_ABI_VERSION,
        .manifest = REKIND_LITERAL("{\"name\": \"example_c\", \"version\": \"1.0.0\", "
                                   "\"protocol\": \"" REKIND_PROTOCOL "\", "
                                   "\"capabilities\": [\"parallel-start\"]}"),
        .open = on_open,
        .call = on_call,
        .close = on_close,
    };
    return &provider;
}
