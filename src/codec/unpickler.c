#include "codec/unpickler.h"

#include "codec/input.h"

#include <inttypes.h>
#include <stdlib.h>

/* A value is a small number, doubled plus one, or an index into `objects`, doubled. */
typedef enum { NOTHING, NUMBER, TEXT, LIST, DICT } object_kind;

struct ms_pickled {
    uint64_t at; /* in `cells` or `text`; or the number */
    uint32_t count;
    uint8_t kind;
    bool is_roomy; /* its cells go on to the next power of two */
};

enum { BUFFER_BYTES = 64 * 1024, HIGHEST_PROTOCOL = 5, MEMO_SLACK = 256 };

typedef struct {
    ms_unpickled *data;
    ms_input input;
    ms_error *err;
    MS_VECTOR(ms_value) stack;
    MS_VECTOR(ms_value) memo;
    size_t marks[MS_PICKLE_MAX_DEPTH], depth;
    uint64_t buffer_offset;
    size_t at, end;
    uint8_t buffer[BUFFER_BYTES];
} machine;

static ms_status damaged(const machine *self, const char *cause)
{
    return ms_fail(self->err, MS_ERR_FORMAT, "%s: byte %" PRIu64 ": %s; dump or copy it again",
                   self->input.path, self->buffer_offset + self->at, cause);
}

static ms_status refill(machine *self)
{
    self->buffer_offset += self->end;
    self->at = 0;
    MS_TRY(ms_input_read(&self->input, self->buffer, BUFFER_BYTES, &self->end, self->err));
    return self->end ? MS_OK : damaged(self, "the pickle is cut short");
}

static ms_status take_bytes(machine *self, void *bytes, size_t count)
{
    for (size_t done = 0, part = 0; done < count; done += part, self->at += part) {
        if (self->at == self->end)
            MS_TRY(refill(self));
        part = MS_MIN(count - done, self->end - self->at);
        memcpy((char *)bytes + done, self->buffer + self->at, part);
    }
    return MS_OK;
}

/* Little-endian, of up to 8 bytes. */
MS_INLINE ms_status take_number(machine *self, size_t width, uint64_t *number)
{
    *number = 0;
    if (MS_UNLIKELY(self->end - self->at < width))
        return take_bytes(self, number, width);
    memcpy(number, self->buffer + self->at, width);
    self->at += width;
    return MS_OK;
}

static ms_status push(machine *self, ms_value value)
{
    if (MS_UNLIKELY(self->stack.count == self->stack.capacity))
        return MS_PUSH(self->stack, value) ? MS_OK : ms_out_of_memory(self->err);
    self->stack.items[self->stack.count++] = value;
    return MS_OK;
}

static ms_status push_object(machine *self, struct ms_pickled object)
{
    size_t index = self->data->objects.count;
    if (index > INT32_MAX)
        return ms_fail(self->err, MS_ERR_FORMAT,
                       "%s: over 2^31 objects; record with a smaller max_entries",
                       self->input.path);
    return MS_PUSH(self->data->objects, object) ? push(self, (ms_value)index << 1)
                                                : ms_out_of_memory(self->err);
}

static ms_status push_number(machine *self, uint64_t number)
{
    return number <= INT32_MAX
               ? push(self, (ms_value)number << 1 | 1)
               : push_object(self, (struct ms_pickled){.at = number, .kind = NUMBER});
}

/* Its bytes go after the end of `text`. */
static ms_status take_counted(machine *self, size_t width, ms_slice *bytes)
{
    uint64_t length = 0;
    size_t start = self->data->text.count;
    MS_TRY(take_number(self, width, &length));
    if (length > MS_PICKLE_MAX_TEXT_BYTES)
        return damaged(self, "a string of over 16 MiB");
    if (!MS_EXTEND(self->data->text, start + length + 1))
        return ms_out_of_memory(self->err);
    self->data->text.count = start;
    *bytes = (ms_slice){self->data->text.items + start, length};
    return take_bytes(self, self->data->text.items + start, length);
}

static ms_status read_text(machine *self, size_t width)
{
    ms_slice text;
    MS_TRY(take_counted(self, width, &text));
    size_t start = self->data->text.count;
    self->data->text.count += text.length;
    return push_object(
        self, (struct ms_pickled){.at = start, .count = (uint32_t)text.length, .kind = TEXT});
}

static ms_status read_long(machine *self, size_t width)
{
    ms_slice bytes;
    uint64_t number = 0;
    MS_TRY(take_counted(self, width, &bytes));
    if (bytes.length && bytes.at[bytes.length - 1] & 0x80)
        return push(self, 0);
    bytes.length -= bytes.length && !bytes.at[bytes.length - 1];
    if (bytes.length > sizeof number)
        return push(self, 0);
    memcpy(&number, bytes.at, bytes.length);
    return push_number(self, number);
}

MS_INLINE ms_status read_integer(machine *self, size_t width)
{
    uint64_t number = 0;
    MS_TRY(take_number(self, width, &number));
    return number > INT32_MAX ? push(self, 0) : push_number(self, number);
}

static size_t floor_of(const machine *self)
{
    return self->depth ? self->marks[self->depth - 1] : 0;
}

static ms_status need(const machine *self, size_t count)
{
    return self->stack.count - floor_of(self) >= count
               ? MS_OK
               : damaged(self, "an opcode lacks its operands");
}

static size_t power_from(size_t count)
{
    return count <= 1 ? count : (size_t)2 << (63 - __builtin_clzll(count - 1));
}

static ms_status extend(machine *self, ms_value target, object_kind kind, const ms_value *items,
                        size_t count)
{
    ms_unpickled *data = self->data;
    struct ms_pickled *object = &data->objects.items[ms_value_identity(target)];
    size_t total = object->count + count;
    if (object->kind != kind || (kind == DICT && count % 2) || total > UINT32_MAX)
        return damaged(self, "items for something that cannot hold them");
    if (!count)
        return MS_OK;
    if (!object->is_roomy || total > power_from(object->count)) {
        size_t start = data->cells.count;
        object->is_roomy = object->count != 0; /* most are filled once */
        if (!MS_EXTEND(data->cells, start + (object->is_roomy ? power_from(total) : total)))
            return ms_out_of_memory(self->err);
        memmove(data->cells.items + start, data->cells.items + object->at,
                object->count * sizeof *items);
        object->at = start;
    }
    memcpy(data->cells.items + object->at + object->count, items, count * sizeof *items);
    object->count = (uint32_t)total;
    return MS_OK;
}

/* The top `count` values go into the container beneath them. */
static ms_status add_items(machine *self, object_kind kind, size_t count)
{
    MS_TRY(need(self, count + 1));
    const ms_value *items = self->stack.items + (self->stack.count -= count);
    return extend(self, items[-1], kind, items, count);
}

static ms_status build(machine *self, object_kind kind, size_t count)
{
    MS_TRY(need(self, count));
    MS_TRY(push_object(self, (struct ms_pickled){.kind = (uint8_t)kind}));
    ms_value *items = self->stack.items + (self->stack.count -= count) - 1, built = items[count];
    MS_TRY(extend(self, built, kind, items, count));
    *items = built;
    return MS_OK;
}

static ms_status discard(machine *self, object_kind kind, size_t count)
{
    (void)kind;
    MS_TRY(need(self, count));
    self->stack.count -= count;
    return MS_OK;
}

static ms_status from_mark(machine *self, ms_status (*act)(machine *, object_kind, size_t),
                           object_kind kind)
{
    return self->depth ? act(self, kind, self->stack.count - self->marks[--self->depth])
                       : damaged(self, "an opcode lacks its mark");
}

static ms_status remember(machine *self, uint64_t index)
{
    MS_TRY(need(self, 1));
    if (index > self->buffer_offset + self->at + MEMO_SLACK)
        return damaged(self, "a memo index that the file is too small to have reached");
    if (!MS_EXTEND(self->memo, index + 1))
        return ms_out_of_memory(self->err);
    self->memo.items[index] = self->stack.items[self->stack.count - 1];
    return MS_OK;
}

MS_INLINE ms_status use_memo(machine *self, size_t width, bool stores)
{
    uint64_t index = 0;
    MS_TRY(take_number(self, width, &index));
    if (stores)
        return remember(self, index);
    return index < self->memo.count ? push(self, self->memo.items[index])
                                    : damaged(self, "a reference to nothing");
}

static ms_status refuse(const machine *self, uint8_t opcode)
{
    if (!opcode || !strchr("ciobRPQ\x81\x82\x83\x84\x92\x93", opcode))
        return damaged(self, "an opcode that no snapshot has");
    return ms_fail(self->err, MS_ERR_FORMAT,
                   "%s: byte %" PRIu64 ": this pickle would import or run code, which memscope "
                   "never does; give a snapshot from torch.cuda.memory._dump_snapshot()",
                   self->input.path, self->buffer_offset + self->at - 1);
}

MS_INLINE ms_status execute(machine *self, uint8_t opcode)
{
    uint64_t number = 0;
    switch (opcode) {
    case 0x80: /* PROTO */
        MS_TRY(take_number(self, 1, &number));
        return number <= HIGHEST_PROTOCOL ? MS_OK
                                          : ms_fail(self->err, MS_ERR_VERSION,
                                                    "%s: pickle protocol %" PRIu64
                                                    " is not known; dump it with protocol=4",
                                                    self->input.path, number);
    case 0x95: /* FRAME */
        return take_number(self, 8, &number);
    case '(': /* MARK */
        if (self->depth == MS_PICKLE_MAX_DEPTH)
            return damaged(self, "nested more than 256 deep, as no snapshot is");
        self->marks[self->depth++] = self->stack.count;
        return MS_OK;
    case 'G': /* BINFLOAT */
        MS_TRY(take_number(self, 8, &number));
        return push(self, 0);
    case 'N':  /* NONE */
    case 0x88: /* NEWTRUE */
    case 0x89: /* NEWFALSE */
        return push(self, opcode == 0x88 ? 1 << 1 | 1 : 0);
    case 'K': /* BININT1 */
        return read_integer(self, 1);
    case 'M': /* BININT2 */
        return read_integer(self, 2);
    case 'J': /* BININT */
        return read_integer(self, 4);
    case 0x8a: /* LONG1 */
        return read_long(self, 1);
    case 0x8b: /* LONG4 */
        return read_long(self, 4);
    case 0x8c: /* SHORT_BINUNICODE */
    case 'C':  /* SHORT_BINBYTES */
    case 'U':  /* SHORT_BINSTRING */
        return read_text(self, 1);
    case 'X': /* BINUNICODE */
    case 'B': /* BINBYTES */
    case 'T': /* BINSTRING */
        return read_text(self, 4);
    case 0x8d: /* BINUNICODE8 */
    case 0x8e: /* BINBYTES8 */
    case 0x96: /* BYTEARRAY8 */
        return read_text(self, 8);
    case '}': /* EMPTY_DICT */
        return build(self, DICT, 0);
    case ']':  /* EMPTY_LIST */
    case ')':  /* EMPTY_TUPLE */
    case 0x8f: /* EMPTY_SET */
        return build(self, LIST, 0);
    case 0x85: /* TUPLE1 to TUPLE3 */
    case 0x86:
    case 0x87:
        return build(self, LIST, opcode - 0x84U);
    case 'l':  /* LIST */
    case 't':  /* TUPLE */
    case 0x91: /* FROZENSET */
        return from_mark(self, build, LIST);
    case 'd': /* DICT */
        return from_mark(self, build, DICT);
    case 'a': /* APPEND */
        return add_items(self, LIST, 1);
    case 'e':  /* APPENDS */
    case 0x90: /* ADDITEMS */
        return from_mark(self, add_items, LIST);
    case 's': /* SETITEM */
        return add_items(self, DICT, 2);
    case 'u': /* SETITEMS */
        return from_mark(self, add_items, DICT);
    case '0': /* POP */
        return discard(self, NOTHING, 1);
    case '1': /* POP_MARK */
        return from_mark(self, discard, NOTHING);
    case 0x94: /* MEMOIZE */
        return remember(self, self->memo.count);
    case 'q': /* BINPUT */
        return use_memo(self, 1, true);
    case 'r': /* LONG_BINPUT */
        return use_memo(self, 4, true);
    case 'h': /* BINGET */
        return use_memo(self, 1, false);
    case 'j': /* LONG_BINGET */
        return use_memo(self, 4, false);
    default:
        return refuse(self, opcode);
    }
}

static ms_status run(machine *self)
{
    if (!MS_EXTEND(self->data->objects, 1))
        return ms_out_of_memory(self->err);
    for (uint64_t opcode = 0;;) {
        MS_TRY(take_number(self, 1, &opcode));
        if (opcode == '.')
            break;
        MS_TRY(execute(self, (uint8_t)opcode));
    }
    MS_TRY(need(self, 1));
    self->data->root = self->stack.items[self->stack.count - 1];
    return MS_OK;
}

ms_status ms_unpickle(const char *path, ms_unpickled *data, ms_error *err)
{
    machine *self = calloc(1, sizeof *self);
    if (!self)
        return ms_out_of_memory(err);
    self->data = data;
    self->err = err;
    ms_status status = ms_input_open(&self->input, path, err);
    if (status == MS_OK)
        status = run(self);
    ms_input_close(&self->input);
    free(self->stack.items);
    free(self->memo.items);
    free(self);
    return status;
}

void ms_unpickled_clear(ms_unpickled *data)
{
    free(data->objects.items);
    free(data->cells.items);
    free(data->text.items);
    *data = (ms_unpickled){0};
}

static const struct ms_pickled *object_of(const ms_unpickled *data, ms_value value)
{
    return &data->objects.items[ms_value_identity(value)];
}

static ms_values contents_of(const ms_unpickled *data, ms_value value, object_kind kind)
{
    const struct ms_pickled *object = object_of(data, value);
    return object->kind == kind && object->count
               ? (ms_values){data->cells.items + object->at, object->count}
               : (ms_values){0};
}

bool ms_value_is_list(const ms_unpickled *data, ms_value value)
{
    return object_of(data, value)->kind == LIST;
}

ms_values ms_value_items(const ms_unpickled *data, ms_value list)
{
    return contents_of(data, list, LIST);
}

ms_slice ms_value_text(const ms_unpickled *data, ms_value value)
{
    const struct ms_pickled *object = object_of(data, value);
    return object->kind == TEXT ? (ms_slice){data->text.items + object->at, object->count}
                                : ms_slice_of("");
}

ms_value ms_value_get(const ms_unpickled *data, ms_value dict, ms_slice key)
{
    ms_values pairs = contents_of(data, dict, DICT);
    for (size_t i = 0; i < MS_MIN(pairs.count, (size_t)2 * MS_PICKLE_MAX_KEYS); i += 2) {
        ms_slice name = ms_value_text(data, pairs.items[i]);
        if (name.length == key.length && memcmp(name.at, key.at, key.length) == 0)
            return pairs.items[i + 1];
    }
    return 0;
}

bool ms_value_number(const ms_unpickled *data, ms_value value, uint64_t *number)
{
    bool is_number = value & 1 || object_of(data, value)->kind == NUMBER;
    if (is_number)
        *number = value & 1 ? value >> 1 : object_of(data, value)->at;
    return is_number;
}
