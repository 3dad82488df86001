/* One device's dump and its Python trace: two CSV files, or two tables of one database. */
#pragma once

#include "msmemscope/write/dump.h"

#include <stdio.h>

/** The 12 columns, but for the pid. A NULL name is "N/A", and a NULL stack is empty. */
typedef struct {
    uint64_t id, time_ns;
    const char *event, *type, *name;
    uint32_t tid;
    const char *device, *ptr, *attr, *python_stack, *c_stack;
    bool is_mark; /* its name is always in quotes */
} ms_dump_cells;

/** A row of the Python trace. A time of 0 is not known. */
typedef struct {
    const char *function;
    uint64_t start_ns, end_ns;
    uint32_t tid;
} ms_dump_call;

typedef struct ms_dump_file ms_dump_file;

/** Begin the dump in `folder`/dump. Close `*out` whatever the result. */
MS_MUST_USE ms_status ms_dump_file_open(const char *folder, const char *stamp,
                                        ms_dump_format format, uint64_t pid, unsigned room_parts,
                                        ms_dump_file **out, ms_error *err);
MS_MUST_USE ms_status ms_dump_file_add(ms_dump_file *file, const ms_dump_cells *row, ms_error *err);
MS_MUST_USE ms_status ms_dump_file_add_call(ms_dump_file *file, const ms_dump_call *call,
                                            ms_error *err);
/** As ms_output_close. `file` may be NULL. */
MS_MUST_USE ms_status ms_dump_file_close(ms_dump_file *file, ms_status status, ms_error *err);

/** Write `folder`/`name` into `path`. */
MS_MUST_USE ms_status ms_dump_join(char *path, const char *folder, const char *name, ms_error *err);

enum { MS_DUMP_FILE_MODE = 0600 };
