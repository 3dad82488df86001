#include "support/properties.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdlib.h>

TEST(what_is_added_is_read_back)
{
    ms_launch_id launch = ms_new_launch_id();
    assert_true(ms_launch_is_local(&launch));
    assert_false(ms_launch_is_local(&(ms_launch_id){"0123456789abcdef@elsewhere"}));
    char text[2 * MS_ROSTER_LINE_BYTES] = "two\nlines ";
    memset(text + strlen(text), 'x', MS_ROSTER_LINE_BYTES);
    for (ms_roster_kind kind = 0; kind < MS_ROSTER_KINDS; kind++)
        ms_roster_add(
            scratch_folder(), &launch,
            (ms_roster_entry){kind, 7, (int64_t)kind - 1, UINT32_MAX, kind % 2 ? text : NULL});
    ms_arena arena = {0};
    ms_roster roster = {0};
    assert_int_equal(ms_roster_read_all(scratch_folder(), &arena, &roster, &(ms_error){0}), MS_OK);
    assert_false(roster.is_damaged);
    assert_int_equal(roster.entries.count, MS_ROSTER_KINDS);
    for (size_t i = 0; i < roster.entries.count; i++) {
        const ms_roster_entry *entry = &roster.entries.items[i];
        assert_true(entry->kind == i && entry->pid == 7 && entry->rank == (int64_t)i - 1 &&
                    entry->number == UINT32_MAX);
        assert_contains(entry->text, i % 2 ? "two lines xxx" : "");
    }
    char path[PATH_MAX];
    remove(ms_roster_path(path, scratch_folder(), &launch));
    free(roster.entries.items);
    ms_arena_clear(&arena);
}

TEST(any_text_is_read_or_counts_as_damage)
{
    const char *pieces[] = {"trace 1 - 5 a\n",
                            "ranks 1 0 3 \n",
                            "failed 2 ",
                            "started 3 - 0 p\n",
                            "followed 3 - 0\n",
                            "-",
                            " ",
                            "\n",
                            "7",
                            "99999999999",
                            "\xff",
                            NULL};
    dice random = {1};
    for (unsigned turn = 0; turn < 3000; turn++) {
        uint8_t text[256];
        check_roster(text, roll_text(&random, pieces, text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_added_is_read_back),
        cmocka_unit_test(any_text_is_read_or_counts_as_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
