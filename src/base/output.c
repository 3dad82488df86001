#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* An unnamed draft needs an open descriptor, so a group keeps at most MAX_NAMELESS of them. */
enum { FOLDER_MODE = 0750, MAX_NAMELESS = 128, COPY_BYTES = 1 << 16 };

/* A draft is the temporary file that holds an output until it is complete. */
typedef struct ms_draft {
    int fd;      /* -1 once it has a hidden name and is complete */
    int lent_fd; /* see ms_output_lend; else -1 */
    bool append, in_place;
    char *path, *hidden;
    ms_cleanup *cleanup; /* of `hidden` */
} draft;

static _Thread_local ms_output_group *current_group;

static void drop(draft *self)
{
    ms_cleanup_run(self->cleanup);
    if (self->fd >= 0)
        close(self->fd);
    if (self->lent_fd >= 0)
        close(self->lent_fd);
    free(self->path);
    free(self->hidden);
    free(self);
}

/* The nearest folder above the absolute `path` that exists. False if that is not the file's own. */
static bool find_folder(const char *path, char folder[PATH_MAX])
{
    snprintf(folder, PATH_MAX, "%s", path);
    for (bool own = true;; own = false) {
        char *slash = strrchr(folder, '/');
        slash[slash == folder] = '\0';
        if (slash == folder || access(folder, F_OK) == 0)
            return own;
    }
}

static bool link_descriptor(int fd, const char *path)
{
    char source[32];
    snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

/* Give a draft a hidden name. If it has no file yet, create one with `mode`. */
static bool name_hidden(draft *self, unsigned mode)
{
    char folder[PATH_MAX], name[PATH_MAX + 64];
    static _Thread_local unsigned counter;
    find_folder(self->path, folder);
    bool made = false;
    ms_defer_signals();
    do {
        snprintf(name, sizeof name, "%s/.memscope-%d-%u.part", folder, getpid(), counter++);
        made = self->fd >= 0
                   ? link_descriptor(self->fd, name)
                   : (self->fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode)) >= 0;
    } while (!made && errno == EEXIST);
    if (made && !((self->hidden = strdup(name)) && (self->cleanup = ms_cleanup_add(name)))) {
        unlink(name);
        made = false;
    }
    ms_resume_signals();
    return made;
}

/* False if the draft cannot be given the owner, the mode and the access list of the old file. */
static bool copy_permissions(const draft *self, const struct stat *old)
{
    static const char key[] = "system.posix_acl_access";
    char list[4096];
    struct stat new;
    if (fstat(self->fd, &new) != 0 || ((new.st_uid != old->st_uid || new.st_gid != old->st_gid) &&
                                       fchown(self->fd, old->st_uid, old->st_gid) != 0))
        return false;
    ssize_t length = getxattr(self->path, key, list, sizeof list);
    if (length < 0)
        fremovexattr(self->fd, key); /* one that came from the folder */
    return (length < 0 || fsetxattr(self->fd, key, list, (size_t)length, 0) == 0) &&
           fchmod(self->fd, old->st_mode & 0777) == 0;
}

static bool create(draft *self, unsigned mode)
{
    char folder[PATH_MAX];
    struct stat old;
    bool exists = stat(self->path, &old) == 0;
    mode = exists ? 0600 : mode;
    find_folder(self->path, folder);
    if (!self->append && access("/proc/self/fd", X_OK) == 0)
        self->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (self->append || (self->fd < 0 && !name_hidden(self, mode))) {
        /* The user may be allowed to write the file, and not its folder. */
        FILE *elsewhere = self->append || (exists && errno == EACCES) ? tmpfile() : NULL;
        self->fd = elsewhere ? fcntl(fileno(elsewhere), F_DUPFD_CLOEXEC, 0) : -1;
        if (elsewhere)
            fclose(elsewhere);
        self->in_place = true;
        return self->fd >= 0;
    }
    self->in_place = exists && !copy_permissions(self, &old);
    return true;
}

static int open_stream(const ms_output_target *target)
{
    if (target->descriptor < 0)
        return open(target->path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
    fflush(stdout);
    return fcntl(target->descriptor, F_DUPFD_CLOEXEC, 0);
}

static int open_draft(ms_output *output, const ms_output_target *target, unsigned mode)
{
    draft *self = output->draft = malloc(sizeof *self);
    if (!self)
        return -1;
    *self = (draft){.fd = -1,
                    .lent_fd = -1,
                    .append = target->method == MS_WRITE_APPEND,
                    .path = strdup(target->path)};
    return self->path && create(self, mode) ? fcntl(self->fd, F_DUPFD_CLOEXEC, 0) : -1;
}

static ms_status open_output(ms_output *output, const char *path, ms_output_kind kind,
                             unsigned mode, ms_error *err)
{
    ms_output_target target;
    char folder[PATH_MAX];
    MS_TRY(ms_output_find_target(path, kind, &target, err));
    if (kind != MS_OUTPUT_OWN && !find_folder(target.path, folder)) {
        errno = ENOENT;
        return ms_cannot_write(path, err);
    }
    snprintf(output->path, PATH_MAX, "%s", path);
    output->draft = NULL;
    output->is_appended = target.method == MS_WRITE_APPEND;
    int fd =
        target.method == MS_WRITE_STREAM ? open_stream(&target) : open_draft(output, &target, mode);
    if (fd >= 0 && (output->file = fdopen(fd, "w")))
        return MS_OK;
    ms_status status = ms_cannot_write(path, err);
    if (fd >= 0)
        close(fd);
    if (output->draft)
        drop(output->draft);
    return status;
}

ms_status ms_output_open_as(ms_output *output, const char *path, ms_output_kind kind, ms_error *err)
{
    return open_output(output, path, kind, 0666, err);
}

ms_status ms_output_open(ms_output *output, const char *path, unsigned mode, ms_error *err)
{
    return open_output(output, path, MS_OUTPUT_OWN, mode, err);
}

ms_status ms_output_lend(ms_output *output,
                         ms_status (*open_by_name)(const char *path, void *state, ms_error *err),
                         void *state, int *fd, ms_error *err)
{
    if (!output->draft)
        return ms_fail(err, MS_ERR_IO, "%s: is no plain file; choose another path", output->path);
    draft lent = {.fd = -1, .path = output->draft->path};
    ms_status status = name_hidden(&lent, 0600) ? open_by_name(lent.hidden, state, err)
                                                : ms_cannot_write(output->path, err);
    ms_cleanup_run(lent.cleanup);
    free(lent.hidden);
    *fd = output->draft->lent_fd = lent.fd;
    return status;
}

/* With `release`, the source gives up its room as it is copied, so that none is needed twice. */
static bool copy_contents(int from, int to, bool release)
{
    char bytes[COPY_BYTES];
    ssize_t count = 0;
    for (off_t at = 0; (count = pread(from, bytes, sizeof bytes, at)) > 0; at += count) {
        if (release)
            fallocate(from, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, count);
        for (ssize_t done = 0, more = 0; done < count; done += more)
            if ((more = write(to, bytes + done, (size_t)(count - done))) < 0)
                return false;
    }
    return count == 0;
}

/* Used where a rename would lose the file's owner or earlier contents. Reserves the space first.
 * */
static bool write_in_place(const draft *self)
{
    struct stat old, new;
    int fd = open(self->path, O_WRONLY | O_CLOEXEC | (self->append ? O_APPEND : 0));
    if (fd < 0)
        return false;
    bool began =
        fstat(fd, &old) == 0 && fstat(self->fd, &new) == 0 &&
        (fallocate(fd, FALLOC_FL_KEEP_SIZE, self->append ? old.st_size : 0, new.st_size) == 0 ||
         (errno != ENOSPC && errno != EDQUOT));
    bool done = began && copy_contents(self->fd, fd, false);
    int error = errno;
    if (began && done != self->append && ftruncate(fd, done ? new.st_size : old.st_size) != 0)
        done = false;
    errno = error;
    return close(fd) == 0 && done;
}

static void note_created(ms_output_group *group, const char *path)
{
    ms_cleanup *cleanup = group ? ms_cleanup_add(path) : NULL;
    if (cleanup && !MS_PUSH(group->created, cleanup))
        ms_cleanup_cancel(cleanup);
}

/* Errors are ignored here: the next use of `path` reports them. */
static void make_folders(ms_output_group *group, const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(folder, FOLDER_MODE) == 0)
            note_created(group, folder);
    }
}

/* SQLite would apply the logs of the database that is replaced to the new one. */
static void remove_logs(const char *path)
{
    static const char *const suffixes[] = {"-wal", "-shm", "-journal"};
    for (size_t i = 0; i < MS_COUNT(suffixes); i++) {
        char name[PATH_MAX + 16];
        snprintf(name, sizeof name, "%s%s", path, suffixes[i]);
        unlink(name);
    }
}

static bool publish(ms_output_group *group, draft *self)
{
    if (self->lent_fd >= 0)
        remove_logs(self->path);
    if (self->in_place)
        return write_in_place(self);
    bool is_new = access(self->path, F_OK) != 0;
    if (is_new)
        make_folders(group, self->path);
    if (self->hidden || !is_new || !link_descriptor(self->fd, self->path)) {
        if (!self->hidden && !name_hidden(self, 0))
            return false;
        if (rename(self->hidden, self->path) != 0) /* EBUSY: it is mounted into a container */
            return errno == EBUSY && self->fd >= 0 && write_in_place(self);
        ms_cleanup_cancel(self->cleanup);
        self->cleanup = NULL;
    }
    if (is_new)
        note_created(group, self->path);
    return true;
}

static bool add_to_group(ms_output_group *group, draft *self)
{
    if (group->drafts.count >= MAX_NAMELESS && !self->in_place) {
        if (!self->hidden && !name_hidden(self, 0))
            return false;
        close(self->fd);
        self->fd = -1;
    }
    return MS_PUSH(group->drafts, self);
}

ms_status ms_output_close(ms_output *output, ms_status status, ms_error *err)
{
    draft *self = output->draft;
    int error = ferror(output->file) ? errno ? errno : EIO : 0;
    if (status == MS_OK && self && self->lent_fd >= 0 &&
        !copy_contents(self->lent_fd, self->fd, true))
        error = errno;
    if (fclose(output->file) != 0)
        error = errno;
    if ((errno = error))
        status = ms_cannot_write(output->path, err);
    if (!self)
        return status;
    ms_output_group own;
    ms_output_begin_group(&own);
    if (status == MS_OK && !add_to_group(current_group, self))
        status = ms_cannot_write(output->path, err);
    if (status != MS_OK)
        drop(self);
    return ms_output_end_group(&own, status, err);
}

void ms_output_begin_group(ms_output_group *group)
{
    *group = (ms_output_group){0};
    if (!current_group)
        current_group = group;
}

ms_status ms_output_end_group(ms_output_group *group, ms_status status, ms_error *err)
{
    if (group != current_group)
        return status;
    current_group = NULL;
    ms_defer_signals();
    for (size_t i = 0; i < group->drafts.count; i++) {
        if (status == MS_OK && !publish(group, group->drafts.items[i]))
            status = ms_cannot_write(group->drafts.items[i]->path, err);
        drop(group->drafts.items[i]);
    }
    for (size_t i = group->created.count; i-- > 0;)
        (status == MS_OK ? ms_cleanup_cancel : ms_cleanup_run)(group->created.items[i]);
    ms_resume_signals();
    free((void *)group->drafts.items);
    free((void *)group->created.items);
    return status;
}

static bool make_link(const char *source, int fd, const char *path)
{
    ms_defer_signals();
    bool is_new = unlink(path) != 0;
    if (is_new)
        make_folders(current_group, path);
    bool linked = source ? link(source, path) == 0 : link_descriptor(fd, path);
    if (linked && is_new)
        note_created(current_group, path);
    ms_resume_signals();
    return linked;
}

bool ms_output_link(const char *source, const char *path)
{
    return ms_is_same_file(source, path) ||
           (access(source, F_OK) == 0 && make_link(source, -1, path));
}

bool ms_output_link_closed(const char *closed, const char *path)
{
    const char *name = strrchr(closed, '/');
    for (size_t i = current_group && name ? current_group->drafts.count : 0; i-- > 0;) {
        const draft *each = current_group->drafts.items[i];
        if (strcmp(strrchr(each->path, '/'), name) == 0)
            return make_link(each->hidden, each->fd, path);
    }
    return ms_output_link(closed, path);
}
