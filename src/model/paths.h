/* Whose code a source file is, told from its path alone: a trace may be read on another machine. */
#pragma once

#include "format/code_paths.h"

#include <stddef.h>

typedef enum {
    MS_CODE_USER,
    MS_CODE_LIBRARY,   /* installed packages, console scripts and generated code */
    MS_CODE_FRAMEWORK, /* PyTorch, the standard library and memscope */
} ms_code_kind;

/** `folders` are those that the job named as the framework's; usual layouts are known without. */
ms_code_kind ms_code_kind_of(const char *path, const char *const *folders, size_t folder_count);
/** Take ".", ".." and doubled slashes out of an absolute path, in place. */
void ms_tidy_path(char *path);
