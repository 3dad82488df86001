#include "properties.h"
#include "runs.h"
#include "scratch.h"

static void check_totals(const ms_process *process)
{
    const ms_replay_totals *totals = &process->totals;
    REQUIRE(!totals->damage.bytes); /* the writer wrote what the reader reads */
    for (const ms_pool *pool = totals->pools; pool < totals->pools + totals->pool_count; pool++) {
        REQUIRE(pool->unmatched_frees <= pool->frees);
        REQUIRE(pool->live_blocks + pool->frees - pool->unmatched_frees >= pool->allocs);
        REQUIRE(pool->live_blocks || !pool->live_bytes);
    }
}

void check_import(const uint8_t *bytes, size_t count)
{
    enum { REPORTED_SHARE = 16 }; /* reports take ten times as long as reading */
    char path[4096];
    snprintf(path, sizeof path, "%s", scratch_path("input"));
    write_file(path, bytes, count);
    ms_run *run = NULL;
    ms_error err;
    ms_status status = ms_run_open(path, EVERY_PROCESS, &run, &err);
    if (status != MS_OK) {
        REQUIRE(status == MS_ERR_FORMAT || status == MS_ERR_VERSION);
        REQUIRE(strstr(err.text, path) == err.text && strstr(err.text, "; "));
    } else if (run->imported.file) {
        for (size_t i = 0; i < run->selected.count; i++)
            check_totals(run->selected.items[i]);
        if (ms_hash_word(ms_hash_bytes(bytes, count), 16) % REPORTED_SHARE == 0)
            check_reports(run);
    }
    ms_run_close(run);
}
