#include "recorder/loops/bytecode.h"

#include "base/attributes.h"

enum { CODE_BYTECODE_310 = 48, OBJECT_LENGTH = 16, BYTES_DATA = 32 };

/* From each release's opcode.h, with the forms that the interpreter specialises a jump into. */
typedef struct {
    uint8_t jumps[6], extended[2];
    uint8_t jump_caches; /* of a conditional jump too */
    uint8_t pop_except;  /* from 3.12 a handler lies at the function's end, and jumps back */
    uint8_t heads[8];    /* what a `for` jumps back to: FOR_ITER, GET_ANEXT, or a tracer's opcode */
    uint8_t tests[4];    /* the conditional jumps */
} opcodes;

/* clang-format off */
static const opcodes releases[] = {
    /* 3.10, whose targets are absolute, and 3.11: */
    {{113, 114, 115}, {144, 144}, 0, 0, {0}, {0}},
    {{140, 38, 173, 174, 175, 176}, {144, 34}, 0, 0, {0}, {0}},
    /* 3.12, 3.13 and 3.14: */
    {{140, 246}, {144, 144}, 0, 89, {93, 62, 63, 64, 65, 51, 248, 254}, {114, 115, 128, 129}},
    {{77, 249}, {71, 71}, 1, 31, {72, 187, 188, 189, 190, 18, 243, 254}, {97, 98, 99, 100}},
    {{75, 175, 176, 253}, {69, 69}, 1, 29, {70, 171, 172, 173, 174, 15, 237, 254}, {100, 101, 102, 103}},
};
/* clang-format on */

typedef struct {
    const opcodes *release;
    const uint8_t *bytecode;
    int32_t length;
    ms_loop_range *loops;
    unsigned count;
} search;

static uint8_t opcode_at(const search *self, int32_t index)
{
    return index >= 0 && index < self->length ? self->bytecode[2 * (size_t)index] : 0;
}

static bool is_among(uint8_t opcode, const uint8_t *listed, size_t count)
{
    return opcode && memchr(listed, opcode, count);
}

#define IS_ONE_OF(self, index, list)                                                               \
    is_among(opcode_at(self, index), (self)->release->list, sizeof(self)->release->list)

static int32_t argument_at(const search *self, int32_t index)
{
    int32_t argument = self->bytecode[2 * (size_t)index + 1];
    for (int shift = 8; shift <= 16 && IS_ONE_OF(self, --index, extended); shift += 8)
        argument |= self->bytecode[2 * (size_t)index + 1] << shift;
    return argument;
}

static bool leaves_handler(const search *self, int32_t index)
{
    for (int32_t back = 1; self->release->pop_except && back <= 5; back++)
        if (opcode_at(self, index - back) == self->release->pop_except)
            return true;
    return false;
}

/* Each `continue` is one more jump to the same target. */
static void add_jump(search *self, int32_t target, int32_t jump)
{
    unsigned i = 0;
    while (i < self->count && self->loops[i].first < target)
        i++;
    if (i == self->count || self->loops[i].first != target) {
        if (self->count == MS_MAX_LOOPS_IN_CODE)
            return;
        memmove(&self->loops[i + 1], &self->loops[i], (self->count++ - i) * sizeof *self->loops);
    }
    self->loops[i] = (ms_loop_range){target, jump};
}

/* Only an entry's first byte has its top bit set, and its low bits count the units it covers. */
static int32_t units_of_entry(uint8_t byte)
{
    return byte & 0x80 ? (byte & 7) + 1 : 0;
}

static bool starts_entry(ms_cursor lines, int32_t index)
{
    int32_t start = 0;
    while (start < index && lines.at < lines.end)
        start += units_of_entry(*lines.at++);
    return start == index;
}

static bool is_head_of_for(const search *self, int32_t index)
{
    for (int prefixes = 0; prefixes < 2 && IS_ONE_OF(self, index, extended); prefixes++)
        index++;
    return IS_ONE_OF(self, index, heads);
}

/* From 3.12 a conditional jump back is a jump, and before it a test that skips just that. */
static bool follows_test(const search *self, int32_t jump, int32_t end)
{
    for (int32_t start = jump; start >= jump - 2; start--) {
        int32_t test = start - 1 - self->release->jump_caches;
        if (IS_ONE_OF(self, test, tests) && argument_at(self, test) == end - start)
            return true;
    }
    return false;
}

/*
 * From 3.11 caches lie among the instructions, and may look like jumps. But a real one ends an
 * entry of the line table, and its target starts one. From 3.12 neighbours with the same place in
 * the source share an entry, which hides the head of a `for` and the end of a `while`.
 */
static void find_relative_jumps(search *self, ms_cursor lines)
{
    const uint8_t *entry = lines.at;
    for (int32_t jump = 0, entry_end = 0; jump < self->length; jump++) {
        if (!IS_ONE_OF(self, jump, jumps) || leaves_handler(self, jump))
            continue;
        int32_t end = jump + 1 + self->release->jump_caches, target = end - argument_at(self, jump);
        while (entry_end < end && entry < lines.end)
            entry_end += units_of_entry(*entry++);
        if (target >= 0 && target < jump && (entry_end == end || follows_test(self, jump, end)) &&
            (is_head_of_for(self, target) || starts_entry(lines, target)))
            add_jump(self, target, jump);
    }
}

/* A `while` loop tests its condition twice: at its top for `continue`, and at its bottom. */
static void join_overlaps(search *self)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < self->count; i++) {
        ms_loop_range loop = self->loops[i];
        unsigned outer = 0;
        while (outer < kept &&
               (self->loops[outer].last < loop.first || self->loops[outer].last >= loop.last))
            outer++;
        if (outer < kept)
            self->loops[outer].last = loop.last;
        else
            self->loops[kept++] = loop;
    }
    self->count = kept;
}

unsigned ms_find_loops(const ms_interpreter *python, const char *code,
                       ms_loop_range loops[MS_MAX_LOOPS_IN_CODE])
{
    search self = {.release = &releases[python->layout.minor - 10], .loops = loops};
    if (python->layout.minor == 10) {
        const char *bytes = ms_pointer_at(code, CODE_BYTECODE_310);
        self.bytecode = (const uint8_t *)bytes + BYTES_DATA;
        self.length = ms_int_at(bytes, OBJECT_LENGTH) / 2;
        for (int32_t i = 0; i < self.length; i++)
            if (IS_ONE_OF(&self, i, jumps) && argument_at(&self, i) < i)
                add_jump(&self, argument_at(&self, i), i);
    } else {
        self.bytecode = (const uint8_t *)code + python->layout.code_size;
        self.length = ms_int_at(code, OBJECT_LENGTH);
        find_relative_jumps(&self, ms_line_table_of(python, code));
    }
    join_overlaps(&self);
    return self.count;
}
