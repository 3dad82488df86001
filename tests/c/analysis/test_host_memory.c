/* `resident`, and `oom` on the host: both rest on the heap's samples and the readings of usage. */
#include "analysis/oom/oom.h"
#include "analysis/resident/history.h"
#include "analysis/resident/resident.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

#define MIB ((uint64_t)1 << 20)
#define LIMIT (1000 * MIB)

enum { NUMPY = 1, PYTHON, NATIVE, INTERVAL_LOG2 = 15 };

typedef struct {
    builder *trace;
    uint32_t lines[4];
    uint64_t next_address, used_bytes;
} job;

static job start_on(builder *trace)
{
    job self = {.trace = trace, .next_address = 1 << 30};
    build_pool(trace, NUMPY, "cpu", "numpy");
    build_pool(trace, PYTHON, "cpu", "python");
    build_pool(trace, NATIVE, "cpu", "native");
    for (uint64_t i = 0; i < MS_COUNT(self.lines); i++)
        self.lines[i] = build_stack(trace, 0, "/job/train.py", i);
    return self;
}

static job start(void)
{
    return start_on(build_process(7));
}

static uint64_t take(job *self, uint8_t pool, uint64_t bytes, uint32_t stack)
{
    build_sample(self->trace, pool, self->next_address, bytes, pool ? INTERVAL_LOG2 : 0, stack);
    self->used_bytes += bytes;
    return (self->next_address += bytes) - bytes;
}

static void read_usage(job *self)
{
    build_usage(self->trace, MS_USAGE_FILES, 10 * MIB);
    build_usage(self->trace, MS_USAGE_ANONYMOUS, self->used_bytes);
}

static void read_cgroup(job *self, uint64_t used_bytes)
{
    build_usage(self->trace, MS_USAGE_CGROUP_LIMIT, LIMIT);
    build_usage(self->trace, MS_USAGE_CGROUP_USED, used_bytes);
    read_usage(self);
}

static void refuse(job *self, uint8_t pool, uint64_t bytes, uint32_t stack)
{
    read_usage(self);
    build_capacity(self->trace, MS_POOL_CPU, LIMIT - self->used_bytes, LIMIT);
    build_refusal(self->trace, pool, bytes, stack);
}

static ms_resident resident_of(ms_run *run)
{
    ms_error err;
    ms_resident resident;
    REQUIRE(ms_find_resident(run, &resident, &err) == MS_OK);
    return resident;
}

static ms_oom oom_of(ms_run *run)
{
    ms_error err;
    ms_oom oom;
    REQUIRE(ms_find_oom(run, NULL, &oom, &err) == MS_OK);
    return oom;
}

static ms_run *run_of_both(builder *first, builder *second)
{
    scratch_empty();
    build_save(first, scratch_path("first" MS_TRACE_SUFFIX));
    build_save(second, scratch_path("second" MS_TRACE_SUFFIX));
    return run_at(scratch_folder(), EVERY_PROCESS);
}

static void expect_text(ms_run *run, ms_reporter *write, const char *part)
{
    char *text = report_of(run, write, (ms_report_options){0});
    assert_contains(text, part);
    free(text);
}

static void expect_cause(job *self, ms_cause cause, const char *words)
{
    ms_run *run = run_of(self->trace);
    ms_oom oom = oom_of(run);
    assert_int_equal(oom.failure_count, 1);
    assert_int_equal(oom.failures->cause, cause);
    expect_text(run, ms_report_oom, words);
    expect_text(run, ms_report_verdict, "out of memory");
    ms_run_close(run);
}

static void expect_failures(job *self, size_t count)
{
    ms_run *run = run_of(self->trace);
    assert_int_equal(oom_of(run).failure_count, count);
    ms_run_close(run);
}

TEST(the_parts_and_lines_are_those_of_the_highest_reading)
{
    job self = start();
    take(&self, MS_POOL_CPU, 20 * MIB, self.lines[1]);
    take(&self, PYTHON, 10 * MIB, self.lines[1]);
    read_usage(&self);
    build_step(self.trace, MS_STEPS_EXPLICIT);
    uint64_t brief = take(&self, NUMPY, 60 * MIB, self.lines[2]);
    read_usage(&self);
    build_pool_free(self.trace, NUMPY, brief);
    self.used_bytes -= 60 * MIB;
    take(&self, NATIVE, 5 * MIB, self.lines[3]);
    read_usage(&self);
    ms_run *run = run_of(self.trace);
    const ms_host_memory *memory = resident_of(run).items;
    assert_int_equal(memory->parts.resident_bytes, 100 * MIB);
    assert_int_equal(memory->parts.bytes[MS_PART_NUMPY], 60 * MIB);
    assert_int_equal(memory->step, 2);
    assert_int_equal(memory->site_count, 3);
    assert_string_equal(memory->sites[0].memory, "numpy");
    assert_string_equal(memory->sites[1].memory, "tensor");
    assert_ptr_equal(memory->sites[1].place.site, memory->sites[2].place.site);
    expect_text(
        run, ms_report_resident,
        "5.0 times its 20.0 MiB of tensors on the host, mainly because of 60.0 MiB of NumPy");
    ms_resident_history history = *resident_of(run).histories;
    uint64_t highest_bytes = 0;
    for (size_t i = 0; i < history.count; i++)
        highest_bytes = MS_MAX(highest_bytes, history.columns[i].parts.resident_bytes);
    assert_int_equal(highest_bytes, 100 * MIB);
    assert_true(history.columns[history.count - 1].parts.resident_bytes < highest_bytes);
    ms_run_close(run);
}

TEST(what_was_freed_since_the_last_reading_is_free_space_at_a_later_peak)
{
    job self = start();
    uint64_t table = take(&self, NATIVE, 50 * MIB, self.lines[1]);
    build_usage(self.trace, MS_USAGE_HEAP_IN_USE, self.used_bytes);
    build_usage(self.trace, MS_USAGE_HEAP_FREE, MIB);
    self.used_bytes += MIB;
    read_usage(&self);
    build_pool_free(self.trace, NATIVE, table);
    build_resident(self.trace, 63 * MIB);
    ms_run *run = run_of(self.trace);
    const uint64_t *parts = resident_of(run).items->parts.bytes;
    assert_int_equal(parts[MS_PART_ALLOCATOR_FREE], 51 * MIB);
    assert_in_range(parts[MS_PART_UNEXPLAINED], 2 * MIB - 1, 2 * MIB);
    ms_run_close(run);
}

TEST(code_that_is_paged_in_at_the_exit_does_not_move_the_peak)
{
    job self = start();
    take(&self, NUMPY, 60 * MIB, self.lines[2]);
    read_usage(&self);
    build_step(self.trace, MS_STEPS_EXPLICIT);
    build_finalizing(self.trace);
    build_usage(self.trace, MS_USAGE_FILES, 90 * MIB);
    build_usage(self.trace, MS_USAGE_ANONYMOUS, 55 * MIB);
    build_resident(self.trace, 145 * MIB);
    ms_run *run = run_of(self.trace);
    const ms_host_memory *memory = resident_of(run).items;
    assert_int_equal(memory->parts.resident_bytes, 70 * MIB);
    assert_int_equal(memory->step, 1);
    ms_run_close(run);
}

TEST(a_module_of_the_job_is_no_import_even_while_it_is_imported)
{
    job self = start();
    uint32_t importing = build_stack(self.trace, self.lines[1], "<frozen importlib._bootstrap>", 9);
    take(&self, PYTHON, 30 * MIB, build_stack(self.trace, importing, "/lib/python3.11/json.py", 1));
    take(&self, NUMPY, 40 * MIB, build_stack(self.trace, importing, "/job/data.py", 5));
    read_usage(&self);
    ms_run *run = run_of(self.trace);
    const ms_host_memory *memory = resident_of(run).items;
    assert_int_equal(memory->import_bytes, 30 * MIB);
    assert_int_equal(memory->job_bytes, 40 * MIB);
    assert_int_equal(memory->job_sites->place.site->line, 5);
    ms_run_close(run);
}

TEST(a_buffer_that_was_never_written_is_no_line_of_resident_memory)
{
    for (uint64_t spare = 40 * MIB; spare <= 400 * MIB; spare *= 10) {
        job self = start();
        take(&self, NUMPY, 80 * MIB, self.lines[1]);
        take(&self, NUMPY, spare, self.lines[2]);
        self.used_bytes -= spare;
        build_usage(self.trace, MS_USAGE_UNTOUCHED_NUMPY, spare);
        read_usage(&self);
        take(&self, NUMPY, 40 * MIB, self.lines[1]);
        read_usage(&self);
        ms_run *run = run_of(self.trace);
        const ms_host_memory *memory = resident_of(run).items;
        assert_int_equal(memory->site_count, 1);
        assert_int_equal(memory->sites->bytes, 120 * MIB);
        ms_run_close(run);
    }
}

TEST(without_readings_only_the_total_and_the_tensors_are_known)
{
    builder *trace = build_process(7);
    build_alloc(trace, 1 << 30, 20 * MIB, (block_details){0});
    build_resident(trace, 90 * MIB);
    build_free(trace, 1 << 30);
    build_resident(trace, 70 * MIB);
    ms_run *run = run_of(trace);
    const ms_resident_parts *parts = &resident_of(run).items->parts;
    assert_int_equal(parts->bytes[MS_PART_TENSOR], 20 * MIB);
    assert_int_equal(parts->bytes[MS_PART_UNEXPLAINED], 70 * MIB);
    expect_text(run, ms_report_resident, "Not recorded: NumPy arrays");
    ms_run_close(run);
}

TEST(the_total_counts_shared_pages_once_and_only_processes_alive_together)
{
    for (unsigned overlap = 0; overlap < 2; overlap++) {
        job ranks[2] = {start(), start_on(build_process(8))};
        for (unsigned i = 0; i < 2; i++) {
            ranks[i].trace->time_ns += i && !overlap ? 2000000 : 0;
            take(&ranks[i], NUMPY, 90 * MIB, ranks[i].lines[1]);
            build_usage(ranks[i].trace, MS_USAGE_PROPORTIONAL, 95 * MIB);
            read_usage(&ranks[i]);
            ranks[i].trace->time_ns += 1000000;
            read_usage(&ranks[i]);
        }
        ms_run *run = run_of_both(ranks[0].trace, ranks[1].trace);
        assert_int_equal(resident_of(run).total.unique_bytes, (overlap ? 190 : 100) * MIB);
        ms_run_close(run);
    }
}

TEST(a_leak_on_the_heap_is_the_cause_whoever_is_refused)
{
    for (uint8_t refused = MS_POOL_CPU; refused <= (uint8_t)NATIVE; refused++) {
        job self = start();
        for (unsigned step = 0; step < 9; step++) {
            take(&self, NUMPY, 110 * MIB, self.lines[1]);
            build_step(self.trace, MS_STEPS_EXPLICIT);
        }
        refuse(&self, refused, 20 * MIB, self.lines[3]);
        if (refused != MS_POOL_CPU) /* and again, while it prints the traceback */
            refuse(&self, NATIVE, 4096, 0);
        expect_cause(&self, MS_CAUSE_LEAK, "allocated at /job/train.py:1");
    }
}

TEST(an_absurd_request_is_no_leak_though_there_is_one)
{
    job self = start();
    for (unsigned step = 0; step < 9; step++) {
        take(&self, NUMPY, 50 * MIB, self.lines[1]);
        build_step(self.trace, MS_STEPS_EXPLICIT);
    }
    refuse(&self, NUMPY, 100 * LIMIT, self.lines[3]);
    expect_cause(&self, MS_CAUSE_REQUEST_TOO_LARGE, "refused to NumPy");
}

TEST(a_trickle_is_not_blamed_for_a_process_that_was_full_from_the_start)
{
    for (uint8_t refused = MS_POOL_CPU; refused <= (uint8_t)PYTHON; refused += PYTHON) {
        job self = start();
        take(&self, NUMPY, 990 * MIB, self.lines[1]);
        for (unsigned step = 0; step < 9; step++) {
            take(&self, PYTHON, MIB, self.lines[2]);
            build_step(self.trace, MS_STEPS_EXPLICIT);
        }
        refuse(&self, refused, 2 * MIB, self.lines[3]);
        expect_cause(&self, refused ? MS_CAUSE_WORKING_SET : MS_CAUSE_OUTSIDE_POOL,
                     "990.0 MiB of it NumPy arrays");
    }
}

static void refuse_under(job *self, uint32_t limit, uint8_t pool, uint64_t unrecorded_bytes)
{
    read_usage(self);
    build_capacity(self->trace, MS_POOL_CPU, LIMIT - self->used_bytes - unrecorded_bytes, LIMIT);
    build_refusal_with(self->trace, pool, 12 * MIB, self->lines[3], limit);
}

TEST(the_interpreter_is_not_blamed_and_the_advice_names_the_limit)
{
    const struct {
        uint32_t flag;
        const char *advice;
    } limits[] = {{MS_FAILURE_DATA_LIMIT, "raise `ulimit -d`"},
                  {MS_FAILURE_ADDRESS_LIMIT, "raise `ulimit -v`"},
                  {MS_FAILURE_MACHINE_LIMIT, "a machine with more memory"},
                  {0, "raise the cgroup's limit"}};
    for (size_t i = 0; i < MS_COUNT(limits); i++)
        for (uint8_t pool = MS_POOL_CPU; pool <= (uint8_t)NUMPY; pool++) {
            job self = start();
            take(&self, PYTHON, 700 * MIB,
                 build_stack(self.trace, self.lines[0], "<frozen importlib._bootstrap>", 9));
            take(&self, MS_POOL_CPU, 295 * MIB, self.lines[1]);
            if (limits[i].flag) {
                refuse_under(&self, limits[i].flag, pool, 0);
            } else {
                read_cgroup(&self, self.used_bytes);
                self.trace->words[MS_WORD_ENDED] = 0;
            }
            expect_cause(&self, MS_CAUSE_WORKING_SET, limits[i].advice);
        }
}

TEST(other_processes_count_against_the_machine_but_not_against_a_ulimit)
{
    for (unsigned is_machine = 0; is_machine < 2; is_machine++) {
        job self = start();
        take(&self, PYTHON, 95 * MIB, self.lines[0]);
        take(&self, MS_POOL_CPU, 200 * MIB, self.lines[1]);
        refuse_under(&self, is_machine ? MS_FAILURE_MACHINE_LIMIT : MS_FAILURE_ADDRESS_LIMIT,
                     MS_POOL_CPU, 700 * MIB);
        expect_cause(&self, is_machine ? MS_CAUSE_OUTSIDE_POOL : MS_CAUSE_WORKING_SET,
                     is_machine ? "other processes" : "libraries take another 700.0 MiB");
    }
}

TEST(a_probe_is_a_failure_only_if_the_process_died_of_it)
{
    for (unsigned by_library = 0; by_library < 2; by_library++)
        for (unsigned ending = 0; ending < 3; ending++) {
            job self = start();
            uint32_t stack = build_stack(self.trace, self.lines[3], "/env/site-packages/x/y.py", 1);
            refuse(&self, by_library ? NUMPY : NATIVE, 100 * LIMIT, stack);
            if (ending)
                self.trace->words[MS_WORD_FLAGS] |= MS_FLAG_EXIT_FAILED;
            if (ending == 2)
                build_step(self.trace, MS_STEPS_EXPLICIT);
            expect_failures(&self, ending == 1);
        }
}

static job grow_until(builder *trace, uint64_t last_mib, uint64_t others_mib)
{
    job self = start_on(trace);
    while (self.used_bytes < last_mib * MIB) {
        take(&self, NUMPY, 20 * MIB, self.lines[1]);
        read_cgroup(&self, self.used_bytes + others_mib * MIB);
        build_step(self.trace, MS_STEPS_EXPLICIT);
    }
    self.trace->words[MS_WORD_ENDED] = 0;
    return self;
}

TEST(a_kill_is_for_memory_only_near_the_cgroups_limit)
{
    job self = grow_until(build_process(7), 940, 0);
    expect_cause(&self, MS_CAUSE_LEAK, "killed at its cgroup's limit");
    self = grow_until(build_process(7), 800, 0);
    expect_failures(&self, 0);
    self = grow_until(build_process(7), 980, 0);
    self.trace->words[MS_WORD_ENDED] = 1;
    expect_failures(&self, 0);
    self = grow_until(build_process(7), 980, 0);
    self.trace->words[MS_WORD_DISMISSED] = ms_kill_word(LIMIT, false);
    expect_failures(&self, 0);
}

TEST(a_block_that_is_newer_than_the_last_reading_counts_towards_the_limit)
{
    job self = start();
    take(&self, NUMPY, 300 * MIB, self.lines[1]);
    read_cgroup(&self, 300 * MIB);
    take(&self, NUMPY, 800 * MIB, self.lines[2]);
    self.trace->words[MS_WORD_ENDED] = 0;
    expect_cause(&self, MS_CAUSE_OUTSIDE_POOL, "train.py:2");
}

TEST(a_cgroup_that_is_killed_whole_is_one_failure_of_the_process_that_leaked)
{
    job idle = start();
    take(&idle, NUMPY, 600 * MIB, idle.lines[2]);
    read_cgroup(&idle, 600 * MIB);
    idle.trace->words[MS_WORD_ENDED] = 0;
    job leaking = grow_until(build_worker(8, idle.trace), 380, 600);
    ms_run *run = run_of_both(idle.trace, leaking.trace);
    ms_oom oom = oom_of(run);
    assert_int_equal(oom.killed_count, 2);
    assert_int_equal(oom.failure_count, 1);
    assert_int_equal(oom.failures->cause, MS_CAUSE_LEAK);
    assert_int_equal(oom.failures->moment.process->pid, 8);
    expect_text(run, ms_report_oom, "2 processes killed at their cgroup's limit");
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_parts_and_lines_are_those_of_the_highest_reading),
        cmocka_unit_test(what_was_freed_since_the_last_reading_is_free_space_at_a_later_peak),
        cmocka_unit_test(code_that_is_paged_in_at_the_exit_does_not_move_the_peak),
        cmocka_unit_test(a_module_of_the_job_is_no_import_even_while_it_is_imported),
        cmocka_unit_test(a_buffer_that_was_never_written_is_no_line_of_resident_memory),
        cmocka_unit_test(without_readings_only_the_total_and_the_tensors_are_known),
        cmocka_unit_test(the_total_counts_shared_pages_once_and_only_processes_alive_together),
        cmocka_unit_test(a_leak_on_the_heap_is_the_cause_whoever_is_refused),
        cmocka_unit_test(an_absurd_request_is_no_leak_though_there_is_one),
        cmocka_unit_test(a_trickle_is_not_blamed_for_a_process_that_was_full_from_the_start),
        cmocka_unit_test(the_interpreter_is_not_blamed_and_the_advice_names_the_limit),
        cmocka_unit_test(other_processes_count_against_the_machine_but_not_against_a_ulimit),
        cmocka_unit_test(a_probe_is_a_failure_only_if_the_process_died_of_it),
        cmocka_unit_test(a_kill_is_for_memory_only_near_the_cgroups_limit),
        cmocka_unit_test(a_block_that_is_newer_than_the_last_reading_counts_towards_the_limit),
        cmocka_unit_test(a_cgroup_that_is_killed_whole_is_one_failure_of_the_process_that_leaked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
