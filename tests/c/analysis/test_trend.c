/* A curve for each rule of src/analysis/leaks/trend.c, then random families of healthy and leaking
 * lines.
 */
#include "analysis/leaks/handover.h"
#include "analysis/leaks/trend.h"
#include "base/vector.h"
#include "support/testing.h"

#include <inttypes.h>

enum { UNIT = 4096 };

typedef struct {
    uint64_t bytes, born;
} block;

typedef struct {
    MS_VECTOR(block) blocks;
    size_t oldest;
} queue;

/* One line of a job. It is followed block by block, so that its survivors are known too. */
typedef struct {
    queue kept, passing;
    ms_level level;
    ms_series series;
} line;

static void add(line *job, queue *to, uint64_t bytes)
{
    REQUIRE(MS_PUSH(to->blocks, ((block){bytes, job->series.ticks})));
    job->level.bytes += bytes;
    job->level.blocks++;
}

static void trim(line *job, queue *from, size_t count)
{
    while (from->blocks.count - from->oldest > count) {
        job->level.bytes -= from->blocks.items[from->oldest++].bytes;
        job->level.blocks--;
    }
    if (!count)
        from->blocks.count = from->oldest = 0;
}

static void replace(line *job, uint64_t bytes)
{
    trim(job, &job->passing, 0);
    add(job, &job->passing, bytes);
}

static void end_tick(line *job)
{
    REQUIRE(ms_series_extend(&job->series, job->series.ticks + 1, job->level));
}

static void end_line(line *job)
{
    free(job->kept.blocks.items);
    free(job->passing.blocks.items);
    free(job->series.samples);
}

static ms_trend judge(line *job, uint64_t quiet_ticks)
{
    uint64_t survivors[MS_SERIES_MAX_SAMPLES] = {0}, stride = ms_series_stride(job->series.ticks);
    const queue *queues[] = {&job->kept, &job->passing};
    for (size_t i = 0; i < MS_COUNT(queues); i++)
        for (size_t at = queues[i]->oldest; at < queues[i]->blocks.count; at++)
            survivors[queues[i]->blocks.items[at].born / stride] +=
                queues[i]->blocks.items[at].bytes;
    ms_trend trend = ms_trend_of(&job->series, survivors, quiet_ticks);
    end_line(job);
    return trend;
}

/*
 * A character is a tick:
 *   .    nothing                           1-9  keep a block of that many units
 *   +    add a passing block of 9 units    !    release the passing blocks
 *   a-z  replace them by one of 1 to 26    -    release the oldest passing block
 *   *    both 1 and +                      #    both 1 and !
 */
static line draw(const char *ticks)
{
    line job = {0};
    for (const char *at = ticks; *at; at++) {
        if (*at >= '1' && *at <= '9')
            add(&job, &job.kept, (uint64_t)(*at - '0') * UNIT);
        if (*at >= 'a' && *at <= 'z')
            replace(&job, (uint64_t)(*at - 'a' + 1) * UNIT);
        if (*at == '*' || *at == '#')
            add(&job, &job.kept, UNIT);
        if (*at == '*' || *at == '+')
            add(&job, &job.passing, 9 * UNIT);
        if (*at == '#' || *at == '!' || *at == '-')
            trim(&job, &job.passing,
                 *at == '-' ? job.passing.blocks.count - job.passing.oldest - 1 : 0);
        end_tick(&job);
    }
    return job;
}

static ms_trend trend_of(const char *ticks, uint64_t quiet_ticks)
{
    line job = draw(ticks);
    return judge(&job, quiet_ticks);
}

#define assert_trend(ticks, expected) assert_int_equal(trend_of(ticks, 0).kind, MS_TREND_##expected)

TEST(twenty_ticks_are_enough)
{
    assert_trend("1111111111111111111", NONE);
    assert_trend("11111111111111111111", GROWING);
    assert_trend("....................", NONE);
}

TEST(warm_up_and_one_late_block_are_no_growth)
{
    assert_trend("1111111111....................", NONE);
    assert_trend("1........................9....", NONE);
}

TEST(growth_that_stops_has_ended)
{
    assert_trend("111111111111111111111111......", ENDED);
    assert_trend("1..1..1..1..1..1..1..1........", ENDED);
}

TEST(quiet_ticks_at_the_end_are_not_a_stop)
{
    assert_int_equal(trend_of("111111111111111111111111......", 6).kind, MS_TREND_GROWING);
}

TEST(a_silence_that_the_rhythm_explains_is_not_a_stop)
{
    assert_trend("1.....1.....1.....1.....1.....", GROWING);
    assert_trend("1.1...11..1...1.11..1...1.....", GROWING);
}

TEST(a_late_start_excuses_no_silence)
{
    assert_trend("1...........1111111111........", ENDED);
}

TEST(a_few_rises_must_look_like_one_cause)
{
    assert_trend("...............1.........1....", DOUBTFUL);
    assert_trend(".........1.........1.........1", GROWING);
    assert_trend(".........1.........5.........2", DOUBTFUL);
    assert_trend("....1...........1...1........1", GROWING);
    assert_trend("....9...........1...5........2", DOUBTFUL);
    assert_trend("....1..2........4...1........7", GROWING);
}

TEST(brief_growth_at_the_end_is_doubtful)
{
    assert_trend(".........................11111", DOUBTFUL);
    assert_trend("...............111111111111111", GROWING);
}

TEST(growth_that_slows_is_doubtful)
{
    assert_trend("999999999944444444441111111111", DOUBTFUL);
}

TEST(a_doubling_buffer_grows_however_seldom)
{
    ms_trend trend = trend_of(".ab.d...h.......p.............", 0);
    assert_int_equal(trend.kind, MS_TREND_GROWING);
    assert_true(trend.replaced);
}

TEST(a_block_replaced_by_larger_ones_grows_only_if_it_keeps_on)
{
    assert_trend("abcdefghijklmnopqrstuvwxyz", GROWING);
    assert_trend("a...b...........c...d........e", DOUBTFUL);
}

TEST(the_rate_is_the_mean_after_warm_up_without_one_outlier)
{
    assert_int_equal(trend_of("99999999994...4...4...4...4...", 0).bytes_per_tick, UNIT);
    line job = {0};
    for (unsigned tick = 0; tick < 300; tick++) {
        add(&job, &job.kept, tick == 200 ? 10000 * UNIT : UNIT);
        end_tick(&job);
    }
    assert_in_range(judge(&job, 0).bytes_per_tick, UNIT * 95 / 100, UNIT);
}

TEST(a_sawtooth_is_no_growth_even_in_its_last_tooth)
{
    assert_trend("+++++!+++++!+++++!+++++!+++++!", NONE);
    assert_trend("++++++++++++++!+++++++++++++++", NONE);
}

TEST(blocks_that_outlive_every_release_are_a_leak_under_a_sawtooth)
{
    ms_trend trend = trend_of("*****#*****#*****#*****#*****#", 0);
    assert_int_equal(trend.kind, MS_TREND_GROWING);
    assert_int_equal(trend.bytes_per_tick, UNIT);
}

TEST(without_old_survivors_growth_must_dwarf_the_falls)
{
    assert_trend("+++++++-+++++++-+++++++-++++++", GROWING);
    assert_trend("abcdefghijklmnopqhrstuvwxyz", NONE);
}

TEST(a_handover_gains_just_what_another_line_gives_up)
{
    line rising = draw("..........++++++++++..........");
    line falling = draw("++++++++++----------..........");
    line all_at_once = draw("++++++++++.........!..........");
    assert_true(ms_is_handover(&rising.series, &falling.series));
    assert_false(ms_is_handover(&rising.series, &all_at_once.series));
    end_line(&rising);
    end_line(&falling);
    end_line(&all_at_once);
}

/* A family plays one tick of a job. `knob` is the job's own number, from 0 to 999. */
typedef struct {
    line job;
    dice random;
    uint64_t tick, ticks, knob, until;
} scene;

typedef void family(scene *now);

static uint64_t knob_between(const scene *now, uint64_t low, uint64_t high)
{
    return low + (high - low + 1) * now->knob / 1000;
}

static uint64_t any_size(scene *now)
{
    return roll_between(&now->random, UNIT, 4 * UNIT);
}

static void noise(scene *now)
{
    replace(&now->job, any_size(now));
}

static void noisy_count(scene *now)
{
    trim(&now->job, &now->job.passing, 0);
    for (uint64_t count = roll_between(&now->random, 1, 4); count > 0; count--)
        add(&now->job, &now->job.passing, UNIT);
}

static void tooth(scene *now, uint64_t length)
{
    if (now->tick == now->until) {
        trim(&now->job, &now->job.passing, 0);
        now->until += length;
    }
    add(&now->job, &now->job.passing, UNIT);
}

static void fixed_teeth(scene *now)
{
    tooth(now, knob_between(now, 2, now->ticks / 2));
}

static void random_teeth(scene *now)
{
    tooth(now, roll_between(&now->random, 1, knob_between(now, 2, now->ticks / 3)));
}

static void buffer_of(scene *now, uint64_t bytes)
{
    add(&now->job, &now->job.passing, bytes);
    trim(&now->job, &now->job.passing, knob_between(now, 1, now->ticks * 8 / 10));
}

static void bounded_buffer(scene *now)
{
    buffer_of(now, UNIT);
}

static void variable_entries(scene *now)
{
    buffer_of(now, any_size(now));
}

static void running_maximum(scene *now)
{
    uint64_t bytes = roll_between(&now->random, UNIT, 1000 * UNIT);
    if (bytes > now->job.level.bytes)
        replace(&now->job, bytes);
}

static void steady(scene *now)
{
    add(&now->job, &now->job.kept, UNIT);
}

static void steady_variable(scene *now)
{
    add(&now->job, &now->job.kept, any_size(now));
}

static void ever_larger_block(scene *now)
{
    replace(&now->job, (now->tick + 1) * UNIT);
}

static void periodic(scene *now)
{
    uint64_t period = knob_between(now, 2, now->ticks / 5);
    if (now->tick % period == now->knob % period)
        steady(now);
}

/* Fifteen times a run or more, on average. */
static void intermittent(scene *now)
{
    if (roll(&now->random) % now->ticks < knob_between(now, 15, MS_MIN(now->ticks, 200)))
        steady(now);
}

static void late_start(scene *now)
{
    if (now->tick >= knob_between(now, 0, now->ticks * 2 / 3))
        steady(now);
}

static void leak_with_noise(scene *now)
{
    steady(now);
    noise(now);
}

static void leak_under_teeth(scene *now)
{
    add(&now->job, &now->job.kept, UNIT / 4);
    tooth(now, knob_between(now, 2, now->ticks / 5));
}

typedef struct {
    const char *name;
    family *play;
    unsigned wrong_per_mille; /* not 0 where the rules are known to fall short: keep it tight */
} trial;

static void try_families(const trial *trials, size_t count, bool leaks)
{
    static const struct {
        uint64_t shortest, longest, runs;
    } bands[] = {
        {20, 49, 500}, {50, 256, 350}, {257, 3000, 140}, {3001, 30000, 9}, {100000, 100000, 1}};
    unsigned failed = 0;
    for (const trial *row = trials; row < trials + count; row++) {
        unsigned wrong = 0;
        uint64_t seed = 0;
        for (size_t band = 0; band < MS_COUNT(bands); band++)
            for (uint64_t run = 0; run < bands[band].runs; run++) {
                scene now = {.random = {seed++}};
                now.ticks = roll_between(&now.random, bands[band].shortest, bands[band].longest);
                now.knob = roll(&now.random) % 1000;
                for (; now.tick < now.ticks; now.tick++) {
                    row->play(&now);
                    end_tick(&now.job);
                }
                ms_trend_kind kind = judge(&now.job, 0).kind;
                if ((kind == MS_TREND_GROWING) != leaks && ++wrong > row->wrong_per_mille)
                    print_error("%s: seed %" PRIu64 ", %" PRIu64 " ticks, knob %" PRIu64
                                ": kind %d\n",
                                row->name, seed - 1, now.ticks, now.knob, kind);
            }
        failed += wrong > row->wrong_per_mille;
    }
    assert_int_equal(failed, 0);
}

TEST(healthy_lines_raise_no_alarm)
{
    static const trial trials[] = {
        {"noise", noise, 0},
        {"noisy count", noisy_count, 0},
        {"fixed teeth", fixed_teeth, 0},
        {"random teeth", random_teeth, 0},
        {"bounded buffer", bounded_buffer, 0},
        {"variable entries", variable_entries, 1},
        {"running maximum", running_maximum, 0},
    };
    try_families(trials, MS_COUNT(trials), false);
}

TEST(leaking_lines_are_found)
{
    static const trial trials[] = {
        {"steady", steady, 0},
        {"steady, variable sizes", steady_variable, 0},
        {"ever larger block", ever_larger_block, 0},
        {"periodic", periodic, 0},
        {"intermittent", intermittent, 0},
        {"late start", late_start, 0},
        {"leak with noise", leak_with_noise, 0},
        {"leak under teeth", leak_under_teeth, 1},
    };
    try_families(trials, MS_COUNT(trials), true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(twenty_ticks_are_enough),
        cmocka_unit_test(warm_up_and_one_late_block_are_no_growth),
        cmocka_unit_test(growth_that_stops_has_ended),
        cmocka_unit_test(quiet_ticks_at_the_end_are_not_a_stop),
        cmocka_unit_test(a_silence_that_the_rhythm_explains_is_not_a_stop),
        cmocka_unit_test(a_late_start_excuses_no_silence),
        cmocka_unit_test(a_few_rises_must_look_like_one_cause),
        cmocka_unit_test(brief_growth_at_the_end_is_doubtful),
        cmocka_unit_test(growth_that_slows_is_doubtful),
        cmocka_unit_test(a_doubling_buffer_grows_however_seldom),
        cmocka_unit_test(a_block_replaced_by_larger_ones_grows_only_if_it_keeps_on),
        cmocka_unit_test(the_rate_is_the_mean_after_warm_up_without_one_outlier),
        cmocka_unit_test(a_sawtooth_is_no_growth_even_in_its_last_tooth),
        cmocka_unit_test(blocks_that_outlive_every_release_are_a_leak_under_a_sawtooth),
        cmocka_unit_test(without_old_survivors_growth_must_dwarf_the_falls),
        cmocka_unit_test(a_handover_gains_just_what_another_line_gives_up),
        cmocka_unit_test(healthy_lines_raise_no_alarm),
        cmocka_unit_test(leaking_lines_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
