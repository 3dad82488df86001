/* Reading a small JSON text whose shape the caller knows. */
#pragma once

#include "base/slice.h"

/** After the first fault, `at` stays there and every call gives zeros, so a caller checks once. */
typedef struct {
    const char *at, *end;
    const char *expected; /* NULL until a fault; then what should have been at `at` */
    bool is_first;
} ms_json_cursor;

/** Note a fault here, unless there is one already. */
void ms_json_expect(ms_json_cursor *json, const char *what);
/** The first byte of the next value, or 0 at the end. */
char ms_json_peek(ms_json_cursor *json);
/** `bracket` is '{' or '['. */
void ms_json_enter(ms_json_cursor *json, char bracket);
/** Go to the next item of an array; at its end, leave it and return false. */
bool ms_json_next_item(ms_json_cursor *json);
/** The same for an object. `key` still has its escapes. */
bool ms_json_next_member(ms_json_cursor *json, ms_slice *key);
/** Take a null if that comes next. */
bool ms_json_take_null(ms_json_cursor *json);
bool ms_json_take_bool(ms_json_cursor *json);
/** From 0 to INT64_MAX. */
uint64_t ms_json_take_whole(ms_json_cursor *json);
/** With its escapes: see ms_json_unescape. */
ms_slice ms_json_take_string(ms_json_cursor *json);
/** Any value, nested 32 deep at most. */
void ms_json_skip_value(ms_json_cursor *json);
/** Nothing but blanks may be left. */
void ms_json_finish(ms_json_cursor *json);
