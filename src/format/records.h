/* The records inside chunks, with the writer and the reader of each side by side. */
#pragma once

#include "base/cursor.h"
#include "base/hash.h"
#include "format/allocator.h"
#include "format/details.h"
#include "format/pools.h"
#include "format/usage.h"

#include <string.h>

/** A definition is `kind, id, length, body`. All kinds share one series of ids, from 1. */
typedef enum {
    MS_DEFINE_TEXT = 1,     /* the bytes themselves */
    MS_DEFINE_FRAME,        /* file text, function text, line */
    MS_DEFINE_STACK,        /* the caller's stack or 0, frame */
    MS_DEFINE_MODULE,       /* path text, text of the root module's class, and of its own */
    MS_DEFINE_FOLDER,       /* text: a folder of PyTorch, the standard library or memscope */
    MS_DEFINE_RANK,         /* rank */
    MS_DEFINE_LABELS,       /* a text, or 0, for each of the MS_LABEL_LEVELS */
    MS_DEFINE_OPERATOR,     /* name text, overload text */
    MS_DEFINE_VIEW,         /* ScalarType, number of dimensions, then each one's size */
    MS_DEFINE_OBJECT,       /* path text, build id text (hexadecimal) */
    MS_DEFINE_NATIVE_FRAME, /* object, a call's address as that object was linked; or 0, 0, frame */
    MS_DEFINE_POOL,         /* its number, device text, layer text, 1 if it is hidden */
    MS_DEFINE_NOTICE,       /* text: something that is not recorded, and why */
    MS_DEFINE_SOURCE,       /* frame, a fingerprint of its line's text */
    MS_DEFINE_WATCH, /* name text, device text, view, bytes; the operator and output that it is */
    MS_DEFINE_CELL,  /* file text, its number in a notebook, then its code in one or more texts */
    MS_DEFINE_TORCH = 20, /* text: PyTorch's release */
    MS_DEFINE_LOOP = 24,  /* its number, ms_loop_kind, ms_loop_scope, the frame of its first line */
} ms_definition;

/** What makes a step of a loop. */
typedef enum {
    MS_LOOP_TRAINS,    /* an iteration that runs a backward pass */
    MS_LOOP_CALLS,     /* one that calls a module */
    MS_LOOP_ALLOCATES, /* one that allocates */
    MS_LOOP_TICKS,     /* a hundredth of a second in the loop */
    MS_LOOP_SECONDS,
    MS_LOOP_KINDS,
} ms_loop_kind;

/** 0 unless the loop is counted by time. */
static inline uint64_t ms_loop_period_ns(ms_loop_kind kind)
{
    return kind == MS_LOOP_SECONDS ? 1000000000 : kind == MS_LOOP_TICKS ? 10000000 : 0;
}

/** What a loop lasts as long as. */
typedef enum {
    MS_SCOPE_JOB,          /* it is at the top of a script, in main(), or in a server */
    MS_SCOPE_CALL,         /* one call of a function of the user's */
    MS_SCOPE_LIBRARY_CALL, /* one call that the user makes of a library, such as generate() */
    MS_SCOPE_THREAD,       /* it is no loop: each thread, or callback, is an iteration */
    MS_LOOP_SCOPES,
} ms_loop_scope;

enum {
    MS_TEXT_MAX_BYTES = 4000,
    MS_LABEL_LEVELS = 8,
    MS_VIEW_MAX_DIMENSIONS = 16,
    MS_DEFINITION_MAX_FIELDS = 2 + MS_VIEW_MAX_DIMENSIONS
};

typedef enum {
    MS_EVENT_THREAD = 1, /* tid: who writes the events that follow */
    MS_EVENT_STEP,       /* ms_step_source, or ms_loop_step_key: a step or a call has finished */
    MS_EVENT_RESIDENT,   /* bytes */
    MS_EVENT_TAG,        /* storage address, ms_category, offset and bytes that a weight covers */
    MS_EVENT_HELD,       /* ms_category, how many tensors are in that role now */
    MS_EVENT_UNMAP,      /* address: frees a mapping, and nothing else */
    MS_EVENT_FINALIZING, /* the job's code has ended; the interpreter cleans up from here */
    MS_EVENT_LABEL,      /* storage address, level, text */
    MS_EVENT_SNAPSHOT,   /* name text, resident bytes */
    MS_EVENT_BEGIN,      /* ms_span_kind, its definition or 0, stack */
    MS_EVENT_END,        /* ms_span_kind; for a Python call, the stack that it returns from */
    MS_EVENT_ACCESS,     /* storage address, MS_ACCESS_ bits, view */
    MS_EVENT_RESERVED,   /* pool, bytes */
    MS_EVENT_CAPACITY,   /* a pool on the device, free bytes, total bytes */
    MS_EVENT_LIMIT,      /* pool, bytes */
    MS_EVENT_FAILURE,    /* pool, requested bytes, stack, MS_FAILURE_ bits */
    MS_EVENT_MARK,       /* ms_mark_kind, a range's id, text, stack */
    MS_EVENT_KERNEL,     /* a pool on the device, name text, stream, stack */
    MS_EVENT_EXPOSE,     /* storage address: NumPy or a raw pointer can reach it from now on */
    MS_EVENT_FOLDED,     /* only in a checkpoint: see model/checkpoint.h */
    MS_EVENT_WATCH,    /* slot, its definition, a bare address or 0; or slot, 0, ms_watch_ending */
    MS_EVENT_CONTENT,  /* slot and MS_CONTENT_ bits, checksum, NaNs, infinities */
    MS_EVENT_CHECK,    /* found the contents before it: ms_check_moment, operator, stack, forward */
    MS_EVENT_USAGE,    /* ms_usage_measure, its value */
    MS_EVENT_RAISED,   /* PyTorch has handed Python an error that may be a failure's */
    MS_EVENT_ACTIVITY, /* ms_activity */
    MS_EVENT_REQUEST,  /* pool, then the ms_block_request of this thread's next block or failure */
    MS_EVENT_ALLOCATOR, /* ms_allocator_event_kind, pool, and two more: see format/allocator.h */
    MS_EVENT_SLEEP,     /* tensor pool, asleep pool, address, bytes: that range is unmapped */
    MS_EVENT_WAKE,      /* the same: it is mapped again */
    MS_EVENT_DETAIL,    /* ms_detail_kind and three values: see format/details.h */
    MS_EVENT_PLAIN_KINDS,
    MS_EVENT_FREE = 0x40,
    MS_EVENT_ALLOC = 0x80,
} ms_event_kind;

typedef enum {
    MS_SPAN_OPERATOR, /* by a MS_DEFINE_OPERATOR */
    MS_SPAN_NODE,   /* of the autograd graph; the same, and the stack is that of its forward line */
    MS_SPAN_MODULE, /* by a MS_DEFINE_MODULE */
    MS_SPAN_CALL,   /* the innermost frame of the stack */
    MS_SPAN_KINDS,
} ms_span_kind;

typedef enum { MS_MARK_POINT, MS_MARK_START, MS_MARK_END, MS_MARK_KINDS } ms_mark_kind;

enum {
    MS_FAILURE_EXPANDABLE = 1, /* PyTorch's allocator was told to use expandable segments */
    MS_FAILURE_FINAL = 2,      /* in a checkpoint: no retry made it good */
    MS_FAILURE_WATCHED = 4,    /* MS_EVENT_RAISED follows, unless C++ code catches the error */
    MS_FAILURE_NO_RETRY = 8,   /* the allocator gave up without emptying its cache */
    /* On the host: whose limit the capacity before it is. */
    MS_FAILURE_MACHINE_LIMIT = 16,
    MS_FAILURE_ADDRESS_LIMIT = 32,
    MS_FAILURE_DATA_LIMIT = 64,
    MS_FAILURE_FORECAST_SHIFT = 16, /* in a checkpoint: see analysis/oom/step_forecast.h */
};

enum { MS_ACCESS_READ = 1, MS_ACCESS_WRITE = 2 };

typedef enum { MS_PHASE_FORWARD, MS_PHASE_BACKWARD, MS_PHASE_OPTIMIZER, MS_PHASES } ms_phase;

/** A block in two categories gets the one that is listed first. */
typedef enum {
    MS_CATEGORY_WEIGHT,
    MS_CATEGORY_GRADIENT,
    MS_CATEGORY_OPTIMIZER_STATE,
    MS_CATEGORY_MAPPED_FILE,
    MS_CATEGORY_ACTIVATION,
    MS_CATEGORY_OTHER,
    MS_CATEGORIES,
} ms_category;

enum {
    MS_BLOCK_MAPPED = 1,      /* shared memory or a file */
    MS_BLOCK_FILE = 2,        /* a file */
    MS_BLOCK_EARLIER = 4,     /* older than the recording, and found by its initial scan */
    MS_BLOCK_PHASE_SHIFT = 3, /* two bits of ms_phase */
    MS_BLOCK_HANDLE = 32,     /* physical memory, known by a handle in place of an address */
    MS_BLOCK_PAGE_SHIFT = 6,  /* two bits of ms_page_kind */
    MS_BLOCK_POOL_SHIFT = 8,  /* eight bits: its pool's number */
    MS_BLOCK_INTERVAL_SHIFT =
        16, /* five bits: log2 of the sampling interval, or 0 if there is none */
    MS_BLOCK_HAS_REQUEST = 1 << 21,      /* its requested size and its stream are known */
    MS_BLOCK_HAS_PRIVATE_POOL = 1 << 22, /* and so is its private pool, or that it has none */
};

typedef enum { MS_PAGE_UNKNOWN, MS_PAGE_NORMAL, MS_PAGE_HUGE, MS_PAGE_GIANT } ms_page_kind;

/** In memory shared by the file_system strategy, the storage starts this far into the mapping. */
enum { MS_SHARED_HEADER_BYTES = 64 };

/** What a thread is doing when it allocates. Each is the id of a definition, or 0. */
typedef struct {
    uint32_t module, labels;
    uint32_t op;            /* the outermost aten:: operator */
    uint32_t node, forward; /* in backward: the autograd node, and the stack that made it */
} ms_alloc_context;

/** What an allocation has in common with the same one in the next step. */
typedef struct {
    uint64_t size_bytes;
    uint32_t stack, flags;
    ms_alloc_context setting;
} ms_alloc_signature;

enum { MS_EVENT_MAX_FIELDS = 4, MS_EVENT_MAX_BYTES = 96 };

typedef struct {
    ms_event_kind kind;
    uint64_t time_ns;
    uint64_t fields[MS_EVENT_MAX_FIELDS]; /* ALLOC: address. FREE: address, pool */
    const ms_alloc_signature *shape;      /* ALLOC only; valid until the next event is read */
} ms_event;

/** The caches that writer and reader keep in step. Zeroed at the start of every chunk. */
typedef struct {
    uint64_t time_ns, address;
    uint64_t addresses[256];
    ms_alloc_signature shapes[256];
} ms_coder;

enum {
    MS_ADDRESS_CACHED = 1,
    MS_ADDRESS_ALIGNED = 2,
    MS_SHAPE_CACHED = 4,
    MS_SHAPE_DETAILED = 8,
    MS_FREE_POOLED = 4,
    MS_TAG_FLAGS = 15
};

/** The tag of an access whose address is in the table, and is given as its slot. */
enum { MS_TAG_CACHED_ACCESS = 0x20 };
_Static_assert((int)MS_EVENT_PLAIN_KINDS <= (int)MS_TAG_CACHED_ACCESS, "a kind has that tag");

static inline unsigned ms_field_count(ms_event_kind kind)
{
    static const uint8_t counts[MS_EVENT_PLAIN_KINDS] = {
        [MS_EVENT_THREAD] = 1,    [MS_EVENT_STEP] = 1,     [MS_EVENT_RESIDENT] = 1,
        [MS_EVENT_TAG] = 4,       [MS_EVENT_HELD] = 2,     [MS_EVENT_UNMAP] = 1,
        [MS_EVENT_LABEL] = 3,     [MS_EVENT_SNAPSHOT] = 2, [MS_EVENT_BEGIN] = 3,
        [MS_EVENT_END] = 2,       [MS_EVENT_ACCESS] = 3,   [MS_EVENT_RESERVED] = 2,
        [MS_EVENT_CAPACITY] = 3,  [MS_EVENT_LIMIT] = 2,    [MS_EVENT_FAILURE] = 4,
        [MS_EVENT_MARK] = 4,      [MS_EVENT_KERNEL] = 4,   [MS_EVENT_EXPOSE] = 1,
        [MS_EVENT_WATCH] = 3,     [MS_EVENT_CONTENT] = 4,  [MS_EVENT_CHECK] = 4,
        [MS_EVENT_FOLDED] = 4,    [MS_EVENT_USAGE] = 2,    [MS_EVENT_REQUEST] = 4,
        [MS_EVENT_ALLOCATOR] = 4, [MS_EVENT_ACTIVITY] = 1, [MS_EVENT_SLEEP] = 4,
        [MS_EVENT_WAKE] = 4,      [MS_EVENT_DETAIL] = 4,
    };
    return counts[kind];
}

static inline size_t ms_signature_slot(const ms_alloc_signature *shape)
{
    return ms_hash_word(
        shape->size_bytes + ((uint64_t)shape->stack << 28) +
            ((uint64_t)(shape->setting.module + shape->setting.node + shape->setting.forward)
             << 44),
        8);
}

/** What is written for an address that is not in the table. */
MS_INLINE uint64_t ms_address_step(const ms_coder *coder, uint8_t *tag, uint64_t address)
{
    int64_t delta = (int64_t)(address - coder->address);
    if (delta % 64 == 0) {
        *tag |= MS_ADDRESS_ALIGNED;
        delta /= 64;
    }
    return (uint64_t)delta << 1 ^ (delta < 0 ? UINT64_MAX : 0);
}

MS_INLINE uint8_t *ms_put_address(ms_coder *coder, uint8_t *tag, uint8_t *out, uint64_t address)
{
    size_t slot = ms_hash_word(address, 8);
    if (coder->addresses[slot] == address) {
        *tag |= MS_ADDRESS_CACHED;
        *out++ = (uint8_t)slot;
    } else {
        out = ms_put_varint(out, ms_address_step(coder, tag, address));
    }
    coder->address = coder->addresses[slot] = address;
    return out;
}

MS_INLINE uint64_t ms_take_address(ms_coder *coder, uint8_t tag, ms_cursor *in)
{
    if (tag & MS_ADDRESS_CACHED)
        return coder->address = coder->addresses[ms_take_byte(in)];
    uint64_t folded = ms_take_varint(in), delta = folded >> 1 ^ (0 - (folded & 1));
    coder->address += tag & MS_ADDRESS_ALIGNED ? delta * 64 : delta;
    return coder->addresses[ms_hash_word(coder->address, 8)] = coder->address;
}

MS_INLINE bool ms_same_signature(const ms_alloc_signature *a, const ms_alloc_signature *b)
{
    return a->size_bytes == b->size_bytes && a->stack == b->stack && a->flags == b->flags &&
           memcmp(&a->setting, &b->setting, sizeof a->setting) == 0;
}

MS_INLINE uint8_t *ms_put_signature(ms_coder *coder, uint8_t *tag, uint8_t *out,
                                    const ms_alloc_signature *shape)
{
    size_t slot = ms_signature_slot(shape);
    ms_alloc_signature *cached = &coder->shapes[slot];
    if (ms_same_signature(cached, shape)) {
        *tag |= MS_SHAPE_CACHED;
        *out++ = (uint8_t)slot;
        return out;
    }
    *cached = *shape;
    out = ms_put_varint(out, shape->size_bytes);
    out = ms_put_varint(out, shape->stack);
    out = ms_put_varint(out, shape->flags);
    const ms_alloc_context *setting = &shape->setting;
    out = ms_put_varint(out, setting->module);
    if (!(setting->labels | setting->op | setting->node | setting->forward))
        return out;
    *tag |= MS_SHAPE_DETAILED;
    out = ms_put_varint(out, setting->labels);
    out = ms_put_varint(out, setting->op);
    out = ms_put_varint(out, setting->node);
    return ms_put_varint(out, setting->forward);
}

MS_INLINE const ms_alloc_signature *ms_take_signature(ms_coder *coder, uint8_t tag, ms_cursor *in)
{
    if (tag & MS_SHAPE_CACHED)
        return &coder->shapes[ms_take_byte(in)];
    ms_alloc_signature shape = {0};
    shape.size_bytes = ms_take_varint(in);
    shape.stack = (uint32_t)ms_take_varint(in);
    shape.flags = (uint32_t)ms_take_varint(in);
    shape.setting.module = (uint32_t)ms_take_varint(in);
    if (tag & MS_SHAPE_DETAILED) {
        shape.setting.labels = (uint32_t)ms_take_varint(in);
        shape.setting.op = (uint32_t)ms_take_varint(in);
        shape.setting.node = (uint32_t)ms_take_varint(in);
        shape.setting.forward = (uint32_t)ms_take_varint(in);
    }
    ms_alloc_signature *cached = &coder->shapes[ms_signature_slot(&shape)];
    *cached = shape;
    return cached;
}

/** Write at most MS_EVENT_MAX_BYTES and return the end. Time must not go back. */
MS_INLINE uint8_t *ms_put_event(ms_coder *coder, uint8_t *start, const ms_event *event)
{
    uint8_t tag = (uint8_t)event->kind;
    uint8_t *out = ms_put_varint(start + 1, event->time_ns - coder->time_ns);
    coder->time_ns = event->time_ns;
    size_t slot = ms_hash_word(event->fields[0], 8);
    if (event->kind >= MS_EVENT_FREE) {
        out = ms_put_address(coder, &tag, out, event->fields[0]);
    } else if (event->kind == MS_EVENT_ACCESS && coder->addresses[slot] == event->fields[0]) {
        tag = MS_TAG_CACHED_ACCESS;
        *out++ = (uint8_t)slot;
        out = ms_put_varint(ms_put_varint(out, event->fields[1]), event->fields[2]);
    } else {
        for (unsigned i = 0; i < ms_field_count(event->kind); i++)
            out = ms_put_varint(out, event->fields[i]);
    }
    if (event->kind == MS_EVENT_ALLOC) {
        out = ms_put_signature(coder, &tag, out, event->shape);
    } else if (event->kind == MS_EVENT_FREE && event->fields[1]) {
        tag |= MS_FREE_POOLED;
        *out++ = (uint8_t)event->fields[1];
    }
    *start = tag;
    return out;
}

/** Up to 8 bytes in a register, lowest first. */
typedef struct {
    uint64_t word;
    size_t count;
} ms_packed;

enum { MS_PACKED_VARINT_BITS = 21 };

MS_INLINE void ms_pack_byte(ms_packed *out, uint64_t byte)
{
    out->word |= byte << 8 * out->count++;
}

MS_INLINE void ms_pack_varint(ms_packed *out, uint64_t value)
{
    if (value < 0x80) {
        ms_pack_byte(out, value);
        return;
    }
    uint64_t has_third = value >> 14 != 0;
    out->word |=
        ((value & 0x7F) | 0x80 | (value << 1 & 0x7F00) | has_third << 15 | (value << 2 & 0x7F0000))
        << 8 * out->count;
    out->count += 2 + has_third;
}

/**
 * ms_put_event for a usual allocation or free. Its bytes stay in a register, since a checksum that
 * read them back would have to wait for them. With no bytes, nothing has changed.
 */
MS_INLINE ms_packed ms_pack_block_event(ms_coder *coder, const ms_event *event)
{
    uint64_t address = event->fields[0], after_ns = event->time_ns - coder->time_ns;
    size_t slot = ms_hash_word(address, 8), last = (uint8_t)event->fields[1];
    bool is_alloc = event->kind == MS_EVENT_ALLOC, is_cached = coder->addresses[slot] == address;
    uint8_t tag = (uint8_t)(event->kind | (is_cached ? MS_ADDRESS_CACHED : 0));
    uint64_t step = is_cached ? 0 : ms_address_step(coder, &tag, address);
    if ((after_ns | step) >> MS_PACKED_VARINT_BITS ||
        (is_alloc &&
         !ms_same_signature(&coder->shapes[last = ms_signature_slot(event->shape)], event->shape)))
        return (ms_packed){0};
    ms_packed out = {tag | (is_alloc ? MS_SHAPE_CACHED : last ? MS_FREE_POOLED : 0U), 1};
    ms_pack_varint(&out, after_ns);
    if (is_cached)
        ms_pack_byte(&out, slot);
    else
        ms_pack_varint(&out, step);
    if (is_alloc || last)
        ms_pack_byte(&out, last);
    coder->time_ns = event->time_ns;
    coder->address = coder->addresses[slot] = address;
    return out;
}

/** False if the bytes are no event. */
MS_INLINE bool ms_take_event(ms_coder *coder, ms_cursor *in, ms_event *event)
{
    uint8_t tag = ms_take_byte(in);
    event->time_ns = coder->time_ns += ms_take_varint(in);
    event->kind = (ms_event_kind)(tag >= MS_EVENT_FREE ? tag & ~MS_TAG_FLAGS : tag);
    if (event->kind == MS_EVENT_ALLOC || event->kind == MS_EVENT_FREE) {
        event->fields[0] = ms_take_address(coder, tag, in);
        event->fields[1] =
            event->kind == MS_EVENT_FREE && tag & MS_FREE_POOLED ? ms_take_byte(in) : 0;
    } else if (tag == MS_TAG_CACHED_ACCESS) {
        event->kind = MS_EVENT_ACCESS;
        event->fields[0] = coder->addresses[ms_take_byte(in)];
        event->fields[1] = ms_take_varint(in);
        event->fields[2] = ms_take_varint(in);
    } else if (tag && tag < MS_EVENT_PLAIN_KINDS) {
        for (unsigned i = 0; i < ms_field_count(event->kind); i++)
            event->fields[i] = ms_take_varint(in);
    } else {
        return false;
    }
    if (event->kind == MS_EVENT_ALLOC)
        event->shape = ms_take_signature(coder, tag, in);
    return !in->failed;
}

/**
 * Pass over a usual allocation or free, with no branch on its numbers' lengths, and give only its
 * kind and shape. False, with nothing taken, for any other event. The coder's times and addresses
 * are wrong from then on.
 */
MS_INLINE bool ms_skip_block_event(const ms_coder *coder, ms_cursor *in, ms_event *event)
{
    uint64_t word = 0;
    if (in->end - in->at < (ptrdiff_t)sizeof word)
        return false;
    memcpy(&word, in->at, sizeof word);
    uint8_t tag = (uint8_t)word, kind = tag & (uint8_t)~MS_TAG_FLAGS;
    /* A bit in the last byte of each number. The top one stands for any that lies further on. */
    const uint64_t beyond = UINT64_C(1) << 63;
    uint64_t ends = (~word & UINT64_C(0x8080808080808000)) | beyond;
    ends = (tag & MS_ADDRESS_CACHED ? ends << 8 : ends & (ends - 1)) | beyond;
    unsigned address_end = (unsigned)__builtin_ctzll(ends) / 8 + 1;
    if (address_end == sizeof word ||
        !(kind == MS_EVENT_FREE || (kind == MS_EVENT_ALLOC && tag & MS_SHAPE_CACHED)))
        return false;
    _Static_assert(MS_SHAPE_CACHED == MS_FREE_POOLED, "either means that one more byte follows");
    in->at += address_end + (tag & MS_SHAPE_CACHED ? 1 : 0);
    event->kind = (ms_event_kind)kind;
    event->shape = &coder->shapes[(uint8_t)(word >> 8 * address_end)];
    return true;
}
