/*
 * msMemScope's rule for inefficient memory, for the writer and for check_inefficient. It is kept as
 * it is so that the figures match; analysis/waste/waste.h is our own.
 */
#ifndef MS_MSMEMSCOPE_RULES_INEFFICIENT_H
#define MS_MSMEMSCOPE_RULES_INEFFICIENT_H

#include <stdbool.h>
#include <stdint.h>

enum { MS_IDLE_TICKS = 3000, MS_INEFFICIENCIES = 3 };

/** Each family of blocks counts for itself. Operators of ATen move the first two. */
typedef enum { MS_TICKS_PTA, MS_TICKS_HOST, MS_TICKS_ATB, MS_TICK_FAMILIES } ms_tick_family;

/** Zeroed, it is ready. */
typedef struct {
    uint64_t now, last_alloc, last_free; /* the last two are of finished ticks */
    bool in_operator, has_alloc, has_free;
} ms_ticks;

typedef struct {
    uint64_t alloc, last_access;      /* 0 if there was none */
    bool used;                        /* after the tick of its allocation */
    uint8_t found[MS_INEFFICIENCIES]; /* MS_DUMP_EARLY_ALLOCATION and so on, in the order found */
} ms_block_ticks;

/** MS_TICK_FAMILIES for an Event Type that is not judged. */
ms_tick_family ms_tick_family_of(const char *event_type);

void ms_tick_operator(ms_ticks families[MS_TICK_FAMILIES], bool is_atb, bool starts);
/** A block whose allocation was not seen moves the count, and is not judged. */
void ms_tick_alloc(ms_ticks *ticks, ms_block_ticks *block);
void ms_tick_access(ms_ticks *ticks, ms_block_ticks *block, uint64_t idle_ticks);
void ms_tick_free(ms_ticks *ticks, ms_block_ticks *block);

typedef struct {
    char text[64];
} ms_inefficiency;

/** The value of `inefficient_type`, from those of `found` that are among `kinds`; or "". */
ms_inefficiency ms_name_inefficiency(const uint8_t found[MS_INEFFICIENCIES], uint32_t kinds);

#endif
