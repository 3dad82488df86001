/*
 * The page's data while it is being written: a list of parts, each one JSON object. A part cites
 * frames by number, and ends with those that it was the first to cite.
 */
#pragma once

#include "analysis/resident/resident.h"
#include "codec/json.h"
#include "report/common/source.h"
#include "report/findings/findings.h"
#include "report/html/anonymous.h"
#include "report/html/options.h"

typedef struct {
    ms_run *run;
    const ms_html_options *options;
    ms_error *err;

    ms_findings found;
    const ms_peak **views; /* the pools that have a peak, those that matter most first */
    size_t view_count;
    ms_resident resident;
    const ms_host_memory **resident_views; /* those of its processes that the page shows */
    size_t resident_view_count;

    ms_json json; /* of the open part */
    char *part;
    size_t part_bytes;
    FILE *sentence;
    char *sentence_text;
    size_t sentence_bytes;
    bool out_of_memory;
    MS_VECTOR(char) data;
    MS_VECTOR(const ms_frame *) frames;
    ms_map frame_numbers;
    size_t written_frames;
    ms_source source;
    ms_anonymizer anonymizer; /* for no_source */
} ms_page;

MS_MUST_USE ms_status ms_page_open_part(ms_page *page);
/** Add the part to `data`, unless that would then exceed `max_bytes`: `*kept` says which. */
MS_MUST_USE ms_status ms_page_close_part(ms_page *page, size_t max_bytes, bool *kept);
void ms_page_clear(ms_page *page);

/** As ms_json_text, but a very long one is cut. */
void ms_page_text(ms_page *page, const char *key, const char *text);
/** The same for a label or a module's name, which may be the job's data. */
void ms_page_label(ms_page *page, const char *key, const char *name);
/** The member `holder`. */
void ms_page_holder(ms_page *page, const ms_holder *holder);
/** What has been written to `page->sentence` since the last call. */
void ms_page_sentence(ms_page *page, const char *key);
void ms_page_say(ms_page *page, const char *key, const char *format, ...) MS_PRINTF(3, 4);
/** Its number, or null. */
void ms_page_frame(ms_page *page, const char *key, const ms_frame *frame);
/** The numbers of `site` and `origin`, as a pair. */
void ms_page_place(ms_page *page, const char *key, ms_place place);
/** A frame with the source around it, or null. */
void ms_page_excerpt(ms_page *page, const char *key, const ms_frame *frame,
                     const ms_process *process);
/**
 * `count` numbers, `stride_bytes` apart, less `base`. Only changes are written, each as a pair: how
 * many items on, and by how much.
 */
void ms_page_series(ms_page *page, const char *key, const uint64_t *first, size_t stride_bytes,
                    size_t count, uint64_t base);
/** The member `name`, as in "rank 1, cuda:1". */
void ms_page_pool_name(ms_page *page, const ms_process *process, const ms_pool *pool);
/** The member `view`: which of `views` shows `pool`, or a copy of it. */
void ms_page_cite_view(ms_page *page, const ms_process *process, const ms_pool *pool);
/** Whether `pool`, which may be a copy, is that of `peak`. */
bool ms_is_pool_of(const ms_peak *peak, const ms_process *process, const ms_pool *pool);

/** The member `findings`. */
MS_MUST_USE ms_status ms_page_findings(ms_page *page);
/** Fill `resident` and `resident_views`, once the leaks and failures are known. */
MS_MUST_USE ms_status ms_page_choose_resident(ms_page *page);
/** An index into `resident_views`, or their number. */
size_t ms_resident_view_of(const ms_page *page, const ms_process *process);
/** The members `resident` and `job_resident_bytes`. */
void ms_page_resident(ms_page *page);
/** The member `ranks`. */
void ms_page_ranks(ms_page *page);
/** The member `comparison`. */
void ms_page_comparison(ms_page *page);
/** The member `fit`. */
void ms_page_fit(ms_page *page);

/** One pool in detail. */
typedef struct ms_view ms_view;
/** With one `coarseness`th of the full detail, once the failures are known. NULL if memory runs
 * out. */
ms_view *ms_view_create(ms_page *page, const ms_peak *peak, size_t coarseness);
/** Append what must listen to a replay of its process. False if memory runs out. */
MS_MUST_USE bool ms_listen_for_view(ms_view *self, ms_listener_list *list);
/** The member `view`. It replays the process if no replay has told it all that it needs. */
MS_MUST_USE ms_status ms_put_view(ms_view *self);
void ms_view_destroy(ms_view *self);

/** The page around its data, made from web/ by CMake. */
extern const unsigned char ms_page_head[], ms_page_tail[];
