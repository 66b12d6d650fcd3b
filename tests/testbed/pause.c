/* Holds a pod's namespaces open. As process 1 of a shared PID namespace it also reaps orphans. */
#include <signal.h>
#include <unistd.h>

static void leave(int number) {
  (void)number;
  _exit(0);
}

int main(int count, char **arguments) {
  (void)arguments;
  /* kubeadm's health check before an upgrade asks for the version, and waits for the end. */
  if (count > 1) return 0;
  signal(SIGINT, leave);
  signal(SIGTERM, leave);
  signal(SIGCHLD, SIG_IGN);
  for (;;) pause();
}
