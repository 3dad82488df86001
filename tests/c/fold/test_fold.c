/* A folded trace must give the answers that the whole one gives. */
#include "analysis/oom/oom.h"
#include "analysis/waste/waste.h"
#include "fold/fold.h"
#include "model/replay.h"
#include "model/resident_parts.h"
#include "support/parts.h"
#include "support/properties.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <inttypes.h>
#include <unistd.h>

enum { TENSORS = 1, DRIVER, NUMPY, NATIVE };
enum { MIB = 1 << 20, EXACT_LINES = 8, LINES = 12, MAX_HELD = 4096, PARTS = 6 };

static char path[PATH_MAX];

typedef enum { PASSING, LEAK, SAWTOOTH, RING, REPLACED, SELDOM, PILE, KEPT_PILE, HABITS } habit;

typedef struct {
    habit habit;
    uint8_t pool;
    uint32_t stack;
    uint64_t period, from_step;
    uint64_t held[MAX_HELD];
    size_t first, end;
} line;

typedef struct {
    builder *trace;
    dice random;
    uint64_t next_address, reserved_bytes;
    uint32_t module, labels, join_stack;
    line lines[LINES];
} job;

static void make(job *self, line *at, uint64_t bytes)
{
    dice *random = &self->random;
    if (at->end - at->first == MAX_HELD)
        return;
    uint64_t address = at->held[at->end++ % MAX_HELD] = self->next_address += MIB;
    self->trace->thread = (unsigned)roll_between(random, 0, 2);
    if (at->pool >= NUMPY) {
        build_sample(self->trace, at->pool, address, at->period % 2 ? bytes * 16 : bytes,
                     (unsigned)roll_between(random, 15, 17), at->stack);
        return;
    }
    if (at->pool && roll(random) % 16 == 0) {
        if (roll(random) % 16 == 0) /* the retry succeeds */
            build_refusal(self->trace, DRIVER, 2 * MIB, at->stack);
        build_pool_alloc(self->trace, DRIVER, address, 2 * MIB, at->stack);
        build_reserved(self->trace, TENSORS, self->reserved_bytes += 2 * MIB);
    }
    build_alloc(self->trace, address, bytes,
                (block_details){.stack = at->stack,
                                .flags = (uint32_t)at->pool << MS_BLOCK_POOL_SHIFT,
                                .module = at->period % 2 ? self->module : 0,
                                .labels = at->period % 3 ? 0 : self->labels});
    if (roll(random) % 32 == 0)
        build_tag(self->trace, address, (ms_category)roll_between(random, 0, 2));
    if (roll(random) % 32 == 0)
        build_label(self->trace, address, roll_between(random, 0, 2), "late");
    if (roll(random) % 32 == 0)
        build_access(self->trace, address, MS_ACCESS_READ, build_view(self->trace, 3));
}

static void drop_down_to(job *self, line *at, size_t count)
{
    while (at->end - at->first > count)
        build_pool_free(self->trace, at->pool, at->held[at->first++ % MAX_HELD]);
}

static void run_step(job *self, line *at, uint64_t step)
{
    uint64_t bytes = roll_between(&self->random, 4096, 8192);
    if (step < at->from_step || (at->habit == SELDOM && step % at->period))
        return;
    make(self, at, at->habit == REPLACED ? step * 2048 : at->habit == PASSING ? bytes * 99 : bytes);
    if (at->habit == PASSING || at->habit == PILE ||
        (at->habit == SAWTOOTH && step % at->period == 0))
        drop_down_to(self, at, 0);
    if (at->habit == RING || at->habit == REPLACED)
        drop_down_to(self, at, at->habit == RING ? at->period : 1);
}

static void validate(job *self)
{
    for (uint64_t calls = roll_between(&self->random, 10, 300); calls > 0; calls--) {
        for (line *at = self->lines; at < self->lines + LINES; at++)
            if (at->habit == PILE || at->habit == KEPT_PILE)
                make(self, at, 65536);
        build_step(self->trace, MS_STEPS_MODULE);
    }
    for (const line *at = self->lines; at < self->lines + EXACT_LINES; at++)
        if (at->habit == PILE && at->period % 4) {
            build_alloc(self->trace, 32, (at->end - at->first) * 65536,
                        (block_details){.stack = self->join_stack});
            build_free(self->trace, 32);
        }
}

static void now_and_then(job *self, uint64_t steps)
{
    builder *trace = self->trace;
    uint64_t lot = roll(&self->random) % steps;
    if (lot < 2) {
        build_capacity(trace, DRIVER, lot * MIB, 1U << 30);
        build_refusal(trace, lot ? DRIVER : TENSORS, 64 * MIB, self->lines[lot].stack);
    } else if (lot < 4) {
        build_snapshot(trace, "here");
    } else if (lot < 6) {
        validate(self);
    } else if (lot < 9) {
        build_alloc(trace, 64 * lot, 4096, (block_details){.flags = MS_BLOCK_MAPPED});
    } else if (lot < 12) {
        build_unmap(trace, 64 * (lot - 3));
    } else if (lot < 15) {
        build_weight(trace, MIB / 2, roll(&self->random) % 8000, 1000);
        build_free(trace, 8);
    }
}

static void read_usage(job *self)
{
    uint64_t held = 0;
    for (const line *at = self->lines + EXACT_LINES; at < self->lines + LINES; at++)
        held += at->end - at->first;
    if (roll(&self->random) % 4 == 0)
        build_usage(self->trace, MS_USAGE_HEAP_FREE, roll(&self->random) % MIB);
    build_usage(self->trace, MS_USAGE_FILES, 64 * MIB + roll(&self->random) % MIB);
    build_usage(self->trace, MS_USAGE_ANONYMOUS, 192 * MIB + held * MIB / 8);
}

static void save_random_job(uint64_t seed)
{
    static job self;
    self = (job){.trace = build_process(7), .random = {seed}};
    builder *trace = self.trace;
    uint64_t steps = roll_between(&self.random, 15, seed % 3 ? 60 : 700);
    self.module = build_module(trace, "layers.0", "Net");
    self.labels = build_labels(trace, (const char *[MS_LABEL_LEVELS]){[1] = "fsdp"});
    self.join_stack = build_stack(trace, 0, "/job/train.py", LINES + 1);
    build_pool(trace, TENSORS, "cuda:0", "tensor");
    build_pool(trace, DRIVER, "cuda:0", "driver");
    build_pool(trace, NUMPY, "cpu", "numpy");
    build_pool(trace, NATIVE, "cpu", "native");
    build_alloc(trace, MIB / 2, 8192, (block_details){.flags = MS_BLOCK_MAPPED | MS_BLOCK_FILE});
    for (size_t i = 0; i < LINES; i++) {
        line *at = &self.lines[i];
        at->habit = (habit)(roll(&self.random) % HABITS);
        at->pool = (uint8_t)(roll(&self.random) % 2 + (i < EXACT_LINES ? 0 : NUMPY));
        at->stack = build_stack(trace, 0, "/job/train.py", i + 1);
        at->period = roll_between(&self.random, 2, steps);
        at->from_step = at->habit == KEPT_PILE   ? steps + 1
                        : roll(&self.random) % 3 ? 0
                                                 : roll(&self.random) % steps;
    }
    for (uint64_t step = 1; step <= steps; step++) {
        for (line *at = self.lines; at < self.lines + LINES; at++)
            run_step(&self, at, step);
        now_and_then(&self, steps);
        read_usage(&self);
        build_step(trace, MS_STEPS_MODULE);
        if (seed % 5)
            build_step(trace, MS_STEPS_OPTIMIZER);
        build_resident(trace, (1U << 28) + roll(&self.random) % MIB);
    }
    if (seed % 2)
        validate(&self);
    scratch_empty();
    snprintf(path, sizeof path, "%s", scratch_path("only" MS_TRACE_SUFFIX));
    build_save(trace, path);
}

static void cut_out(char *text, const char *from, char until)
{
    for (char *at, *end; (at = strstr(text, from)) && (end = strchr(at, until));)
        memmove(at, end + 1, strlen(end + 1) + 1);
}

static int by_text(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void put_sorted_lines(FILE *out, char *text)
{
    MS_VECTOR(char *) lines = {0};
    for (char *next; (next = strsep(&text, "\n"));)
        REQUIRE(MS_PUSH(lines, next));
    MS_SORT(lines, by_text);
    for (size_t i = 0; i < lines.count; i++)
        fprintf(out, "%s\n", lines.items[i]);
    free((void *)lines.items);
}

typedef struct {
    ms_resident_parts highest;
    uint64_t time_ns, samples_digest;
} heap_at_peak;

static uint64_t digest_samples(const ms_replay *replay)
{
    uint64_t digest = 0;
    MS_EACH_LIVE_SAMPLE (&replay->blocks, sample) {
        const uint64_t facts[] = {sample->id,         sample->address,  sample->requested_bytes,
                                  sample->size_bytes, sample->alloc_ns, sample->step,
                                  sample->call,       sample->stack,    sample->tid};
        digest += ms_hash_bytes(facts, sizeof facts);
    }
    return digest;
}

static ms_status note_highest_reading(void *state, const ms_replay *replay)
{
    heap_at_peak *self = state;
    ms_resident_parts parts = ms_resident_parts_of(&replay->now);
    if (parts.resident_bytes > self->highest.resident_bytes)
        *self = (heap_at_peak){parts, replay->now.time_ns, digest_samples(replay)};
    return MS_OK;
}

static void put_heap(FILE *out, ms_run *run)
{
    ms_error err;
    heap_at_peak peak = {0};
    const ms_process *process = run->selected.items[0];
    REQUIRE(ms_replay_trace(&process->trace, &run->store,
                            &(ms_observer){.on_usage = note_highest_reading}, &peak,
                            &err) == MS_OK);
    fprintf(out, "highest reading %" PRIx64 "\n", (uint64_t)ms_hash_bytes(&peak, sizeof peak));
    const ms_replay_totals *totals = &process->totals;
    fprintf(out, "%" PRIu64 " samples until %" PRIu64 ", usage %" PRIx64 "\n", totals->samples,
            totals->last_sample_ns, (uint64_t)ms_hash_bytes(totals->usage, sizeof totals->usage));
    for (const ms_pool *pool = totals->pools; pool < totals->pools + totals->pool_count; pool++) {
        const uint64_t figures[] = {pool->allocs,     pool->frees,     pool->allocated_bytes,
                                    pool->live_bytes, pool->peak_ns,   pool->peak_bytes,
                                    pool->peak_step,  pool->peak_block};
        for (size_t i = 0; i < MS_COUNT(figures); i++)
            fprintf(out, "%s %zu: %" PRIu64 "\n", pool->layer, i, figures[i]);
    }
}

/* All that a fold must not change. */
static char *answers_of(ms_run *run)
{
    static ms_reporter *const reports[] = {ms_report_summary, ms_report_peak,     ms_report_leaks,
                                           ms_report_oom,     ms_report_resident, ms_report_blocks};
    capture all;
    FILE *out = capture_begin(&all);
    for (size_t i = 0; i < MS_COUNT(reports); i++) {
        char *text = report_of(run, reports[i],
                               (ms_report_options){.json = true, .live = true, .stacks = true});
        cut_out(text, "\"warnings\"", ']');
        cut_out(text, "\"detail_from_", ',');
        cut_out(text, "\"replayed\"", ','); /* the allocator's model needs every block */
        if (reports[i] == ms_report_blocks) /* they may come in any order */
            put_sorted_lines(out, text);
        else
            fputs(text, out);
        free(text);
    }
    put_heap(out, run);
    return capture_end(&all);
}

static char *answers(void)
{
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    char *text = answers_of(run);
    ms_run_close(run);
    return text;
}

static void assert_same(const char *whole, char *folded)
{
    size_t at = 0;
    while (whole[at] && whole[at] == folded[at])
        at++;
    size_t from = at - MS_MIN(at, (size_t)300);
    if (whole[at] != folded[at])
        fail_msg("\n%.400s\n\nhas become\n\n%.400s", whole + from, folded + from);
    free(folded);
}

TEST(folds_at_any_moments_change_no_answer)
{
    unsigned leaks = 0, piles = 0, joins = 0, failures = 0;
    const char *seeds = getenv("FOLD_SEEDS");
    for (uint64_t seed = 0; seed < (seeds ? strtoull(seeds, NULL, 10) : 12); seed++) {
        save_random_job(seed);
        char *whole = answers();
        leaks += strstr(whole, "\"leak\"") != NULL;
        piles += strstr(whole, "module call") != NULL;
        joins += strstr(whole, "piled_bytes") != NULL;
        failures += strstr(whole, "requested_bytes") != NULL;
        split_into_parts(path, PARTS, &(dice){seed});
        for (uint64_t part = 1 + seed % 2; part <= PARTS; part += 1 + seed % 2) {
            fold_through(path, part, UINT64_MAX);
            assert_same(whole, answers());
        }
        free(whole);
    }
    assert_true(leaks && piles && joins && failures);
}

typedef struct {
    uint64_t time_ns;
    ms_resident_parts parts;
} reading;
typedef MS_VECTOR(reading) readings;

static ms_status note_reading(void *state, const ms_replay *replay)
{
    REQUIRE(MS_PUSH(*(readings *)state,
                    ((reading){replay->now.time_ns, ms_resident_parts_of(&replay->now)})));
    return MS_OK;
}

static readings all_readings(void)
{
    ms_error err;
    readings all = {0};
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    REQUIRE(ms_replay_trace(&run->selected.items[0]->trace, &run->store,
                            &(ms_observer){.on_usage = note_reading}, &all, &err) == MS_OK);
    ms_run_close(run);
    return all;
}

TEST(a_fold_thins_the_readings_of_usage_evenly_and_keeps_their_parts)
{
    readings whole = {0};
    for (uint64_t seed = 0; whole.count < 400; seed += 3) {
        free(whole.items);
        save_random_job(seed);
        whole = all_readings();
    }
    split_into_parts(path, PARTS, &(dice){1});
    for (uint64_t part = 1; part <= PARTS; part++)
        fold_through(path, part, UINT64_MAX);
    readings kept = all_readings();
    assert_in_range(kept.count, 128, 260);
    size_t at = 0;
    for (size_t i = 0; i < kept.count; i++, at++) {
        size_t from = at;
        while (at < whole.count && whole.items[at].time_ns != kept.items[i].time_ns)
            at++;
        assert_in_range(at, from, MS_MIN(from + 16, whole.count - 1));
        assert_memory_equal(&whole.items[at], &kept.items[i], sizeof(reading));
    }
    assert_memory_equal(&whole.items[whole.count - 3], &kept.items[kept.count - 3],
                        3 * sizeof(reading));
    free(whole.items);
    free(kept.items);
}

static const char *part_path(uint64_t number)
{
    static char text[PATH_MAX];
    return ms_part_path(text, path, number);
}

TEST(a_fold_that_is_killed_loses_nothing_and_counts_nothing_twice)
{
    save_random_job(1);
    char *whole = answers();
    split_into_parts(path, PARTS, &(dice){1});
    fold_through(path, 1, UINT64_MAX);
    write_file(part_path(MS_NEXT_CHECKPOINT), MS_PART_MAGIC, 8); /* before its rename */
    assert_same(whole, answers());
    assert_int_equal(ms_tidy_fold(path), 1);
    byte_vector last = read_whole(part_path(3));
    fold_through(path, 3, UINT64_MAX);
    write_file(part_path(3), last.items, last.count); /* before it had removed all its parts */
    assert_same(whole, answers());
    assert_int_equal(ms_tidy_fold(path), 3);
    assert_int_equal(access(part_path(3), F_OK), -1);
    assert_same(whole, answers());
    free(last.items);
    free(whole);
}

TEST(a_reader_outlasts_the_files_that_it_opened)
{
    save_random_job(1);
    char *whole = answers();
    split_into_parts(path, PARTS, &(dice){1});
    fold_through(path, 2, UINT64_MAX);
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    fold_through(path, 5, UINT64_MAX);
    assert_same(whole, answers_of(run));
    ms_run_close(run);
    free(whole);
}

static bool is_reported_as_damaged(void)
{
    ms_error err;
    ms_run *run = NULL;
    bool damaged = ms_run_open(scratch_folder(), EVERY_PROCESS, &run, &err) == MS_OK
                       ? run->selected.items[0]->totals.damage.bytes != 0
                       : strstr(err.text, "damaged") != NULL;
    ms_run_close(run);
    return damaged;
}

TEST(any_file_that_is_missing_is_damage)
{
    save_random_job(1);
    split_into_parts(path, 4, &(dice){1});
    fold_through(path, 1, UINT64_MAX);
    static const uint64_t files[] = {MS_CHECKPOINT, 2, 4, 5};
    for (size_t i = 0; i < MS_COUNT(files); i++) {
        byte_vector file = read_whole(part_path(files[i]));
        REQUIRE(unlink(part_path(files[i])) == 0);
        assert_true(is_reported_as_damaged());
        write_file(part_path(files[i]), file.items, file.count);
        assert_false(is_reported_as_damaged());
        free(file.items);
    }
    REQUIRE(unlink(part_path(2)) == 0);
    fold_through(path, 3, UINT64_MAX);
    assert_true(is_reported_as_damaged()); /* a fold does not hide it */
}

TEST(a_thousand_changed_bytes_are_each_reported_or_change_nothing)
{
    dice random = {1};
    scratch_empty();
    snprintf(path, sizeof path, "%s", scratch_path("only" MS_TRACE_SUFFIX));
    build_save(build_random_job(2, 21), path);
    split_into_parts(path, 3, &random);
    fold_through(path, 1, UINT64_MAX);
    char *whole = answers();
    unsigned reported = 0;
    for (unsigned turn = 0; turn < 1000; turn++) {
        const char *name = turn % 4 ? part_path(turn % 4 == 1 ? MS_CHECKPOINT : turn % 4) : path;
        byte_vector file = read_whole(name);
        /* Most of a small trace is padding, so most picks are near the start of a header
         * or chunk. */
        size_t at = turn < 256 ? turn / 4
                               : roll(&random) % file.count / MS_ALIGN_BYTES * MS_ALIGN_BYTES +
                                     roll(&random) % (turn % 3 ? 400 : MS_ALIGN_BYTES);
        uint8_t flip = (uint8_t)roll_between(&random, 1, 255);
        file.items[at] ^= flip;
        write_file(name, file.items, file.count);
        if (is_reported_as_damaged())
            reported++;
        else
            assert_same(whole, answers());
        file.items[at] ^= flip;
        write_file(name, file.items, file.count);
        free(file.items);
    }
    assert_in_range(reported, 300, 900);
    free(whole);
}

TEST(wrong_records_in_a_checkpoint_are_safe_to_report_and_to_fold)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        uint8_t bytes[64];
        roll_bytes(&(dice){seed}, bytes, sizeof bytes);
        check_checkpoint(bytes, sizeof bytes);
    }
}

static void save_in_parts(builder *trace, const char *name, uint64_t parts)
{
    snprintf(path, sizeof path, "%s", scratch_path(name));
    build_save(trace, path);
    split_into_parts(path, parts, &(dice){5});
}

TEST(a_better_source_of_steps_may_come_after_a_fold)
{
    builder *trace = build_process(7);
    uint32_t stack = build_stack(trace, 0, "/job/train.py", 1);
    for (uint64_t i = 1; i <= 530; i++) {
        build_alloc(trace, i * MIB, 4096, (block_details){.stack = stack});
        if (i <= 500)
            build_free(trace, i * MIB);
        build_step(trace, i <= 500 ? MS_STEPS_MODULE : MS_STEPS_EXPLICIT);
    }
    scratch_empty();
    save_in_parts(trace, "only" MS_TRACE_SUFFIX, PARTS);
    char *whole = answers();
    assert_contains(whole, "4.0 KiB a step");
    for (uint64_t part = 1; part <= PARTS; part++) {
        fold_through(path, part, UINT64_MAX);
        assert_same(whole, answers());
    }
    free(whole);
}

TEST(the_steps_of_the_chosen_loop_survive_a_fold)
{
    enum { REQUESTS = 1, TOKENS = 2 };
    builder *trace = build_process(7);
    uint32_t stack = build_stack(trace, 0, "/job/serve.py", 1);
    build_loop(trace, REQUESTS, MS_LOOP_CALLS, stack);
    build_loop(trace, TOKENS, MS_LOOP_CALLS, stack);
    trace->words[MS_WORD_FLAGS] |= (uint64_t)REQUESTS << MS_FLAG_LOOP_SHIFT;
    for (uint64_t token = 0; token < 800; token++) {
        build_alloc(trace, (token + 1) * MIB, 4096, (block_details){.stack = stack});
        build_step(trace, MS_STEPS_MODULE);
        if (token % 8 == 0)
            build_iteration(trace, REQUESTS);
        build_iteration(trace, TOKENS);
    }
    scratch_empty();
    save_in_parts(trace, "only" MS_TRACE_SUFFIX, PARTS);
    char *whole = answers();
    assert_contains(whole, "\"bytes_per_step\": 32768");
    assert_contains(whole, "an iteration of the loop at /job/serve.py:1");
    for (uint64_t part = 1; part <= PARTS; part++) {
        fold_through(path, part, UINT64_MAX);
        assert_same(whole, answers());
    }
    free(whole);
}

TEST(a_worker_is_judged_by_its_parents_steps_though_both_are_folded)
{
    enum { STEPS = 40000, LEAK_BYTES = 4096 };
    builder *parent = build_process(7), *worker = build_worker(8, parent);
    uint32_t leak = build_stack(worker, 0, "/job/data.py", 1),
             batch = build_stack(worker, 0, "/job/data.py", 2);
    for (uint64_t step = 1; step <= STEPS; step++) {
        worker->time_ns = parent->time_ns;
        build_alloc(worker, step % 3 + 1, MIB, (block_details){.stack = batch});
        if (step % 10 == 0)
            build_alloc(worker, step * MIB, 10 * LEAK_BYTES, (block_details){.stack = leak});
        parent->time_ns += 5000000;
        build_step(parent, MS_STEPS_OPTIMIZER);
    }
    scratch_empty();
    for (int i = 0; i < 2; i++) {
        save_in_parts(i ? worker : parent, i ? "b" MS_TRACE_SUFFIX : "a" MS_TRACE_SUFFIX, PARTS);
        fold_through(path, 3, UINT64_MAX);
        fold_through(path, 5, UINT64_MAX);
    }
    ms_error err;
    ms_leaks leaks;
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    REQUIRE(ms_find_leaks(run, &leaks, &err) == MS_OK);
    assert_int_equal(run->selected.items[0]->totals.steps, STEPS);
    assert_int_equal(leaks.verdict, MS_VERDICT_LEAK);
    assert_int_equal(leaks.growth_count, 1);
    assert_int_equal(leaks.growths[0].place.site->line, 1);
    assert_in_range(leaks.growths[0].bytes_per_step, LEAK_BYTES * 0.97, LEAK_BYTES * 1.03);
    ms_run_close(run);
}

TEST(failures_give_way_before_the_checkpoint_is_too_large)
{
    enum { FAILURES = 40, BLOCKS = 200 };
    builder *trace = build_process(7);
    for (uint64_t failure = 1; failure <= FAILURES; failure++) {
        for (uint64_t i = 1; i <= BLOCKS; i++)
            build_alloc(trace, i * MIB, failure * i, (block_details){0});
        build_refusal(trace, MS_POOL_CPU, failure, 0);
    }
    scratch_empty();
    save_in_parts(trace, "only" MS_TRACE_SUFFIX, 1);
    ms_error err;
    ms_checkpoint_buffer image = {0};
    assert_int_not_equal(ms_fold_trace(path, 1, 2 * MS_ALIGN_BYTES, &image, &err), MS_OK);
    assert_true(image.is_too_large);
    free(image.bytes.items);
    fold_through(path, 1, 64 * 1024);
    ms_oom oom;
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    REQUIRE(ms_find_oom(run, NULL, &oom, &err) == MS_OK);
    assert_in_range(oom.failure_count, 2, FAILURES - 1);
    assert_int_equal(oom.failure_count + oom.left_out, FAILURES);
    assert_int_equal(oom.failures[0].requested_bytes, 1);
    assert_int_equal(oom.failures[oom.failure_count - 1].requested_bytes, FAILURES);
    assert_int_equal(oom.failures[0].moment.pool.live_bytes, BLOCKS * (BLOCKS + 1) / 2);
    ms_run_close(run);
}

TEST(waste_claims_no_saving_off_a_peak_that_it_cannot_see)
{
    for (uint64_t early_bytes = 0; early_bytes <= 8 * MIB; early_bytes += 8 * MIB) {
        builder *trace = build_process(7);
        trace->words[MS_WORD_FLAGS] |=
            MS_FLAG_SEES_OPERATORS | 1 << (MS_FLAG_EXTRAS_SHIFT + MS_EXTRA_ACCESS);
        uint32_t stack = build_stack(trace, 0, "/job/train.py", 1),
                 empty = build_operator(trace, "aten::empty");
        build_alloc(trace, 64, early_bytes, (block_details){0});
        build_free(trace, 64);
        for (int step = 0; step < 100; step++) {
            build_begin(trace, MS_SPAN_OPERATOR, empty, stack);
            build_alloc(trace, 64, MIB, (block_details){.stack = stack, .op = empty});
            build_end(trace, MS_SPAN_OPERATOR, 0);
            build_free(trace, 64);
            build_step(trace, MS_STEPS_OPTIMIZER);
        }
        scratch_empty();
        save_in_parts(trace, "only" MS_TRACE_SUFFIX, PARTS);
        fold_through(path, 3, UINT64_MAX);
        ms_error err;
        ms_waste waste;
        ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
        REQUIRE(ms_find_waste(run, &waste, &err) == MS_OK);
        assert_int_equal(waste.count ? waste.findings[0].peak_saving_bytes : 0,
                         early_bytes ? 0 : MIB);
        ms_run_close(run);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(folds_at_any_moments_change_no_answer),
        cmocka_unit_test(a_fold_thins_the_readings_of_usage_evenly_and_keeps_their_parts),
        cmocka_unit_test(a_fold_that_is_killed_loses_nothing_and_counts_nothing_twice),
        cmocka_unit_test(a_reader_outlasts_the_files_that_it_opened),
        cmocka_unit_test(any_file_that_is_missing_is_damage),
        cmocka_unit_test(a_thousand_changed_bytes_are_each_reported_or_change_nothing),
        cmocka_unit_test(wrong_records_in_a_checkpoint_are_safe_to_report_and_to_fold),
        cmocka_unit_test(a_better_source_of_steps_may_come_after_a_fold),
        cmocka_unit_test(the_steps_of_the_chosen_loop_survive_a_fold),
        cmocka_unit_test(a_worker_is_judged_by_its_parents_steps_though_both_are_folded),
        cmocka_unit_test(failures_give_way_before_the_checkpoint_is_too_large),
        cmocka_unit_test(waste_claims_no_saving_off_a_peak_that_it_cannot_see),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
