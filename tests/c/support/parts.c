#include "parts.h"

#include "fold/fold.h"
#include "properties.h"
#include "runs.h"
#include "scratch.h"

byte_vector read_whole(const char *path)
{
    byte_vector bytes = {0};
    FILE *file = fopen(path, "rb");
    REQUIRE(file && MS_EXTEND(bytes, ms_file_bytes(path)) && bytes.items);
    REQUIRE(fread(bytes.items, 1, bytes.count, file) == bytes.count && fclose(file) == 0);
    return bytes;
}

static void save_part(const ms_trace *trace, ms_checkpoint_buffer *image, uint64_t number)
{
    char path[PATH_MAX];
    ms_checkpoint_buffer_finish(image, trace->header.crc, number, MS_STEPS_NONE);
    *(ms_part_header *)image->bytes.items =
        ms_part_header_of(trace->header.crc, number, image->bytes.count, MS_PART_CONTINUED);
    write_file(ms_part_path(path, trace->path, number), image->bytes.items, image->bytes.count);
    free(image->bytes.items);
}

static void empty_first_file(const ms_trace *trace)
{
    byte_vector file = read_whole(trace->path);
    for (const ms_chunk *chunk = trace->chunks.items;
         chunk < trace->chunks.items + trace->chunks.count; chunk++)
        if (chunk->stream != MS_DEFINITION_STREAM)
            ((ms_chunk_header *)(file.items + chunk->offset))->commit = chunk->seed;
    ((ms_file_header *)file.items)->words[MS_WORD_FLAGS] =
        ms_word_pack(trace->words[MS_WORD_FLAGS] | MS_FLAG_CONTINUED);
    write_file(trace->path, file.items, file.count);
    free(file.items);
}

static ms_reader *open_events(ms_trace *trace)
{
    ms_error err;
    ms_reader *reader = NULL;
    REQUIRE(ms_reader_open(trace, &trace->damage, &reader, &err) == MS_OK);
    return reader;
}

void split_into_parts(const char *path, uint64_t count, dice *random)
{
    ms_error err;
    ms_trace trace = {0};
    REQUIRE(ms_trace_open(&trace, path, true, &err) == MS_OK);
    uint64_t left = 0;
    uint32_t tid = 0;
    ms_reader *reader = open_events(&trace);
    while (ms_next_event(reader, &tid))
        left++;
    ms_reader_close(reader);
    REQUIRE(left >= count);
    reader = open_events(&trace);
    for (uint64_t part = 1; part <= count; part++) {
        uint64_t later = count - part,
                 length =
                     later ? roll_between(random, 1, MS_MIN(left - later, 2 * left / (later + 1)))
                           : left;
        ms_checkpoint_buffer image = {.max_bytes = UINT64_MAX, .first_chunk_at = MS_ALIGN_BYTES};
        for (left -= length; length > 0; length--) {
            const ms_event *event = ms_next_event(reader, &tid);
            ms_checkpoint_buffer_add(&image, tid, *event);
        }
        save_part(&trace, &image, part);
    }
    ms_reader_close(reader);
    char name[PATH_MAX];
    ms_part_header open[MS_ALIGN_BYTES / sizeof(ms_part_header) + 1] = {
        ms_part_header_of(trace.header.crc, count + 1, MS_ALIGN_BYTES, 0)};
    write_file(ms_part_path(name, path, count + 1), open, MS_ALIGN_BYTES);
    empty_first_file(&trace);
    ms_trace_close(&trace);
}

static void set_facts(const char *path, uint64_t facts)
{
    FILE *file = fopen(path, "r+b");
    REQUIRE(file && fseek(file, offsetof(ms_file_header, words[MS_WORD_FLAGS]), SEEK_SET) == 0);
    REQUIRE(fwrite(&(uint64_t){ms_word_pack(facts)}, 8, 1, file) == 1 && fclose(file) == 0);
}

void fold_through(const char *path, uint64_t last_part, uint64_t max_bytes)
{
    enum { STEP_FACTS = (2 << MS_STEPS_EXPLICIT) - 2 };
    ms_error err;
    ms_trace trace = {0};
    REQUIRE(ms_trace_open_through(&trace, path, last_part, &err) == MS_OK);
    uint64_t facts = trace.words[MS_WORD_FLAGS],
             known =
                 (facts & ~(uint64_t)STEP_FACTS) | (1U << trace.folded_step_key % 8 & STEP_FACTS);
    ms_reader *reader = open_events(&trace);
    uint32_t tid = 0;
    for (const ms_event *event; (event = ms_next_event(reader, &tid));)
        known |= event->kind == MS_EVENT_STEP ? 1U << event->fields[0] % 8 & STEP_FACTS : 0;
    ms_reader_close(reader);
    ms_trace_close(&trace);
    set_facts(path, known);
    ms_checkpoint_buffer image = {0};
    if (ms_fold_trace(path, last_part, max_bytes, &image, &err) != MS_OK ||
        ms_commit_fold(path, last_part, &image, &err) != MS_OK)
        requirement_failed(__FILE__, __LINE__, err.text);
    free(image.bytes.items);
    set_facts(path, facts);
}

/* Each four bytes change one field of one event, or leave the event out. */
static void rewrite_checkpoint(const char *path, const uint8_t *bytes, size_t count)
{
    ms_error err;
    ms_trace trace = {0};
    REQUIRE(ms_trace_open_through(&trace, path, 0, &err) == MS_OK);
    ms_reader *reader = open_events(&trace);
    ms_checkpoint_buffer image = {.max_bytes = UINT64_MAX, .first_chunk_at = MS_ALIGN_BYTES};
    uint32_t tid = 0, number = 0;
    for (const ms_event *read; (read = ms_next_event(reader, &tid)); number++) {
        ms_event event = *read;
        bool kept = true;
        for (const uint8_t *at = bytes; at + 4 <= bytes + count; at += 4)
            if ((at[0] | (at[1] & 1U) << 8) == number) {
                kept &= at[1] < 0xF0 || !number;
                event.fields[at[1] / 2 % MS_EVENT_MAX_FIELDS] = (uint64_t)at[2]
                                                                << (at[3] < 64 ? at[3] : 0);
            }
        if (kept)
            ms_checkpoint_buffer_add(&image, tid, event);
    }
    ms_checkpoint_buffer_finish(&image, trace.header.crc, trace.folded_part, trace.folded_step_key);
    ms_reader_close(reader);
    REQUIRE(ms_commit_fold(path, trace.folded_part, &image, &err) == MS_OK);
    free(image.bytes.items);
    ms_trace_close(&trace);
}

void check_checkpoint(const uint8_t *bytes, size_t count)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", scratch_path("a" MS_TRACE_SUFFIX));
    scratch_empty();
    build_save(build_random_job(1, 30), path);
    split_into_parts(path, 3, &(dice){3});
    fold_through(path, 1, UINT64_MAX);
    rewrite_checkpoint(path, bytes, count);
    for (uint64_t part = 2; part <= 3; part++) {
        ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
        check_reports_of_input(run, bytes, count);
        ms_run_close(run);
        fold_through(path, part, UINT64_MAX);
    }
}
