/* Building a row's Attr: `{key:value,...}` for CSV, and a JSON object of strings for a database. */
#pragma once

#include "base/slice.h"
#include "base/vector.h"

typedef struct {
    MS_VECTOR(char) text; /* terminated by ms_attr_end */
    bool is_json;
    bool failed; /* memory ran out */
} ms_attr;

/** Start a row's Attr in a zeroed or reused `attr`. Release it with free(attr.text.items). */
void ms_attr_begin(ms_attr *attr, bool is_json);
void ms_attr_text(ms_attr *attr, const char *key, const char *value);
void ms_attr_number(ms_attr *attr, const char *key, uint64_t value);
void ms_attr_address(ms_attr *attr, const char *key, uint64_t value);
/** Valid until the next begin. NULL if memory ran out. */
const char *ms_attr_end(ms_attr *attr);

/** Whether a value holds one of msMemScope's keys, so that only JSON can keep it apart. */
bool ms_attr_needs_json(const char *value);

typedef struct {
    char text[24];
} ms_digits;

ms_digits ms_decimal(uint64_t number);
/** `0x` and 16 digits. */
ms_digits ms_address(uint64_t address);
