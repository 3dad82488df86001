/* The importers. Each adds processes to `conversion`, and finishes them. */
#ifndef MS_IMPORT_FORMATS_H
#define MS_IMPORT_FORMATS_H

#include "import/writer.h"
#include "trace/folder.h"

MS_MUST_USE ms_status ms_convert_dumps(ms_conversion *conversion, const ms_paths *files);
MS_MUST_USE ms_status ms_convert_snapshot(ms_conversion *conversion, const ms_paths *files);
MS_MUST_USE ms_status ms_convert_profile(ms_conversion *conversion, const ms_paths *files);

/** Append the dumps that lie in or under an output folder of msMemScope's, held by `arena`. */
MS_MUST_USE ms_status ms_find_dumps(const char *folder, ms_arena *arena, ms_paths *files,
                                    ms_error *err);
/** Equal for the files that one process wrote for its several devices. */
uint64_t ms_dump_family(const char *path);

#endif
