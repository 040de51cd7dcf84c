/* Preloaded, it answers quotactl_fd as a kernel does for a user with a limit of 1 GiB, all but 1 MiB of it used. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/quota.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number != SYS_quotactl_fd || (unsigned)b != QCMD((unsigned)Q_GETQUOTA, USRQUOTA))
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
  *(struct if_dqblk *)d = (struct if_dqblk){.dqb_bhardlimit = (1 << 30) / QIF_DQBLKSIZE, .dqb_curspace = 1023 << 20};
  return 0;
}
