#include "msmemscope/write/stacks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* As backtrace_symbols() has it, with the address at which the object was linked. */
static bool put_native(FILE *out, ms_store *store, const ms_native *native)
{
    if (native->named)
        return fprintf(out, "%s(%s) [0x0]\n", native->named->file, native->named->function) > 0;
    const char *function = NULL;
    uint64_t offset = 0;
    if (native->named) { /* imported, so it has this form already */
        fprintf(out, "%s(%s) [0x0]\n", native->named->file, native->named->function);
        return true;
    }
    if (!ms_symbols_locate(&store->symbols, native->path, native->build_id, native->address,
                           &function, &offset))
        return false;
    fprintf(out, "%s(%s+0x%" PRIx64 ") [0x%" PRIx64 "]\n", native->path, function, offset,
            native->address);
    return true;
}

static char *spell(const ms_names *names, ms_store *store, uint32_t stack, bool native,
                   uint32_t depth)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    bool ok = true;
    for (const ms_name *row = ms_name_of(names, stack); ok && depth && row->depth;
         row = ms_name_of(names, row->caller)) {
        if (native != (row->native != NULL))
            continue;
        depth--;
        if (native)
            ok = put_native(out, store, row->native);
        else
            fprintf(out, "%s(%" PRIu64 "): %s\n", row->frame->file, row->frame->line,
                    row->frame->function);
    }
    ok &= !ferror(out);
    if (fclose(out) == 0 && ok)
        return text;
    free(text);
    return NULL;
}

const char *ms_stack_text(ms_stack_texts *texts, const ms_names *names, ms_store *store,
                          uint32_t stack, bool native, uint32_t depth)
{
    uint64_t key = (uint64_t)depth << 32 | stack;
    __typeof__(**texts->slots) *slot = &texts->slots[native][ms_hash_word(key, MS_STACK_TEXT_BITS)];
    if (!slot->text || slot->key != key) {
        free(slot->text);
        slot->text = spell(names, store, stack, native, depth);
        slot->key = key;
    }
    return slot->text;
}

void ms_stack_texts_clear(ms_stack_texts *texts)
{
    for (size_t kind = 0; kind < MS_COUNT(texts->slots); kind++)
        for (size_t i = 0; i < MS_COUNT(texts->slots[kind]); i++)
            free(texts->slots[kind][i].text);
}
