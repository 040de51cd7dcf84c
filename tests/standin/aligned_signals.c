// QEMU enters an x86-64 signal handler with a misaligned stack, on which Python crashes.
// Preloaded, this aligns the stack as the kernel would, and then calls the program's own SIGILL handler.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>

static void (*handler)(int, siginfo_t *, void *);

__attribute__((force_align_arg_pointer)) static void aligned(int number, siginfo_t *info, void *context) {
  handler(number, info, context);
}

int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  int (*real)(int, const struct sigaction *, struct sigaction *) = dlsym(RTLD_NEXT, "sigaction");
  if (number != SIGILL || !action || !(action->sa_flags & SA_SIGINFO) || action->sa_sigaction == aligned)
    return real(number, action, old);
  struct sigaction wrapped = *action;
  handler = action->sa_sigaction;
  wrapped.sa_sigaction = aligned;
  return real(number, &wrapped, old);
}
