/* Reading the Chrome trace that torch.profiler exports. */
#include "codec/json_reader.h"
#include "format/code_paths.h"
#include "import/formats.h"
#include "import/profile_events.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum {
    PID,
    TID,
    TS,
    DUR,
    ADDR,
    BYTES,
    LIVE,
    RESERVED,
    DEVICE_TYPE,
    DEVICE_ID,
    FIELDS
} field;

static const char *const field_names[FIELDS] = {
    "pid",         "tid",      "ts", "dur", "Addr", "Bytes", "Total Allocated", "Total Reserved",
    "Device Type", "Device Id"};

typedef enum { ELSEWHERE, IN_OPERATORS, IN_PYTHON, IN_ANNOTATIONS } category;

typedef struct {
    ms_conversion *conversion;
    const char *path;
    ms_json_reader json;
    int64_t base_ns, rank;
    bool has_events, has_memory, is_whole;
    /* Of the current event. */
    int64_t fields[FIELDS];
    bool given[FIELDS], is_span;
    category category;
    ms_slice name;
    char name_bytes[2 * MS_TEXT_MAX_BYTES];
    ms_writer *writer;
    ms_import_event parsed;
} reader;

static ms_status next(reader *self)
{
    return ms_json_next(&self->json, self->conversion->err);
}

static ms_status skip(reader *self)
{
    return ms_json_skip(&self->json, self->conversion->err);
}

typedef ms_status member_reader(reader *self, ms_slice key);

/* `take` finds each value as the current token. What it leaves of a container is skipped. */
static ms_status read_object(reader *self, member_reader *take)
{
    ms_json_reader *json = &self->json;
    for (size_t depth = json->depth; json->depth >= depth && json->token != MS_TOKEN_END;) {
        MS_TRY(next(self));
        if (json->token == MS_TOKEN_STRING) {
            char bytes[32];
            ms_slice key = {bytes, MS_MIN(json->text.length, sizeof bytes)};
            memcpy(bytes, json->text.at, key.length);
            MS_TRY(next(self));
            MS_TRY(take(self, key));
        }
        MS_TRY(skip(self));
    }
    return MS_OK;
}

static void take_field(reader *self, ms_slice key, field from, field to)
{
    for (field i = from; i < to; i++)
        if (ms_slice_is(key, field_names[i]))
            self->given[i] =
                ms_json_scaled(self->json.text, i == TS || i == DUR ? 3 : 0, &self->fields[i]);
}

static ms_status take_argument(reader *self, ms_slice key)
{
    take_field(self, key, ADDR, FIELDS);
    return MS_OK;
}

static ms_status take_member(reader *self, ms_slice key)
{
    ms_slice text = ms_slice_trim(self->json.text);
    if (ms_slice_is(key, "name")) {
        self->name = (ms_slice){self->name_bytes, MS_MIN(text.length, sizeof self->name_bytes)};
        memcpy(self->name_bytes, text.at, self->name.length);
    } else if (ms_slice_is(key, "ph")) {
        self->is_span = ms_slice_is(text, "X");
    } else if (ms_slice_is(key, "cat")) {
        self->category = ms_slice_is(text, "cpu_op") || ms_slice_is(text, "Operator") ? IN_OPERATORS
                         : ms_slice_is(text, "python_function")                       ? IN_PYTHON
                         : ms_slice_is(text, "user_annotation") ? IN_ANNOTATIONS
                                                                : ELSEWHERE;
    } else if (ms_slice_is(key, "args") && self->json.token == MS_TOKEN_OBJECT) {
        return read_object(self, take_argument);
    }
    take_field(self, key, PID, ADDR);
    return MS_OK;
}

/* The order among events of equal time: spans end, spans begin (longest first), then the rest. */
static ms_status add(reader *self, ms_profile_kind kind, uint32_t name)
{
    ms_import_event parsed = self->parsed;
    parsed.kind = (uint8_t)kind;
    parsed.name = name;
    parsed.order = kind < MS_PROFILE_SPANS ? UINT64_MAX - 1 - parsed.extra : UINT64_MAX;
    if (kind == MS_PROFILE_END || kind == MS_PROFILE_STEP) {
        parsed.time_ns = parsed.extra;
        parsed.order = kind;
    }
    MS_TRY(self->conversion->status);
    return ms_sorter_add(self->conversion->sorter, &parsed, self->conversion->err);
}

static ms_status take_span(reader *self)
{
    ms_writer *writer = self->writer;
    ms_slice name = self->name;
    self->parsed.extra = self->parsed.time_ns + (uint64_t)self->fields[DUR];
    if (self->category == IN_PYTHON) {
        if (ms_slice_skip(&name, "nn.Module: "))
            return add(self, MS_PROFILE_MODULE, ms_write_text(writer, name));
        uint32_t frame = ms_write_spelt_frame(writer, name);
        return frame ? add(self, MS_PROFILE_FRAME, frame) : MS_OK;
    }
    if (ms_slice_starts(name, "ProfilerStep#"))
        return add(self, MS_PROFILE_STEP, 0);
    if (ms_slice_starts(name, "Optimizer.step#")) {
        MS_TRY(add(self, MS_PROFILE_OPTIMIZER, 0));
        return add(self, MS_PROFILE_STEP, ms_write_text(writer, name));
    }
    if (self->category == IN_ANNOTATIONS)
        return add(self, MS_PROFILE_LABEL, ms_write_text(writer, name));
    bool is_node = ms_slice_skip(&name, "autograd::engine::evaluate_function: ");
    if (!is_node && !ms_slice_starts(name, "aten::"))
        return MS_OK;
    self->parsed.stack = ms_write_frame(writer, ms_slice_of(MS_OPERATOR_FILE), name, 0);
    MS_TRY(add(self, is_node ? MS_PROFILE_NODE : MS_PROFILE_OPERATOR,
               MS_WRITE_DEFINITION(writer, MS_DEFINE_OPERATOR, ms_write_text(writer, name), 0)));
    return add(self, MS_PROFILE_END, 0);
}

static ms_status refuse(const reader *self, field missing)
{
    return ms_fail(self->conversion->err, MS_ERR_FORMAT,
                   "%s: line %" PRIu64 ": a memory event has no `%s` that is a number in range; "
                   "export the trace again",
                   self->path, self->json.line, field_names[missing]);
}

static ms_status take_memory(reader *self, bool is_failure)
{
    enum { MAX_DEVICE = 4096 };
    const int64_t *fields = self->fields;
    if (!self->given[BYTES] || (uint64_t)llabs(fields[BYTES]) > MS_IMPORT_MAX_BLOCK_BYTES)
        return refuse(self, BYTES);
    char device[MS_DEVICE_NAME_BYTES];
    ms_device_name((uint64_t)fields[DEVICE_TYPE] < MS_DEVICE_NPU ? (int)fields[DEVICE_TYPE] : -1,
                   (uint64_t)fields[DEVICE_ID] < MAX_DEVICE ? (int)fields[DEVICE_ID] : -1, device);
    ms_import_event *parsed = &self->parsed;
    parsed->pool =
        ms_write_pool(self->writer, device, ms_slice_of(ms_layer_name(MS_LAYER_TENSOR)), false);
    self->has_memory = true;
    /* The CPU's total keeps blocks of earlier profiles that were freed in between. */
    if (parsed->pool != MS_POOL_CPU && self->given[LIVE] && fields[LIVE] >= 0 &&
        fields[RESERVED] >= 0) {
        parsed->address = (uint64_t)fields[LIVE];
        parsed->size_bytes = (uint64_t)fields[RESERVED];
        MS_TRY(add(self, MS_PROFILE_TOTALS, 0));
    }
    parsed->address = (uint64_t)fields[ADDR];
    parsed->size_bytes = (uint64_t)llabs(fields[BYTES]);
    if (is_failure)
        return add(self, MS_PROFILE_FAILURE, 0);
    return fields[BYTES] ? add(self, fields[BYTES] < 0 ? MS_PROFILE_FREE : MS_PROFILE_ALLOC, 0)
                         : MS_OK;
}

static ms_status read_event(reader *self)
{
    memset(self->fields, 0, sizeof self->fields);
    memset(self->given, 0, sizeof self->given);
    self->name = ms_slice_of("");
    self->category = ELSEWHERE;
    self->is_span = false;
    MS_TRY(read_object(self, take_member));
    const int64_t *fields = self->fields;
    bool is_failure = ms_slice_is(self->name, "[OutOfMemory]"),
         is_memory = !self->is_span && (is_failure || ms_slice_is(self->name, "[memory]")),
         has_time = self->given[TS] && fields[TS] >= 0;
    if (self->json.token == MS_TOKEN_END ||
        (!is_memory && !(self->is_span && self->category && has_time && fields[DUR] > 0)))
        return MS_OK;
    if (!has_time)
        return refuse(self, TS);
    MS_TRY(ms_writer_for(self->conversion, (uint64_t)fields[PID], self->path, fields[PID],
                         &self->writer));
    /* A time of 0 would mean that a span has no end. */
    self->parsed = (ms_import_event){.time_ns = (uint64_t)fields[TS] + 1,
                                     .tid = (uint32_t)fields[TID],
                                     .process = self->writer->number};
    return is_memory ? take_memory(self, is_failure) : take_span(self);
}

static ms_status read_events(reader *self)
{
    ms_json_reader *json = &self->json;
    for (size_t depth = json->depth; json->depth >= depth && json->token != MS_TOKEN_END;) {
        MS_TRY(next(self));
        MS_TRY(json->token == MS_TOKEN_OBJECT ? read_event(self) : skip(self));
        self->has_events |= self->given[TS];
    }
    self->is_whole = json->token != MS_TOKEN_END;
    return MS_OK;
}

static ms_status take_rank(reader *self, ms_slice key)
{
    if (ms_slice_is(key, "rank"))
        ms_json_scaled(self->json.text, 0, &self->rank);
    return MS_OK;
}

static ms_status take_top(reader *self, ms_slice key)
{
    if (ms_slice_is(key, "traceEvents") && self->json.token == MS_TOKEN_ARRAY)
        return read_events(self);
    if (ms_slice_is(key, "distributedInfo") && self->json.token == MS_TOKEN_OBJECT)
        return read_object(self, take_rank);
    if (ms_slice_is(key, "baseTimeNanoseconds"))
        ms_json_scaled(self->json.text, 0, &self->base_ns);
    return MS_OK;
}

static ms_status convert(reader *self)
{
    ms_conversion *conversion = self->conversion;
    MS_TRY(ms_json_reader_open(&self->json, self->path, conversion->err));
    MS_TRY(next(self));
    MS_TRY(self->json.token == MS_TOKEN_ARRAY ? read_events(self) : read_object(self, take_top));
    if (!self->has_events)
        return ms_fail(conversion->err, MS_ERR_FORMAT,
                       "%s: this JSON has no `traceEvents`, so it is no torch.profiler trace; make "
                       "one with export_chrome_trace()",
                       self->path);
    if (!self->has_memory)
        return ms_fail(conversion->err, MS_ERR_FORMAT, "%s: the trace has no memory events; %s",
                       self->path,
                       self->is_whole ? "profile with profile_memory=True"
                                      : "it is cut short, so copy or export it again");
    for (size_t i = 0; i < conversion->writers.count; i++) {
        ms_writer *writer = conversion->writers.items[i];
        writer->trace.header.rank =
            self->rank >= 0 && self->rank <= INT32_MAX ? (int32_t)self->rank : -1;
        writer->trace.words[MS_WORD_LOST] = !self->is_whole;
        writer->trace.words[MS_WORD_FLAGS] |= MS_FLAG_PROFILER_STEPS;
        if (!self->is_whole)
            ms_write_notice(writer, "%s is cut short at line %" PRIu64 ", so any figure may be off",
                            self->path, self->json.line);
        /* The profiler takes sys.path off the front of file names. */
        MS_WRITE_DEFINITION(writer, MS_DEFINE_FOLDER, ms_write_text(writer, ms_slice_of("torch")));
    }
    return ms_write_profile_events(conversion, (uint64_t)self->base_ns - 1);
}

ms_status ms_convert_profile(ms_conversion *conversion, const ms_paths *files)
{
    reader self = {.conversion = conversion, .path = files->items[0], .rank = -1};
    ms_status status = convert(&self);
    ms_json_reader_close(&self.json);
    return status;
}
