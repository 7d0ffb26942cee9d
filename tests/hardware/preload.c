/* Preloaded, this hands each SCSI command and direct read on a file named *.disk to the test
 * process, which plays the disk (firmware.py). A SCSI command on anything else is refused. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <scsi/sg.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

struct question { int pid; unsigned char command[16]; char path[1024]; };
struct answer { unsigned char sense_length, sense[31], data[4096]; };

static int is_fake(int descriptor, char *path) {
    char link[64];
    struct stat about;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, 1023);
    return length > 5 && !strcmp(path + length - 5, ".disk")
        && !fstat(descriptor, &about) && S_ISREG(about.st_mode);
}

/* Returns the number of data bytes, or -1 if the disk has gone. */
static int ask(struct question *question, struct answer *answer) {
    struct sockaddr_un address = {AF_UNIX};
    const char *name = getenv("FAKE_DISKS");
    strcpy(address.sun_path + 1, name);
    int channel = socket(AF_UNIX, SOCK_SEQPACKET, 0), length = -1;
    question->pid = getpid();
    if (!connect(channel, (void *)&address, sizeof address.sun_family + 1 + strlen(name))
        && send(channel, question, sizeof *question, 0) > 0)
        length = recv(channel, answer, sizeof *answer, 0);
    close(channel);
    return length < 32 ? -1 : length - 32;
}

static int scsi(int descriptor, sg_io_hdr_t *io) {
    struct question question = {0};
    struct answer answer;
    if (!is_fake(descriptor, question.path) || io->interface_id != 'S') return errno = EPERM, -1;
    memcpy(question.command, io->cmdp, io->cmd_len < 16 ? io->cmd_len : 16);
    int length = ask(&question, &answer);
    if (length < 0) return errno = ENODEV, -1;
    if (length > (int)io->dxfer_len) length = io->dxfer_len;
    memcpy(io->dxferp, answer.data, length);
    io->resid = io->dxfer_len - length;
    io->sb_len_wr = answer.sense_length < io->mx_sb_len ? answer.sense_length : io->mx_sb_len;
    memcpy(io->sbp, answer.sense, io->sb_len_wr);
    int check_condition = answer.sense_length > 0;
    io->status = 2 * check_condition;
    io->driver_status = 8 * check_condition;
    io->masked_status = io->info = check_condition;
    io->host_status = 0;
    return 0;
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (request == SG_IO) return scsi(descriptor, argument);
    return ((int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl"))(descriptor, request, argument);
}

ssize_t preadv64v2(int descriptor, const struct iovec *into, int count, off64_t offset, int flags) {
    static __typeof__(preadv64v2) *next;
    if (fcntl(descriptor, F_GETFL) & O_DIRECT) {
        struct question question = {.command = {0x28}}; /* READ (10) */
        struct answer answer;
        if (is_fake(descriptor, question.path) && (ask(&question, &answer) < 0 || answer.sense_length))
            return errno = EIO, -1;
    }
    if (!next) next = dlsym(RTLD_NEXT, "preadv64v2");
    return next(descriptor, into, count, offset, flags);
}
