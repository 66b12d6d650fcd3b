# Needs Linux, a C compiler and Jansson (Debian: libjansson-dev).
OUT ?= .
CFLAGS ?= -O2 -Wall -Wextra

$(OUT)/librekind_provider_example_c.so: provider.c podman.c podman.h rekind_provider.h
	$(CC) $(CFLAGS) -shared -fPIC -fvisibility=hidden -o $@ $(filter %.c,$^) -ljansson
