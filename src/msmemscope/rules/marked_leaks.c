/* The rule is defined on rows' IDs and Device Ids, so this reads rows and not the replay. */
#include "msmemscope/rules/marked_leaks.h"

#include "base/map.h"
#include "base/vector.h"
#include "msmemscope/read/rows.h"
#include "text/text.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    int64_t id;
    uint64_t place, address, size_bytes;
    uint32_t device;    /* the CPU is last */
    ms_row_event event; /* MALLOC, FREE, MSTX for one of our marks, or OTHER */
    bool is_decimal;    /* its Ptr, in an old dump */
    bool leaks;
} entry;

typedef struct {
    ms_slice mark; /* the start of a terminated text, without blanks around it */
    uint64_t first, skipped_rows;
    MS_VECTOR(entry) entries;
    ms_map devices;
    FILE *out;
    ms_error *err;
} check;

static ms_row_event part_of(const check *self, const ms_dump_row *row)
{
    ms_slice type = ms_slice_trim(row->cells[MS_COLUMN_EVENT_TYPE]);
    ms_slice name = ms_slice_trim(row->cells[MS_COLUMN_NAME]);
    if (row->event == MS_ROW_MALLOC || row->event == MS_ROW_FREE)
        return ms_slice_is(type, "HAL") || ms_row_is_cpu_tensor(row) ? row->event : MS_ROW_OTHER;
    return row->event == MS_ROW_MSTX && ms_slice_is(type, "Mark") &&
                   name.length == self->mark.length &&
                   memcmp(name.at, self->mark.at, name.length) == 0
               ? MS_ROW_MSTX
               : MS_ROW_OTHER;
}

static bool take_row(check *self, const ms_dump_row *row)
{
    self->skipped_rows += row->id < 0;
    if (row->id < 0 || row->device == MS_ROW_NO_DEVICE)
        return true;
    entry made = {.id = row->id,
                  .place = row->place,
                  .address = row->ptr,
                  .device = (uint32_t)row->device,
                  .event = part_of(self, row),
                  .is_decimal = !ms_slice_find(row->cells[MS_COLUMN_PTR], "x")};
    if (made.event == MS_ROW_OTHER && ms_map_get(&self->devices, made.device))
        return true; /* one is enough to have its device reported */
    ms_row_number(row, "size", &made.size_bytes);
    return ms_map_put(&self->devices, made.device, 1) && MS_PUSH(self->entries, made);
}

static ms_status read_rows(check *self, ms_dump_rows *rows)
{
    for (;;) {
        const ms_dump_row *row = NULL;
        ms_status status = ms_dump_rows_next(rows, &row, self->err);
        if (!row)
            return status;
        if (status != MS_OK && ms_slice_number(row->cells[MS_COLUMN_ID], &(uint64_t){0}))
            return status;
        if (status != MS_OK)
            self->skipped_rows++;
        else if (!take_row(self, row))
            return ms_out_of_memory(self->err);
    }
}

static int by_device_and_id(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->device != b->device)
        return MS_ORDER(a->device, b->device);
    return a->id != b->id ? MS_ORDER(a->id, b->id) : MS_ORDER(a->place, b->place);
}

static bool find_leaks(entry *all, size_t count, const int64_t marks[3])
{
    ms_map freed = {0};
    bool ok = true;
    for (entry *each = all + count; ok && each-- > all;) {
        if (each->event == MS_ROW_FREE && each->id <= marks[2])
            ok = ms_map_put(&freed, each->address, 1);
        each->leaks = each->event == MS_ROW_MALLOC && each->id >= marks[0] &&
                      each->id <= marks[1] && !ms_map_get(&freed, each->address);
    }
    ms_map_clear(&freed);
    return ok;
}

static void put_leaks(FILE *out, const entry *all, size_t count, const char *device)
{
    size_t leaks = 0;
    for (const entry *each = all; each < all + count; each++) {
        if (!each->leaks)
            continue;
        if (!leaks++)
            fprintf(out, MS_LEAKS_BANNER, device);
        fprintf(out, "Direct Hal memory leak of %f Mb(s) at ",
                (double)each->size_bytes / (1 << 20));
        fprintf(out, each->is_decimal ? "%" PRIu64 : "0x%016" PRIx64, each->address);
        fprintf(out, " in Index %" PRId64 ".\n", each->id);
    }
    if (!leaks)
        fprintf(out, "No hal memory leaks detected on device %s.\n", device);
}

static ms_status check_device(const check *self, entry *all, size_t count)
{
    char device[16] = "cpu";
    if (all->device != (uint32_t)MS_ROW_ON_HOST)
        snprintf(device, sizeof device, "%" PRIu32, all->device);
    int64_t marks[3] = {0};
    uint64_t seen = 0;
    for (const entry *each = all; each < all + count; each++)
        if (each->event == MS_ROW_MSTX && seen++ >= self->first && seen - self->first <= 3)
            marks[seen - self->first - 1] = each->id;
    if (seen < 3 || seen - 3 < self->first) {
        fprintf(self->out, "Device %s is skipped: it has %" PRIu64 " mark(s) named '", device,
                seen);
        ms_put_text(self->out, self->mark.at, 200);
        fprintf(self->out, "', and start_index %" PRIu64 " needs %" PRIu64 ".\n", self->first,
                self->first + 3);
        return MS_OK;
    }
    if (!find_leaks(all, count, marks))
        return ms_out_of_memory(self->err);
    put_leaks(self->out, all, count, device);
    return MS_OK;
}

static ms_status check_rows(check *self, ms_dump_rows *rows)
{
    MS_TRY(read_rows(self, rows));
    if (self->skipped_rows)
        fprintf(self->out, "Warning: %" PRIu64 " row(s) are skipped: their ID is no integer.\n",
                self->skipped_rows);
    if (ms_dump_rows_cut_at(rows))
        fprintf(self->out, "Warning: the file ends inside line %" PRIu64 ", which is skipped.\n",
                ms_dump_rows_cut_at(rows));
    if (!self->entries.count)
        fputs("No row has a device, so nothing is checked.\n", self->out);
    MS_SORT(self->entries, by_device_and_id);
    entry *all = self->entries.items;
    for (size_t first = 0, end = 0; first < self->entries.count; first = end) {
        while (end < self->entries.count && all[end].device == all[first].device)
            end++;
        MS_TRY(check_device(self, all + first, end - first));
    }
    return MS_OK;
}

ms_status ms_check_marked_leaks(const char *path, const char *mark, uint64_t first, FILE *out,
                                ms_error *err)
{
    check self = {.mark = ms_slice_trim(ms_slice_of(mark)), .first = first, .out = out, .err = err};
    ms_dump_rows *rows = NULL;
    ms_status status = ms_dump_rows_open(path, &rows, err);
    if (status == MS_OK)
        status = check_rows(&self, rows);
    ms_dump_rows_close(rows);
    free(self.entries.items);
    ms_map_clear(&self.devices);
    return status;
}
