#include "report/baseline_file.h"

#include "codec/decoder.h"
#include "codec/json.h"
#include "codec/json_cursor.h"
#include "codec/json_string.h"
#include "report/common/source.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define KIND "memscope-baseline"

enum { SCHEMA = 1, MAX_FILE_BYTES = 16 << 20, MAX_PEAKS = 16384, MAX_LINES = 16384 };

static void write_frame(ms_json *json, const char *key, const ms_frame *frame,
                        const ms_match_line_set *lines)
{
    if (!frame) {
        ms_json_null(json, key);
        return;
    }
    ms_json_open(json, key, '{');
    ms_json_text(json, "file", ms_short_path(frame->file));
    ms_json_number(json, "line", frame->line);
    ms_json_text(json, "function", frame->function);
    ms_json_number(json, "fingerprint", ms_fingerprint_in(lines, frame));
    ms_json_close(json, '}');
}

/* Each value on a line of its own, so that a review shows what changed. */
static void start_row(ms_json *json, int indent)
{
    fprintf(json->out, "%s\n%*s", json->needs_comma ? "," : "", indent, "");
    json->needs_comma = false;
}

static void write_figure(ms_json *json, const ms_baseline_peak *figure)
{
    start_row(json, 2);
    ms_json_open(json, NULL, '{');
    ms_json_maybe(json, "rank", figure->rank >= 0, (uint64_t)figure->rank);
    ms_json_text(json, "device", figure->pool->device);
    ms_json_text(json, "layer", figure->pool->layer);
    ms_json_number(json, "peak_bytes", figure->pool->peak_bytes);
    ms_json_open(json, "lines", '[');
    for (size_t i = 0; i < MS_MIN(figure->site_count, (size_t)MAX_LINES); i++) {
        const ms_site_share *share = &figure->sites[i];
        start_row(json, 4);
        ms_json_open(json, NULL, '{');
        ms_json_number(json, "bytes", share->bytes);
        write_frame(json, "site", share->place.site, &figure->lines);
        if (share->place.origin != share->place.site)
            write_frame(json, "origin", share->place.origin, &figure->lines);
        ms_json_close(json, '}');
    }
    fputs("\n  ", json->out);
    ms_json_close(json, ']');
    ms_json_close(json, '}');
}

void ms_baseline_write(const ms_baseline *baseline, FILE *out)
{
    ms_json json = {.out = out};
    ms_json_open(&json, NULL, '{');
    ms_json_text(&json, "kind", KIND);
    ms_json_number(&json, "schema", SCHEMA);
    if (baseline->gap)
        ms_json_text(&json, "incomplete", baseline->gap);
    ms_json_open(&json, "peaks", '[');
    for (size_t i = 0; i < baseline->figures.count; i++)
        write_figure(&json, &baseline->figures.items[i]);
    fputc('\n', out);
    ms_json_close(&json, ']');
    ms_json_close(&json, '}');
}

typedef struct {
    ms_json_cursor json;
    ms_baseline *baseline;
    bool out_of_memory;
} reader;

static bool check_memory(reader *self, bool enough)
{
    self->out_of_memory |= !enough;
    if (!enough)
        ms_json_expect(&self->json, "");
    return enough;
}

/* Files are matched by the parts of their paths that follow a slash, so a bare one gets "./". */
static const char *read_text(reader *self, bool is_path)
{
    ms_slice raw = ms_json_take_string(&self->json);
    char *text = malloc(raw.length + 2);
    check_memory(self, text != NULL);
    if (!text)
        return NULL;
    text[0] = '.';
    text[1] = '/';
    ms_slice plain = ms_json_unescape(raw, text + 2);
    if (is_path && plain.length && !strchr("/<", *plain.at) && !ms_slice_starts(plain, "./"))
        plain = (ms_slice){text, plain.length + 2};
    const char *stored = ms_store_bytes(&self->baseline->store, plain.at, plain.length);
    free(text);
    check_memory(self, stored);
    return stored;
}

static const ms_frame *read_frame(reader *self, ms_baseline_peak *figure)
{
    ms_json_cursor *json = &self->json;
    if (ms_json_take_null(json))
        return NULL;
    ms_frame frame = {0};
    uint64_t fingerprint = 0;
    ms_json_enter(json, '{');
    for (ms_slice key; ms_json_next_member(json, &key);)
        if (ms_slice_is(key, "file"))
            frame.file = read_text(self, true);
        else if (ms_slice_is(key, "function"))
            frame.function = read_text(self, false);
        else if (ms_slice_is(key, "line"))
            frame.line = ms_json_take_whole(json);
        else if (ms_slice_is(key, "fingerprint"))
            fingerprint = ms_json_take_whole(json);
        else
            ms_json_skip_value(json);
    if (!frame.file || !frame.function)
        ms_json_expect(json, "a \"file\" and a \"function\" in the object that ends here");
    const ms_frame *stored =
        json->expected ? NULL : ms_store_bytes(&self->baseline->store, &frame, sizeof frame);
    if (!json->expected)
        check_memory(self, stored && ms_add_line(&figure->lines, stored, fingerprint, 0));
    return stored;
}

static ms_site_share read_share(reader *self, ms_baseline_peak *figure)
{
    ms_json_cursor *json = &self->json;
    ms_site_share share = {0};
    bool has_origin = false;
    ms_json_enter(json, '{');
    for (ms_slice key; ms_json_next_member(json, &key);)
        if (ms_slice_is(key, "bytes")) {
            share.bytes = ms_json_take_whole(json);
        } else if (ms_slice_is(key, "site")) {
            share.place.site = read_frame(self, figure);
        } else if (ms_slice_is(key, "origin")) {
            share.place.origin = read_frame(self, figure);
            has_origin = true;
        } else {
            ms_json_skip_value(json);
        }
    share.place.origin = has_origin ? share.place.origin : share.place.site;
    return share;
}

static void read_shares(reader *self, ms_baseline_peak *figure)
{
    MS_VECTOR(ms_site_share) shares = {0};
    for (ms_json_enter(&self->json, '['); ms_json_next_item(&self->json);) {
        if (shares.count == MAX_LINES)
            ms_json_expect(&self->json, "at most 16,384 lines in a peak");
        ms_site_share share = read_share(self, figure);
        check_memory(self, MS_PUSH(shares, share));
    }
    figure->sites = ms_arena_copy(&self->baseline->store.arena, shares.items, shares.count,
                                  sizeof *shares.items);
    figure->site_count = check_memory(self, figure->sites) ? shares.count : 0;
    free(shares.items);
}

static void read_figure(reader *self, ms_baseline_peak *figure)
{
    ms_json_cursor *json = &self->json;
    ms_pool_name name = {0};
    uint64_t peak_bytes = UINT64_MAX;
    ms_json_enter(json, '{');
    for (ms_slice key; ms_json_next_member(json, &key);)
        if (ms_slice_is(key, "rank"))
            figure->rank = ms_json_take_null(json) ? -1 : (int64_t)ms_json_take_whole(json);
        else if (ms_slice_is(key, "device"))
            name.device = read_text(self, false);
        else if (ms_slice_is(key, "layer"))
            name.layer = read_text(self, false);
        else if (ms_slice_is(key, "peak_bytes") && peak_bytes != UINT64_MAX)
            ms_json_expect(json, "only one \"peak_bytes\"");
        else if (ms_slice_is(key, "peak_bytes"))
            peak_bytes = ms_json_take_whole(json);
        else if (ms_slice_is(key, "lines"))
            read_shares(self, figure);
        else
            ms_json_skip_value(json);
    if (!name.device || !name.layer || peak_bytes == UINT64_MAX)
        ms_json_expect(json,
                       "\"device\", \"layer\" and \"peak_bytes\" in the object that ends here");
    ms_pool pool = ms_pool_named(name);
    pool.peak_bytes = peak_bytes;
    if (ms_baseline_find(self->baseline, figure->rank, &pool))
        ms_json_expect(json, "only one peak for this rank, device and layer");
    figure->pool = ms_arena_copy(&self->baseline->store.arena, &pool, 1, sizeof pool);
    check_memory(self, figure->pool);
}

static void read_figures(reader *self)
{
    for (ms_json_enter(&self->json, '['); ms_json_next_item(&self->json);) {
        if (self->baseline->figures.count == MAX_PEAKS)
            ms_json_expect(&self->json, "at most 16,384 peaks");
        ms_baseline_peak figure = {.rank = -1};
        read_figure(self, &figure);
        if (self->json.expected || !check_memory(self, MS_PUSH(self->baseline->figures, figure)))
            ms_match_line_set_clear(&figure.lines);
    }
}

static ms_status explain(const ms_json_cursor *json, ms_slice text, const char *path, ms_error *err)
{
    size_t line = 1;
    for (const char *at = text.at; at < json->at; at++)
        line += *at == '\n';
    ms_slice rest = ms_slice_between(json->at, json->end);
    return ms_fail(err, MS_ERR_FORMAT,
                   "%s, line %zu: expected %s%s; mend it, or write it anew with --save-baseline",
                   path, line, json->expected,
                   ms_slice_starts(rest, "<<<<<<<") ? ", but found a merge conflict"
                   : rest.length                    ? ""
                                                    : ", but the file ends");
}

ms_status ms_baseline_parse(ms_slice text, const char *path, ms_baseline *baseline, ms_error *err)
{
    reader self = {.json = {.at = text.at, .end = text.at + text.length}, .baseline = baseline};
    ms_json_cursor *json = &self.json;
    bool has_peaks = false;
    uint64_t schema = SCHEMA;
    ms_json_enter(json, '{');
    for (ms_slice key; schema <= SCHEMA && ms_json_next_member(json, &key);) {
        has_peaks |= ms_slice_is(key, "peaks");
        if (ms_slice_is(key, "schema"))
            schema = ms_json_take_whole(json);
        else if (ms_slice_is(key, "peaks"))
            read_figures(&self);
        else if (ms_slice_is(key, "incomplete"))
            baseline->gap = read_text(&self, false);
        else
            ms_json_skip_value(json);
    }
    if (schema > SCHEMA)
        return ms_fail(err, MS_ERR_VERSION,
                       "%s: a later memscope wrote this baseline (schema %" PRIu64
                       "); upgrade, or write it anew with --save-baseline",
                       path, schema);
    if (!has_peaks)
        ms_json_expect(json, "a list of \"peaks\"");
    ms_json_finish(json);
    if (self.out_of_memory)
        return ms_out_of_memory(err);
    return json->expected ? explain(json, text, path, err) : MS_OK;
}

/* It stops once it has more than MAX_FILE_BYTES, for which `text` has room. */
static ms_status read_file(const char *path, char *text, size_t *length, ms_error *err)
{
    ms_decoder decoder = {0};
    ms_status status = ms_decoder_open(&decoder, path, err);
    for (size_t got = 1; status == MS_OK && got && *length <= MAX_FILE_BYTES; *length += got)
        status = ms_decoder_read(&decoder, text + *length, &got, err);
    ms_decoder_close(&decoder);
    return status;
}

ms_status ms_baseline_load(const char *path, ms_baseline *baseline, bool *found, ms_error *err)
{
    *found = false;
    struct stat file;
    if (stat(path, &file) != 0)
        return ms_fail(err, MS_ERR_IO, "%s: %s; make a baseline with --save-baseline", path,
                       strerror(errno));
    if (S_ISDIR(file.st_mode))
        return MS_OK;
    char *bytes = malloc(MAX_FILE_BYTES + MS_DECODER_BLOCK_BYTES);
    if (!bytes)
        return ms_out_of_memory(err);
    ms_slice text = {bytes, 0};
    ms_status status = read_file(path, bytes, &text.length, err);
    *found = status == MS_OK && ms_slice_find(text, "\"" KIND "\"");
    if (*found && text.length > MAX_FILE_BYTES)
        status = ms_fail(err, MS_ERR_FORMAT,
                         "%s: a baseline may have 16 MiB; save one for each --rank", path);
    else if (*found)
        status = ms_baseline_parse(text, path, baseline, err);
    free(bytes);
    return status;
}
