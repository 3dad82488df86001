/* Other tools do not write their events in order of time. This sorts them in bounded memory. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/** An event between being read and being written. The sorter reads the first two members; each
 * importer gives the others its own meaning. */
typedef struct {
    uint64_t time_ns;
    uint64_t order; /* decides among equal times; after it, the order of adding does */
    uint64_t address, size_bytes, extra, used_bytes;
    uint32_t stack, name, tid;
    uint16_t process;
    uint8_t kind, pool;
} ms_import_event;

/** Beyond this many events, sorted batches go to a temporary file. */
enum { MS_SORTER_BATCH = 1 << 16 };

typedef struct ms_sorter ms_sorter;
typedef ms_status ms_import_event_visitor(void *self, const ms_import_event *event);

/** NULL if memory runs out. */
ms_sorter *ms_sorter_create(void);
MS_MUST_USE ms_status ms_sorter_add(ms_sorter *sorter, const ms_import_event *event, ms_error *err);
/** Visit every event in order, until one fails. It may be done again, but nothing more added. */
MS_MUST_USE ms_status ms_sorter_each(ms_sorter *sorter, ms_import_event_visitor *visit, void *self,
                                     ms_error *err);
void ms_sorter_destroy(ms_sorter *sorter);
