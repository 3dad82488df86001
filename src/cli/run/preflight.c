#include "cli/run/preflight.h"

#include "launcher/errors.h"

#include <linux/magic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

const char *ms_disk_warning(const char *folder)
{
    enum {
        LUSTRE = 0x0BD00BD0,
        FUSE = 0x65735546,
        GPFS = 0x47504653,
        CEPH = 0x00C36400,
        BEEGFS = 0x19830326,
    };
    struct statfs disk;
    switch (statfs(folder, &disk) == 0 ? (uint32_t)disk.f_type : 0) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return "lies in memory, which traces would take from the job";
    case NFS_SUPER_MAGIC:
    case LUSTRE:
    case FUSE:
    case GPFS:
    case CEPH:
    case BEEGFS:
    case 0xFF534D42: /* CIFS */
    case 0xFE534D42: /* SMB2 */
        return "is on a network file system, which may stall the job";
    default:
        return NULL;
    }
}

/* The loader then drops LD_PRELOAD, for its children too. A static program passes it on. */
static bool gains_privileges(const char *program)
{
    struct stat file;
    return stat(program, &file) == 0 &&
           ((file.st_mode & S_ISUID && file.st_uid != getuid()) ||
            (file.st_mode & S_ISGID && file.st_gid != getgid()) ||
            (getuid() && getxattr(program, "security.capability", NULL, 0) > 0));
}

void ms_print_preflight_notes(const char *program, const char *folder)
{
    const char *caution = ms_disk_warning(folder);
    if (gains_privileges(program))
        ms_complain(0,
                    "note: %s gains privileges (setuid, setgid or capabilities), so neither it nor "
                    "its children will be recorded; let it start `memscope run` instead",
                    program);
    if (caution)
        ms_complain(0, "note: %s %s; to avoid that, " MS_LOCAL_DISK_ADVICE, folder, caution);
}
