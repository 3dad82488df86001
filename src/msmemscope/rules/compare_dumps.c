/*
 * msMemScope compares rows, not blocks: a FREE counts with the size that its own row states, even
 * if no MALLOC matches it. So this reads the importer's rows, and needs no replay.
 */
#include "msmemscope/rules/compare_dumps.h"

#include "analysis/compare/align.h"
#include "base/output.h"
#include "codec/csv.h"
#include "msmemscope/read/rows.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MAX_FILE_BYTES (UINT64_C(8) << 30)

typedef enum { ALLOCATION, OPERATOR, KERNEL } entry_kind;

typedef struct {
    uint64_t time_ns, place;
    int64_t bytes;
    uint32_t name;
    uint32_t device; /* the CPU is last */
    entry_kind kind;
} entry;

typedef MS_VECTOR(entry) entries;

typedef struct {
    uint32_t levels;
    ms_store store;
    ms_map numbers; /* of the names, from 1, by their address in the store */
    MS_VECTOR(const char *) names;
    entries sides[2];
    bool has_pta, has_mindspore;
    ms_log *log;
    ms_error *err;
} comparison;

ms_status ms_check_compared_file(const char *path, ms_error *err)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return ms_fail(err, MS_ERR_IO, "%.1500s: %s; check the path", path, strerror(errno));
    const char *suffix = strrchr(path, '.');
    if (!S_ISREG(file.st_mode) || !suffix || strcasecmp(suffix, ".csv") != 0)
        return ms_fail(err, MS_ERR_USAGE,
                       "%.1500s: --compare takes .csv files; `memscope compare` reads the rest",
                       path);
    if ((uint64_t)file.st_size > MAX_FILE_BYTES)
        return ms_fail(err, MS_ERR_USAGE,
                       "%.1500s: over 8 GiB; `memscope compare` reads dumps of any size", path);
    return MS_OK;
}

/* 0 if memory runs out. */
static uint32_t number_of(comparison *self, ms_slice name)
{
    const char *text = ms_store_bytes(&self->store, name.at, name.length);
    uint32_t number = text ? ms_map_get(&self->numbers, (uintptr_t)text) : 0;
    if (text && !number && MS_PUSH(self->names, text) &&
        ms_map_put(&self->numbers, (uintptr_t)text, (uint32_t)self->names.count))
        return (uint32_t)self->names.count;
    return number;
}

static bool is_allocation(comparison *self, const ms_dump_row *row)
{
    ms_slice type = ms_slice_trim(row->cells[MS_COLUMN_EVENT_TYPE]);
    if (row->event != MS_ROW_MALLOC && row->event != MS_ROW_FREE)
        return false;
    bool is_pta = ms_slice_is(type, "PTA"), is_mindspore = ms_slice_is(type, "MINDSPORE");
    self->has_pta |= is_pta;
    self->has_mindspore |= is_mindspore;
    return is_pta || is_mindspore || ms_row_is_cpu_tensor(row);
}

static ms_status take_row(comparison *self, const char *path, entries *side, const ms_dump_row *row)
{
    ms_slice type = ms_slice_trim(row->cells[MS_COLUMN_EVENT_TYPE]);
    entry made = {.time_ns = row->time_ns, .place = row->place, .device = (uint32_t)row->device};
    if (row->device == MS_ROW_NO_DEVICE)
        return MS_OK;
    if (is_allocation(self, row)) {
        uint64_t bytes = 0;
        if (!ms_row_number(row, "size", &bytes))
            return ms_fail(self->err, MS_ERR_FORMAT,
                           "%.1500s: line %" PRIu64
                           ": the column `Attr` has no size; mend or remove that row",
                           path, row->place);
        made.bytes = (int64_t)MS_MIN(bytes, (uint64_t)INT64_MAX / 2);
        if (ms_slice_starts(ms_row_text(row, "size"), "-")) /* an old dump's FREE */
            made.bytes = -made.bytes;
    } else if (self->levels & MS_DUMP_LEVEL_OP &&
               (ms_slice_is(type, "ATEN_END") || ms_slice_is(type, "ATB_END"))) {
        made.kind = OPERATOR;
    } else if (self->levels & MS_DUMP_LEVEL_KERNEL && ms_slice_is(type, "KERNEL_LAUNCH")) {
        made.kind = KERNEL;
    } else {
        return MS_OK;
    }
    if (made.kind != ALLOCATION &&
        !(made.name = number_of(self, ms_slice_trim(row->cells[MS_COLUMN_NAME]))))
        return ms_out_of_memory(self->err);
    return MS_PUSH(*side, made) ? MS_OK : ms_out_of_memory(self->err);
}

static int by_device_and_time(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->device != b->device)
        return MS_ORDER(a->device, b->device);
    return a->time_ns != b->time_ns ? MS_ORDER(a->time_ns, b->time_ns)
                                    : MS_ORDER(a->place, b->place);
}

/* Leaves the launches, each with the size of the first allocation or free after it. */
static void value_launches(entries *side)
{
    MS_SORT(*side, by_device_and_time);
    entry *all = side->items;
    for (size_t i = side->count; i-- > 1;)
        if (all[i - 1].kind != ALLOCATION && all[i - 1].device == all[i].device)
            all[i - 1].bytes = all[i].bytes;
    size_t kept = 0;
    for (size_t i = 0; i < side->count; i++)
        if (all[i].kind != ALLOCATION)
            all[kept++] = all[i];
    side->count = kept;
}

static ms_status read_side(comparison *self, const char *path, entries *side)
{
    ms_dump_rows *rows = NULL;
    ms_status status = ms_dump_rows_open(path, &rows, self->err);
    for (ms_dump_column column = 0; status == MS_OK && column < MS_COLUMNS; column++)
        if (!ms_dump_rows_has(rows, column))
            status = ms_fail(self->err, MS_ERR_FORMAT,
                             "%.1500s: the column '%s' is missing; --compare needs all twelve",
                             path, ms_dump_column_names[column]);
    for (const ms_dump_row *row = NULL;
         status == MS_OK && (status = ms_dump_rows_next(rows, &row, self->err)) == MS_OK && row;)
        status = take_row(self, path, side, row);
    if (status == MS_OK && ms_dump_rows_cut_at(rows))
        MS_LOG(self->log, WARNING, "%s ends inside line %" PRIu64 ", which is left out.", path,
               ms_dump_rows_cut_at(rows));
    ms_dump_rows_close(rows);
    if (status == MS_OK)
        value_launches(side);
    return status;
}

static void put_bytes(FILE *out, const entry *side)
{
    if (side)
        fprintf(out, ",%" PRId64, side->bytes);
    else
        fputs(",N/A", out);
}

static void put_row(const comparison *self, FILE *out, const entry *base, const entry *other)
{
    const entry *either = base ? base : other;
    fputs(either->kind == KERNEL ? "KERNEL_LAUNCH," : "OP_LAUNCH,", out);
    ms_csv_put_text(out, self->names.items[either->name - 1], false);
    if (either->device == (uint32_t)MS_ROW_ON_HOST)
        fputs(",cpu", out);
    else
        fprintf(out, ",%" PRIu32, either->device);
    put_bytes(out, base);
    put_bytes(out, other);
    fprintf(out, ",%" PRId64 "\n", (other ? other->bytes : 0) - (base ? base->bytes : 0));
}

typedef struct {
    const entry *items;
    size_t count;
} stretch;

static ms_status put_device(const comparison *self, FILE *out, stretch base, stretch other,
                            uint64_t *rows)
{
    uint32_t *symbols = calloc(2 * base.count + other.count + 1, sizeof *symbols);
    if (!symbols)
        return ms_out_of_memory(self->err);
    uint32_t *partners = symbols + base.count + other.count;
    for (size_t i = 0; i < base.count + other.count; i++)
        symbols[i] = i < base.count ? base.items[i].name : other.items[i - base.count].name;
    bool is_shortest = true;
    ms_status status = ms_align((ms_sequence){symbols, base.count},
                                (ms_sequence){symbols + base.count, other.count}, partners,
                                &is_shortest, self->err);
    if (!is_shortest)
        MS_LOG(self->log, WARNING, "The dumps differ so much that a few matches may be missed.");
    for (size_t i = 0, j = 0; status == MS_OK && (i < base.count || j < other.count); ++*rows) {
        if (i < base.count && !partners[i])
            put_row(self, out, &base.items[i++], NULL);
        else if (i < base.count && partners[i] == j + 1)
            put_row(self, out, &base.items[i++], &other.items[j++]);
        else
            put_row(self, out, NULL, &other.items[j++]);
    }
    free(symbols);
    return status;
}

static uint64_t device_at(const entries *side, size_t at)
{
    return at < side->count ? side->items[at].device : UINT64_MAX;
}

static stretch take_device(const entries *side, size_t *at, uint64_t device)
{
    size_t first = *at;
    while (device_at(side, *at) == device)
        ++*at;
    return (stretch){*at > first ? &side->items[first] : NULL, *at - first};
}

static ms_status put_table(const comparison *self, const char *path, uint64_t *rows)
{
    const entries *base = &self->sides[0], *other = &self->sides[1];
    ms_output output;
    MS_TRY(ms_output_open(&output, path, 0600, self->err));
    fputs(",,,Base,Compare\n"
          "Event,Name,Device Id,Allocated Memory(byte),Allocated Memory(byte),Diff Memory(byte)\n",
          output.file);
    ms_status status = MS_OK;
    for (size_t i = 0, j = 0; status == MS_OK && (i < base->count || j < other->count);) {
        uint64_t device = MS_MIN(device_at(base, i), device_at(other, j));
        status = put_device(self, output.file, take_device(base, &i, device),
                            take_device(other, &j, device), rows);
    }
    return ms_output_close(&output, status, self->err);
}

static ms_status compare(comparison *self, const char *base, const char *other, const char *result,
                         uint64_t *rows)
{
    MS_TRY(read_side(self, base, &self->sides[0]));
    MS_TRY(read_side(self, other, &self->sides[1]));
    if (self->has_pta && self->has_mindspore)
        return ms_fail(self->err, MS_ERR_USAGE,
                       "%.900s and %.900s have both PTA and MINDSPORE rows; compare dumps of one "
                       "framework",
                       base, other);
    if (self->has_mindspore && self->levels & MS_DUMP_LEVEL_OP)
        return ms_fail(self->err, MS_ERR_USAGE,
                       "%.900s and %.900s: MindSpore's dumps have no operators; use --level=kernel",
                       base, other);
    return put_table(self, result, rows);
}

ms_status ms_compare_launches(const char *base, const char *other, uint32_t levels,
                              const char *result, ms_log *log, uint64_t *rows, ms_error *err)
{
    comparison self = {.levels = levels, .log = log, .err = err};
    uint64_t started_ns = ms_clock_ns(CLOCK_MONOTONIC);
    *rows = 0;
    MS_LOG(log, INFO, "Start to compare memory data.");
    ms_status status = compare(&self, base, other, result, rows);
    if (status == MS_OK)
        MS_LOG(log, INFO, "The memory comparison has been completed in a total time of %.6f(s).",
               (double)(ms_clock_ns(CLOCK_MONOTONIC) - started_ns) / 1e9);
    else
        MS_LOG(log, ERROR, "%s", err->text);
    free(self.sides[0].items);
    free(self.sides[1].items);
    free((void *)self.names.items);
    ms_map_clear(&self.numbers);
    ms_store_clear(&self.store);
    return status;
}
