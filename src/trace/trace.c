#include "trace/trace.h"

#include "trace/parts.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static ms_status read_header(ms_trace *trace, int fd, bool expected, ms_error *err)
{
    ms_file_header *header = &trace->header;
    size_t got = ms_read_settled(fd, header, sizeof *header, 0);
    bool ours = memcmp(header->magic, MS_TRACE_MAGIC, sizeof header->magic) == 0;
    if (!ours && !expected)
        return ms_fail(
            err, MS_ERR_FORMAT,
            "%s: %s; give the folder that `memscope run` made, a " MS_TRACE_SUFFIX
            " file in it, an msMemScope dump, a memory snapshot or a torch.profiler trace",
            trace->path, got ? "not a memscope trace" : "an empty file, not a memscope trace");
    if (ours && header->version > MS_TRACE_VERSION)
        return ms_fail(err, MS_ERR_VERSION,
                       "%s: trace format version %u is newer than this memscope reads (%d), unless "
                       "its header is damaged there; upgrade memscope",
                       trace->path, header->version, MS_TRACE_VERSION);
    for (ms_word word = 0; word < MS_WORDS; word++) {
        uint64_t value = ms_word_value(header->words[word]);
        if (header->words[word] == ms_word_pack(value))
            trace->words[word] = value;
        else
            ms_damage_add(&trace->damage, sizeof value, UINT64_MAX);
    }
    trace->identified = got == sizeof *header && header->crc == ms_file_header_crc(header);
    if (!trace->identified || !ours || !header->version)
        ms_damage_add(&trace->damage,
                      trace->identified ? offsetof(ms_file_header, words) : sizeof *header,
                      UINT64_MAX);
    if (!trace->identified)
        memset(&header->self, 0, sizeof *header - offsetof(ms_file_header, self));
    trace->damage.cut = got < sizeof *header;
    header->boot_id[sizeof header->boot_id - 1] = '\0';
    header->host[sizeof header->host - 1] = '\0';
    header->command[sizeof header->command - 1] = '\0';
    return MS_OK;
}

static int by_stream(const void *left, const void *right)
{
    const ms_chunk *a = left, *b = right;
    if (a->stream != b->stream)
        return MS_ORDER(a->stream, b->stream);
    return a->part != b->part ? MS_ORDER(a->part, b->part) : MS_ORDER(a->offset, b->offset);
}

/* After the parts, so that a running job has defined all that their events cite. */
static ms_status index_first_file(ms_trace *trace, int fd, ms_error *err)
{
    uint64_t written = trace->words[MS_WORD_LENGTH], word = 0;
    if (trace->parts.count && written &&
        ms_read_settled(fd, &word, sizeof word, offsetof(ms_file_header, words[MS_WORD_LENGTH])) &&
        word == ms_word_pack(ms_word_value(word)))
        written = ms_word_value(word);
    struct stat file; /* after the header: a running job's file is never shorter than it says */
    if (fstat(fd, &file) != 0)
        return MS_OK;
    trace->size_bytes += (uint64_t)file.st_size;
    size_t kept = trace->chunks.count;
    uint64_t from_ns = trace->damage.from_ns;
    MS_TRY(ms_index_chunks(
        trace, fd, (ms_extent){.written_bytes = written, .size_bytes = (uint64_t)file.st_size},
        err));
    if (!trace->folded_part)
        return MS_OK;
    for (size_t i = kept; i < trace->chunks.count; i++) /* the checkpoint has its events */
        if (trace->chunks.items[i].stream == MS_DEFINITION_STREAM)
            trace->chunks.items[kept++] = trace->chunks.items[i];
    trace->chunks.count = kept;
    trace->damage.from_ns = from_ns;
    return MS_OK;
}

static ms_status open_trace(ms_trace *trace, const char *path, bool expected, uint64_t last_part,
                            ms_error *err)
{
    int fd = -1;
    trace->damage.from_ns = UINT64_MAX;
    if (!(trace->path = strdup(path)))
        return ms_out_of_memory(err);
    MS_TRY(ms_open_for_reading(path, &fd, err));
    ms_status status = read_header(trace, fd, expected, err);
    if (status == MS_OK)
        status = ms_index_parts(trace, last_part, err);
    if (status == MS_OK)
        status = index_first_file(trace, fd, err);
    close(fd);
    MS_SORT(trace->chunks, by_stream);
    return status;
}

ms_status ms_trace_open(ms_trace *trace, const char *path, bool expected, ms_error *err)
{
    return open_trace(trace, path, expected, UINT64_MAX, err);
}

ms_status ms_trace_open_through(ms_trace *trace, const char *path, uint64_t last_part,
                                ms_error *err)
{
    return open_trace(trace, path, true, last_part, err);
}

ms_status ms_trace_reopen(ms_trace *trace, const ms_trace *earlier, ms_error *err)
{
    ms_full_chunks known = {.trace = earlier};
    bool ok = ms_list_full_chunks(&known);
    trace->known = &known;
    ms_status status = ok ? ms_trace_open(trace, earlier->path, true, err) : ms_out_of_memory(err);
    trace->known = NULL;
    ms_map_clear(&known.numbers);
    return status;
}

void ms_trace_close(ms_trace *trace)
{
    ms_drop_parts(trace);
    free(trace->path);
    free(trace->not_utf8);
    free(trace->copy_warning);
    free(trace->chunks.items);
    *trace = (ms_trace){0};
}
