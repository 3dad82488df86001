/* A private folder for a test's files, removed at exit, and output captured in memory. */
#pragma once

#include "require.h"

const char *scratch_folder(void);
/** The path of `name` in the folder; valid until the next call. */
const char *scratch_path(const char *name);
/** Remove the folder's files. */
void scratch_empty(void);
/** While this is on, `stat` finds nothing outside the folder. */
void scratch_confine(bool on);
void write_file(const char *path, const void *bytes, size_t count);

typedef struct {
    FILE *out;
    char *text;
    size_t length;
} capture;

FILE *capture_begin(capture *output);
/** What was written, for the caller to free. */
char *capture_end(capture *output);
