#include "report/source.h"

#include "codec/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SOURCE_BYTES = 16 << 20, MAX_QUOTED_CHARACTERS = 100 };

const char *ms_short_path(const char *file)
{
    char here[PATH_MAX];
    const char *path = ms_within_packages(file);
    size_t length = !path && getcwd(here, sizeof here) ? strlen(here) : 0;
    if (length && strncmp(file, here, length) == 0 && file[length] == '/')
        return file + length + 1;
    return path ? path : file;
}

void ms_put_location(FILE *out, const ms_frame *frame)
{
    if (!frame) {
        fputs("(no Python stack)", out);
        return;
    }
    ms_put_text(out, ms_short_path(frame->file), 0);
    if (frame->line)
        fprintf(out, ":%" PRIu64, frame->line);
}

void ms_put_stack(FILE *out, const ms_stack *stack, int indent)
{
    for (size_t i = 0; i < stack->depth; i++) {
        fprintf(out, "%*s| ", indent, "");
        ms_put_location(out, stack->frames[i]);
        fputs(" in ", out);
        ms_put_text(out, stack->frames[i]->function, MAX_QUOTED_CHARACTERS);
        fputc('\n', out);
    }
}

/* A trace names any path it likes, so only a regular file of modest size is read. */
static char *read_source(const char *path, struct stat *file)
{
    if (*path != '/' || stat(path, file) != 0 || !S_ISREG(file->st_mode) ||
        file->st_size > MAX_SOURCE_BYTES)
        return NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char *text = fd < 0 ? NULL : calloc((size_t)file->st_size + 1, 1);
    if (text)
        ms_read_at(fd, text, (size_t)file->st_size, 0);
    if (fd >= 0)
        close(fd);
    return text;
}

/* Lines end as Python has them: at LF, CRLF or CR. */
ms_piece ms_source_line(ms_source *source, const char *path, uint64_t number)
{
    if (source->path != path) {
        struct stat file = {0};
        free(source->text);
        source->path = path;
        source->text = read_source(path, &file);
        source->changed_ns =
            (uint64_t)file.st_mtim.tv_sec * 1000000000U + (uint64_t)file.st_mtim.tv_nsec;
    }
    const char *text = source->text && number ? source->text : "";
    text += strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    for (; number > 1 && *text; number--) {
        text += strcspn(text, "\r\n");
        text += text[0] == '\r' && text[1] == '\n' ? 2 : *text != '\0';
    }
    return (ms_piece){*text ? text : NULL, strcspn(text, "\r\n")};
}

static void put_frame(FILE *out, const ms_process *process, const ms_frame *frame, int indent)
{
    ms_put_location(out, frame);
    if (frame && strcmp(frame->function, "<module>") != 0) {
        fputs(" in ", out);
        ms_put_text(out, frame->function, MAX_QUOTED_CHARACTERS);
    }
    ms_source source = {0};
    ms_piece found = frame ? ms_source_line(&source, frame->file, frame->line) : (ms_piece){0};
    if (found.bytes)
        source.text[found.bytes + found.length - source.text] = '\0';
    const char *line = found.bytes ? found.bytes + strspn(found.bytes, " \t\f") : "";
    if (*line) {
        if (ms_source_is_newer(&source, process))
            fputs(" (the file has changed since)", out);
        fprintf(out, "\n%*s", indent + 2, "");
        ms_put_text(out, line, MAX_QUOTED_CHARACTERS);
    }
    fputc('\n', out);
    free(source.text);
}

void ms_put_place(FILE *out, const ms_process *process, ms_place place, int indent)
{
    put_frame(out, process, place.site, indent);
    if (place.origin != place.site) {
        fprintf(out, "%*s-> ", indent, "");
        put_frame(out, process, place.origin, indent + 3);
    }
}
