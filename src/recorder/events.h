/* Writing events. Until a chunk fills: no lock, no allocation, no system call. errno is kept. */
#ifndef MS_RECORDER_EVENTS_H
#define MS_RECORDER_EVENTS_H

#include "recorder/state.h"

/** Call after the real allocation. `flags` are MS_BLOCK_ bits. */
void ms_record_alloc(uint64_t address, uint64_t size_bytes, uint32_t flags);
/** Call before the real free, so that the block's next owner comes later in the trace. */
void ms_record_free(uint64_t address);
void ms_record_unmap(uint64_t address);
void ms_record_earlier_block(uint64_t address, uint64_t size_bytes, uint32_t flags);
void ms_record_step(ms_step_source source);
/** Writes nothing if this block has the tag already. */
void ms_record_tag(uint64_t address, ms_category category, uint64_t offset, uint64_t size_bytes);
void ms_forget_tags(void);
void ms_record_held(ms_category category, uint64_t count);
void ms_record_label(uint64_t address, uint64_t level, uint32_t text);
void ms_record_snapshot(uint32_t name);
void ms_record_finalizing(void);
void ms_record_resident(void);
void ms_record_facts(uint32_t facts);
/** ms_define, for a caller that is outside the recorder. */
uint32_t ms_record_definition(ms_definition kind, const uint64_t *fields, unsigned count);

/* Between ms_enter and ms_leave. `sinks` has a bit for each trace that wants the event. */

void ms_emit_begin(ms_thread *self, uint32_t sinks, ms_span_kind kind, uint32_t definition,
                   uint32_t stack);
void ms_emit_end(ms_thread *self, uint32_t sinks, ms_span_kind kind, uint32_t stack);
void ms_emit_access(ms_thread *self, uint32_t sinks, uint64_t address, uint32_t mode,
                    uint32_t view);

#endif
