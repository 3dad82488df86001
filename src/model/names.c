#include "model/names.h"

#include "base/slice.h"
#include "format/code_paths.h"
#include "format/dtypes.h"
#include "model/cells.h"
#include "text/secrets.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Ids rise by one, so a larger jump than lost chunks could explain is a lie, and not
 * worth memory. */
enum { MAX_ID_JUMP = 1 << 20 };

typedef struct {
    ms_names *names;
    ms_store *store;
    size_t skipped_ids;
} loader;

static const char *take_text(const loader *self, ms_cursor *body)
{
    uint64_t id = ms_take_varint(body);
    const char *text = id ? ms_name_of(self->names, id)->text : "";
    return text ? text : "?";
}

static const char *take_exact_text(const loader *self, ms_cursor *body)
{
    uint64_t id = ms_take_varint(body);
    const char *text = id ? ms_name_of(self->names, id)->exact_text : "";
    return text ? text : "?";
}

/* Labels, marks, notices and the names of modules and tensors reach every report from here. */
static bool read_text(const loader *self, ms_name *row, const ms_cursor *body)
{
    row->text = row->exact_text =
        ms_store_bytes(self->store, body->at, (size_t)(body->end - body->at));
    char *masked = row->text ? strdup(row->text) : NULL;
    if (!masked)
        return false;
    if (ms_mask_secrets(masked, MS_TEXT_PLAIN))
        row->text = ms_store_bytes(self->store, masked, strlen(masked));
    free(masked);
    return row->text != NULL;
}

static const char *take_path(const loader *self, ms_cursor *body)
{
    char path[MS_TEXT_MAX_BYTES + 1] = "";
    strncat(path, take_exact_text(self, body), MS_TEXT_MAX_BYTES);
    ms_tidy_path(path);
    return ms_store_bytes(self->store, path, strlen(path));
}

static bool is_function(const ms_frame *frame, const char *function, const char *file)
{
    size_t length = strlen(frame->file);
    return strcmp(frame->function, function) == 0 && length >= strlen(file) &&
           strcmp(frame->file + length - strlen(file), file) == 0;
}

/* After a graph break in f, Dynamo goes on in a function named torch_dynamo_resume_in_f_at_LINE. */
static const char *name_as_written(ms_store *store, const char *function)
{
    static const char prefix[] = "torch_dynamo_resume_in_";
    const char *name = function + (ms_starts_with(function, prefix) ? sizeof prefix - 1 : 0),
               *end = NULL;
    for (const char *at = name; name != function && (at = strstr(at, "_at_")); at++)
        end = at;
    return end ? ms_store_bytes(store, name, (size_t)(end - name)) : function;
}

static bool read_frame(const loader *self, ms_name *row, ms_cursor *body)
{
    ms_frame frame = {0};
    frame.file = take_path(self, body);
    frame.function = name_as_written(self->store, take_exact_text(self, body));
    frame.line = ms_take_varint(body);
    if (!frame.file || !frame.function)
        return false;
    self->names->in_loader_worker |=
        is_function(&frame, "_worker_loop", "/torch/utils/data/_utils/worker.py");
    self->names->in_pool_worker |= is_function(&frame, "worker", "/multiprocessing/pool.py");
    return (row->frame = ms_store_bytes(self->store, &frame, sizeof frame)) != NULL;
}

static bool read_cell(const loader *self, ms_name *row, ms_cursor *body)
{
    const char *file = take_path(self, body), *pieces[MS_DEFINITION_MAX_FIELDS];
    uint64_t number = ms_take_varint(body);
    size_t count = 0;
    while (count < MS_COUNT(pieces) && body->at < body->end)
        pieces[count++] = ms_name_of(self->names, ms_take_varint(body))->exact_text;
    return file && (row->frame = ms_store_cell(self->store, file, number, pieces, count));
}

/* The framework hooks label buffers that no Python object shows, such as DDP's buckets. */
static void note_role(ms_name *row, const ms_labels *labels)
{
    enum { COMPONENT = 1, DETAIL = 3 };
    static const struct {
        const char *component, *detail;
        bool is_weight;
    } roles[] = {
        {"ddp", "bucket", false},
        {"fsdp1", "gradient", false},
        {"fsdp2", "gradient", false},
        {"fsdp1", "all_gather", true},
        {"fsdp1", "unsharded_weight", true},
        {"fsdp2", "all_gather_output", true},
        {"fsdp2", "sharded_weight", true},
    };
    const char *component = labels->levels[COMPONENT], *detail = labels->levels[DETAIL];
    for (size_t i = 0; component && detail && i < MS_COUNT(roles); i++)
        if (strcmp(component, roles[i].component) == 0 && strcmp(detail, roles[i].detail) == 0)
            *(roles[i].is_weight ? &row->holds_weights : &row->holds_gradients) = true;
}

static bool read_labels(const loader *self, ms_name *row, ms_cursor *body)
{
    ms_labels labels = {0};
    for (size_t level = 0; level < MS_LABEL_LEVELS; level++) {
        const char *text = take_text(self, body);
        labels.levels[level] = *text ? text : NULL;
    }
    note_role(row, &labels);
    return (row->labels = ms_store_labels(self->store, labels)) != NULL;
}

static bool read_view(const loader *self, ms_name *row, ms_cursor *body)
{
    uint64_t dtype = ms_take_varint(body), dimensions = ms_take_varint(body);
    ms_tensor_shape view = {.dtype = ms_dtype_name(dtype),
                            .item_bytes = ms_dtype_bytes(dtype),
                            .dimensions = MS_MIN(dimensions, (uint64_t)MS_VIEW_MAX_DIMENSIONS)};
    for (size_t i = 0; i < view.dimensions; i++)
        view.sizes[i] = ms_take_varint(body);
    return (row->view = ms_store_bytes(self->store, &view, sizeof view)) != NULL;
}

static bool read_native(const loader *self, ms_name *row, ms_cursor *body)
{
    ms_native native = {0};
    if (row->kind == MS_DEFINE_OBJECT) {
        native.path = take_path(self, body);
        native.build_id = take_exact_text(self, body);
    } else {
        const ms_native *object = ms_name_of(self->names, ms_take_varint(body))->native;
        native = object ? *object : (ms_native){.path = "?", .build_id = ""};
        native.address = ms_take_varint(body);
        native.named = ms_name_of(self->names, ms_take_varint(body))->frame;
    }
    return native.path && (row->native = ms_store_bytes(self->store, &native, sizeof native));
}

static bool read_pool(const loader *self, ms_cursor *body)
{
    uint64_t number = ms_take_varint(body);
    if (number == MS_POOL_CPU || number >= MS_MAX_POOLS)
        return true;
    if (!MS_EXTEND(self->names->pools, number + 1))
        return false;
    self->names->pools.items[number].device = take_text(self, body);
    self->names->pools.items[number].layer = take_text(self, body);
    self->names->pools.items[number].is_hidden = ms_take_varint(body);
    return true;
}

static bool read_loop(const loader *self, ms_cursor *body)
{
    uint64_t number = ms_take_varint(body), kind = ms_take_varint(body);
    uint64_t scope = ms_take_varint(body);
    if (number > MS_MAX_LOOP_NUMBER || kind >= MS_LOOP_KINDS || scope >= MS_LOOP_SCOPES)
        return true;
    if (!MS_EXTEND(self->names->loops, number + 1))
        return false;
    self->names->loops.items[number] =
        (ms_step_loop){(ms_loop_kind)kind, (ms_loop_scope)scope,
                       ms_name_of(self->names, ms_take_varint(body))->frame};
    return true;
}

static bool read_watched(const loader *self, ms_name *row, ms_cursor *body)
{
    ms_watched watched;
    watched.name = take_text(self, body);
    watched.device = take_text(self, body);
    watched.view = ms_name_of(self->names, ms_take_varint(body))->view;
    watched.size_bytes = ms_take_varint(body);
    watched.op = ms_name_of(self->names, ms_take_varint(body))->op;
    watched.output = ms_take_varint(body);
    if (watched.op.name) {
        char name[MS_TEXT_MAX_BYTES + 32];
        snprintf(name, sizeof name, "%.4000s:%" PRIu64, watched.op.name, watched.output);
        watched.name = ms_store_bytes(self->store, name, strlen(name));
    }
    return watched.name && (row->watched = ms_store_bytes(self->store, &watched, sizeof watched));
}

static bool read_definition(loader *self, ms_defined defined)
{
    ms_names *names = self->names;
    size_t count = names->rows.count;
    if (defined.id < count || defined.id - count > MAX_ID_JUMP - self->skipped_ids)
        return true;
    self->skipped_ids += defined.id - count;
    if (!MS_EXTEND(names->rows, defined.id + 1))
        return false;
    ms_name *row = &names->rows.items[defined.id];
    ms_cursor *body = &defined.body;
    row->kind = defined.kind;
    switch (defined.kind) {
    case MS_DEFINE_TEXT:
        return read_text(self, row, body);
    case MS_DEFINE_FRAME:
        return read_frame(self, row, body);
    case MS_DEFINE_STACK: {
        uint64_t caller = ms_take_varint(body);
        row->caller = caller < defined.id ? (uint32_t)caller : 0;
        const ms_name *frame = ms_name_of(names, ms_take_varint(body));
        row->frame = frame->frame;
        row->native = frame->native;
        return true;
    }
    case MS_DEFINE_MODULE:
        row->module.path = take_text(self, body);
        row->module.root = take_text(self, body);
        row->module.type = take_text(self, body);
        return true;
    case MS_DEFINE_FOLDER: {
        const char **folder = MS_APPEND(names->folders);
        return folder && (*folder = take_path(self, body));
    }
    case MS_DEFINE_LABELS:
        return read_labels(self, row, body);
    case MS_DEFINE_OPERATOR:
        row->op.name = take_text(self, body);
        row->op.overload = take_text(self, body);
        return true;
    case MS_DEFINE_VIEW:
        return read_view(self, row, body);
    case MS_DEFINE_OBJECT:
    case MS_DEFINE_NATIVE_FRAME:
        return read_native(self, row, body);
    case MS_DEFINE_WATCH:
        return read_watched(self, row, body);
    case MS_DEFINE_LOOP:
        return read_loop(self, body);
    case MS_DEFINE_POOL:
        return read_pool(self, body);
    case MS_DEFINE_SOURCE: {
        uint64_t frame = ms_take_varint(body);
        if (ms_name_of(names, frame)->kind == MS_DEFINE_FRAME)
            names->rows.items[frame].fingerprint = (uint32_t)ms_take_varint(body);
        return true;
    }
    case MS_DEFINE_CELL:
        return read_cell(self, row, body);
    case MS_DEFINE_NOTICE: {
        const char *text = take_text(self, body);
        bool is_only_detail = body->at < body->end && ms_take_varint(body);
        if (!is_only_detail && !names->omission)
            names->omission = text;
        return MS_PUSH(names->notices, text);
    }
    case MS_DEFINE_TORCH:
        names->torch_version = take_text(self, body);
        return true;
    case MS_DEFINE_RANK:
        names->rank = (int64_t)(ms_take_varint(body) & INT32_MAX);
        return true;
    }
    return true;
}

static const ms_frame *look_up(const ms_native *native, ms_store *store)
{
    if (native->named)
        return native->named;
    ms_symbol symbol;
    if (!ms_symbols_find(&store->symbols, native->path, native->build_id, native->address, &symbol))
        return NULL;
    ms_frame frame = {.file = symbol.file ? ms_store_bytes(store, symbol.file, strlen(symbol.file))
                                          : native->path,
                      .function = ms_store_bytes(store, symbol.function, strlen(symbol.function)),
                      .line = symbol.line};
    return frame.file && frame.function ? ms_store_bytes(store, &frame, sizeof frame) : NULL;
}

static const ms_frame *name_native(const ms_native *native, ms_store *store)
{
    pthread_mutex_lock(&store->symbols_lock);
    const ms_frame *frame = look_up(native, store);
    pthread_mutex_unlock(&store->symbols_lock);
    return frame;
}

/* With nothing but the framework in the stack, `innermost` is better than no frame. */
static bool number_place(ms_names *names, ms_store *store, ms_map *numbers, ms_name *row,
                         const ms_frame *innermost)
{
    ms_place place = {.site = row->user ? row->user : row->origin, .origin = row->origin};
    if (!place.site)
        place.site = place.origin = innermost;
    uint64_t key = (uintptr_t)ms_store_bytes(store, &place, sizeof place);
    if ((row->place = ms_map_get(numbers, key)))
        return true;
    row->place = (uint32_t)names->places.count;
    return key && MS_PUSH(names->places, place) && ms_map_put(numbers, key, row->place);
}

/* The top level of Inductor's file only loads kernels. */
static bool is_graph(const ms_frame *frame)
{
    return ms_is_inductor_output(frame->file) ? strcmp(frame->function, "<module>") != 0
                                              : ms_starts_with(frame->file, "<eval_with_key>") ||
                                                    ms_starts_with(frame->file, "fx_generated_");
}

static bool is_shared_library(const char *path)
{
    return ms_slice_ends(ms_slice_of(path), ".so") || strstr(basename(path), ".so.");
}

/* In a program without Python, its own code is the user's. */
static bool place_native(ms_names *names, ms_store *store, ms_map *numbers, ms_name *row)
{
    if (row->frame || row->native->named || is_shared_library(row->native->path))
        return true;
    const ms_frame *frame = name_native(row->native, store);
    return frame && (strncmp(frame->function, "memscope_", strlen("memscope_")) == 0 ||
                     strcmp(frame->function, "_start") == 0 ||
                     number_place(names, store, numbers, row, frame));
}

/* A cell that was run again has the same file. It gets its latest number, as in the notebook. */
static bool attach_cells(ms_names *names, ms_store *store)
{
    ms_map latest = {0};
    bool ok = true;
    for (size_t id = 1; ok && id < names->rows.count; id++) {
        const ms_name *row = &names->rows.items[id];
        if (row->kind == MS_DEFINE_CELL && row->frame->cell)
            ok = ms_map_put(&latest, (uintptr_t)row->frame->file, (uint32_t)id);
    }
    for (size_t id = 1; ok && latest.count && id < names->rows.count; id++) {
        ms_name *row = &names->rows.items[id];
        uint32_t cell = row->frame && row->kind != MS_DEFINE_CELL
                            ? ms_map_get(&latest, (uintptr_t)row->frame->file)
                            : 0;
        if (!cell)
            continue;
        row->frame = ms_frame_in_cell(names->rows.items[cell].frame, row->frame->function,
                                      row->frame->line, store);
        ok = row->frame != NULL;
        /* An edit renames the cell's file, so only its lines' text lets two runs be compared. */
        if (ok && row->kind == MS_DEFINE_FRAME)
            row->fingerprint = ms_line_fingerprint(ms_cell_line(row->frame, row->frame->line));
    }
    ms_map_clear(&latest);
    return ok;
}

/* After all definitions, since the framework's folders may be named late. Callers come first. */
static bool find_places(ms_names *names, ms_store *store)
{
    ms_map numbers = {0};
    bool ok = attach_cells(names, store);
    names->places.count = 1;
    for (size_t id = 1; ok && id < names->rows.count; id++) {
        ms_name *row = &names->rows.items[id];
        if (row->kind != MS_DEFINE_STACK)
            continue;
        const ms_name *caller = ms_name_of(names, row->caller);
        if ((!row->frame && !row->native) || (row->caller && !caller->depth))
            continue; /* part of it is lost, and the rest could blame the wrong line */
        row->depth = caller->depth + 1;
        row->in_graph = caller->in_graph;
        if (row->native) {
            row->frame = caller->frame;
            row->user = caller->user;
            row->origin = caller->origin;
            row->place = caller->place;
            ok = place_native(names, store, &numbers, row);
            continue;
        }
        if (!(row->frame = ms_resolve_timed_frame(row->frame, caller->user, store))) {
            ok = false;
            break;
        }
        ms_code_kind kind =
            ms_code_kind_of(row->frame->file, names->folders.items, names->folders.count);
        row->in_graph |= kind == MS_CODE_FRAMEWORK && is_graph(row->frame);
        row->user = kind == MS_CODE_USER ? row->frame : caller->user;
        row->origin = kind != MS_CODE_FRAMEWORK ? row->frame : caller->origin;
        ok = number_place(names, store, &numbers, row, row->frame);
    }
    ms_map_clear(&numbers);
    return ok;
}

ms_status ms_names_read(ms_names *names, ms_reader *reader, ms_store *store, ms_error *err)
{
    loader self = {.names = names, .store = store};
    size_t known = names->rows.count;
    names->rank = known ? names->rank : -1;
    bool ok = MS_EXTEND(names->rows, 1) && MS_EXTEND(names->places, 1);
    for (ms_defined defined; ok && ms_next_definition(reader, &defined);)
        ok = read_definition(&self, defined);
    return ok && (names->rows.count == known || find_places(names, store)) ? MS_OK
                                                                           : ms_out_of_memory(err);
}

void ms_names_clear(ms_names *names)
{
    free(names->rows.items);
    free(names->places.items);
    free((void *)names->folders.items);
    free(names->pools.items);
    free(names->loops.items);
    free((void *)names->notices.items);
    *names = (ms_names){0};
}

const ms_frame *ms_innermost_frame(const ms_name *stack, ms_store *store)
{
    return stack->native ? name_native(stack->native, store) : stack->frame;
}

bool ms_stack_of(const ms_names *names, uint32_t id, ms_store *store, ms_stack *stack)
{
    const ms_name *row = ms_name_of(names, id);
    *stack = (ms_stack){
        .frames = (const ms_frame **)ms_arena_alloc(&store->arena, row->depth, sizeof(ms_frame *)),
        .depth = row->depth};
    for (size_t i = 0; stack->frames && i < stack->depth; i++, row = ms_name_of(names, row->caller))
        if (!(stack->frames[i] = ms_innermost_frame(row, store)))
            return false;
    return stack->frames != NULL;
}

bool ms_is_import(const ms_names *names, uint32_t stack)
{
    for (const ms_name *at = ms_name_of(names, stack); at->frame && at->frame != at->user;
         at = ms_name_of(names, at->caller))
        if (ms_starts_with(at->frame->file, "<frozen importlib."))
            return true;
    return false;
}
