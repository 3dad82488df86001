#include "recorder/loops/choice.h"

#include "base/system.h"
#include "recorder/core/levels.h"
#include "recorder/output/trace_header.h"

/* How well a loop stands for the job's progress, worst first. */
typedef enum { UNFIT, TICKS, SECONDS, ALLOCATES, FEW_CALLS, CALLS, TRAINS } loop_rank;

enum {
    DENSE_SAMPLES = 6,   /* in an iteration, so that hardly any goes unseen */
    MOST_EXPANSION = 16, /* of a file's bytes, by decoding or parsing them */
};

/* A loop that keeps less of what it allocates is at work, and is not just loading. */
#define LOADERS_SHARE 0.25

static ms_loop_count *count_of(ms_trace_slot slot, uint16_t number)
{
    return &ms_self->loops.loops[number].counts[slot];
}

/* If iterations go unseen, the number of samples between those that are seen varies widely. */
static bool sees_every_iteration(const ms_loop_count *count)
{
    double measured = (double)count->measured, mean = count->samples / measured;
    return !count->hides_rounds &&
           (count->with_sure_block * 10 >= count->measured * 9 ||
            (mean >= DENSE_SAMPLES && count->squared_samples / measured < 1.25 * mean * mean));
}

static loop_rank rank_of(ms_trace_slot slot, uint16_t number)
{
    const ms_loop_count *count = count_of(slot, number);
    ms_loop_kind kind = ms_self->loops.loops[number].kind;
    if (!number || count->steps < MS_ENOUGH_STEPS)
        return number && kind == MS_LOOP_CALLS && count->steps > 1 ? FEW_CALLS : UNFIT;
    if (kind == MS_LOOP_CALLS || kind == MS_LOOP_TRAINS)
        return kind == MS_LOOP_CALLS ? CALLS : TRAINS;
    if (count->is_loading)
        return UNFIT;
    if (kind == MS_LOOP_ALLOCATES)
        return sees_every_iteration(count) ? ALLOCATES : UNFIT;
    return kind == MS_LOOP_SECONDS ? SECONDS : TICKS;
}

bool ms_needs_time(ms_trace_slot slot, uint16_t number, ms_loop_kind unit)
{
    const ms_loop_count *iterations = count_of(slot, number);
    bool is_proven = iterations->measured >= (iterations->with_sure_block ? 2 : MS_ENOUGH_STEPS);
    if (is_proven && sees_every_iteration(iterations))
        return false;
    return unit == MS_LOOP_SECONDS || rank_of(slot, ms_self->loops.choices[slot].chosen) != SECONDS;
}

static int64_t level_bytes(void)
{
    int64_t levels[MS_LEVELS];
    ms_read_levels(levels);
    return levels[MS_LEVEL_BYTES] + levels[MS_LEVEL_NUMPY] + levels[MS_LEVEL_PYTHON] +
           levels[MS_LEVEL_NATIVE];
}

/* From its second step, since the first has the imports; then whenever its steps have doubled. */
static void review_loading(ms_loop_count *count, bool only_fills)
{
    if (count->steps < MS_MAX(count->next_review, (uint64_t)2))
        return;
    uint64_t read_bytes = ms_bytes_read_by_others();
    if (!count->next_review) {
        count->first_work = count->work;
        count->first_read_bytes = read_bytes;
        count->first_level_bytes = level_bytes();
    } else {
        double kept_bytes = (double)(level_bytes() - count->first_level_bytes);
        count->kept_share = kept_bytes / (double)(count->work - count->first_work + 1);
        bool keeps_what_it_reads =
            (double)(int64_t)(read_bytes - count->first_read_bytes) * MOST_EXPANSION >=
                kept_bytes &&
            count->kept_share >= LOADERS_SHARE / 4;
        count->is_loading =
            keeps_what_it_reads || (only_fills && count->kept_share >= LOADERS_SHARE);
    }
    count->next_review = MS_MAX(2 * count->steps, (uint64_t)MS_ENOUGH_STEPS);
}

static bool is_around(ms_trace_slot slot, uint16_t outer, uint16_t inner)
{
    for (unsigned i = 0; inner && i < MS_MAX_OPEN_LOOPS; i++)
        if ((inner = count_of(slot, inner)->outer) == outer)
            return true;
    return false;
}

static double kept_bytes_of(const ms_loop_count *count)
{
    return count->kept_share * (double)count->work;
}

static bool takes_over(ms_trace_slot slot, uint16_t number, const ms_loop_choice *choice)
{
    loop_rank rank = rank_of(slot, number), held = rank_of(slot, choice->chosen);
    const ms_loop_count *count = count_of(slot, number);
    /* These count their work in bytes alike, so a server's loop can outgrow its warm-up. */
    if (rank == SECONDS && held == ALLOCATES)
        return count->recent_work > choice->chosen_work &&
               kept_bytes_of(count) > kept_bytes_of(count_of(slot, choice->chosen));
    if (rank != held || rank == UNFIT)
        return rank > held;
    if (rank == FEW_CALLS)
        return count->steps > count_of(slot, choice->chosen)->steps;
    /* A fold keeps only the chosen loop's history, so a long run stays with an inner loop. */
    if (is_around(slot, number, choice->chosen))
        return !(ms_file_get(&ms_self->files[slot], MS_WORD_FLAGS) & MS_FLAG_CONTINUED);
    return count->recent_work > choice->chosen_work;
}

static void choose(ms_trace_slot slot, uint16_t number)
{
    ms_self->loops.choices[slot].chosen = number;
    ms_file_set_loop(&ms_self->files[slot], number);
    if (rank_of(slot, number) >= FEW_CALLS)
        ms_self->loops.has_calls |= 1U << slot;
}

void ms_add_loop_work(ms_trace_slot slot, uint16_t number, uint64_t work)
{
    ms_loop_count *count = count_of(slot, number);
    uint64_t since = ms_self->loops.choices[slot].chosen_steps;
    count->work += work;
    count->recent_work = (count->recent_since == since ? count->recent_work : 0) + work;
    count->recent_since = since;
}

void ms_reconsider_loop(ms_trace_slot slot, uint16_t number)
{
    ms_counted_loop *loop = &ms_self->loops.loops[number];
    ms_loop_choice *choice = &ms_self->loops.choices[slot];
    if (loop->kind >= MS_LOOP_ALLOCATES)
        review_loading(&loop->counts[slot], loop->only_fills);
    if (number != choice->chosen && takes_over(slot, number, choice))
        choose(slot, number);
    else if (number == choice->chosen && rank_of(slot, number) == UNFIT)
        choose(slot, 0);
    if (number == choice->chosen)
        *choice = (ms_loop_choice){.chosen = number,
                                   .chosen_steps = choice->chosen_steps + 1,
                                   .chosen_work = loop->counts[slot].work};
}

/* A loop that has kept much, and is followed by work of that size, has built that work's data. */
void ms_note_later_bytes(ms_trace_slot slot, uint64_t bytes)
{
    ms_loop_choice *choice = &ms_self->loops.choices[slot];
    const ms_loop_count *count = count_of(slot, choice->chosen);
    choice->later_bytes += bytes;
    if (choice->chosen && count->kept_share >= LOADERS_SHARE &&
        (double)choice->later_bytes > kept_bytes_of(count) / 2)
        choose(slot, 0);
}
