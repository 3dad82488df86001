/*
 * Texts, frames, stacks and modules, each stored once and known by its id.
 *
 * A definition reaches every open trace before its id is returned, so no event can cite one that
 * a kill has lost. A trace opened later gets them all. All functions need the process's lock.
 */
#ifndef MS_RECORDER_DICTIONARY_H
#define MS_RECORDER_DICTIONARY_H

#include "recorder/state.h"

/** The id for this content, or 0 if there is no memory. Text is cut at MS_TEXT_MAX_BYTES. */
uint32_t ms_define_text(const char *text, size_t length);
/** For a terminated file name, made absolute: runpy, or a relative sys.path entry, leaves it
 * relative. */
uint32_t ms_define_path(const char *name, size_t length);
uint32_t ms_define(ms_definition kind, const uint64_t *fields, unsigned count);
/** The one exception: between ms_enter and ms_leave, without the lock. 0 for NULL. */
uint32_t ms_define_cached_text(ms_thread *self, const char *text);
/** Create the sink's trace, with all that is defined so far. */
void ms_open_with_definitions(ms_sink sink);

#endif
