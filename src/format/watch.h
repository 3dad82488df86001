/* What --watch asks for, and what the records of a watched tensor mean. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MS_WATCH_VARIABLE "MEMSCOPE_WATCH"
/** How many MiB of full contents a process may keep. */
#define MS_WATCH_LIMIT_VARIABLE "MEMSCOPE_WATCH_MIB"
/** In a run's folder. */
#define MS_CONTENTS_FOLDER "watch"

enum { MS_MAX_WATCHES = 4096, MS_OP_NAME_BYTES = 255, MS_CONTENTS_NAME_BYTES = 48 };

typedef struct {
    char name[MS_OP_NAME_BYTES + sizeof "aten::"]; /* as in "aten::add"; "" matches nothing */
    char overload[MS_OP_NAME_BYTES];
    bool any_overload;
} ms_op_pattern;

typedef struct {
    bool is_given, full_contents;
    uint32_t output; /* of `start`; UINT32_MAX for all */
    ms_op_pattern start, end;
} ms_watch_spec;

/**
 * Read "[START[:OUTPUT]],END[,full-content]". An operator is spelt "aten::add", "aten::add.Tensor",
 * "torch._ops.aten.add.Tensor" or just "add". False, and `spec` zeroed, if the text is wrong.
 */
bool ms_parse_watch(const char *text, ms_watch_spec *spec);
/** `overload` is NULL if it is not known. */
bool ms_op_matches(const ms_op_pattern *pattern, const char *name, const char *overload);
/** The file in MS_CONTENTS_FOLDER that holds these contents. Equal contents share one. */
void ms_contents_name(uint64_t checksum, uint64_t size_bytes, char name[MS_CONTENTS_NAME_BYTES]);

/** Why a watch has ended. */
typedef enum { MS_WATCH_OPEN, MS_WATCH_STOPPED, MS_WATCH_FREED } ms_watch_ending;

/** When the watched tensors were read. The rest of that field is the operator's count of calls. */
typedef enum {
    MS_CHECK_BEFORE,
    MS_CHECK_AFTER,
    MS_CHECK_INSIDE,  /* while the operator runs, as another starts within it */
    MS_CHECK_BETWEEN, /* with no operator: at a step, or as a watch begins or ends */
    MS_CHECK_MOMENTS,
} ms_check_moment;

/** Flags of a tensor's contents. The rest of that field is the watch's slot and definition. */
enum {
    MS_CONTENT_ARGUMENT = 1, /* the operator was given this memory */
    MS_CONTENT_WRITTEN = 2,  /* as one that it writes */
    MS_CONTENT_KEPT = 4,     /* in MS_CONTENTS_FOLDER */
    MS_CONTENT_RENEWED = 8,  /* its storage had shrunk away, so these are new, not changed */
    MS_CONTENT_SLOT_SHIFT = 4,
    MS_CONTENT_DEFINITION_SHIFT = 16,
};
