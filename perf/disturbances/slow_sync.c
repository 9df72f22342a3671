// Preloaded into a broker, makes each sync of a file take DELAY_MICROSECONDS longer.
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file) {
    usleep(DELAY_MICROSECONDS);
    return syscall(SYS_fdatasync, file);
}
