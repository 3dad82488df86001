#include "support/random.h"
#include "support/scratch.h"
#include "support/testing.h"
#include "text/table.h"
#include "text/writer.h"

enum { MAX_BYTES = 16384 };

TEST(a_narrow_table_is_split_and_repeats_its_first_column)
{
    static const int widths[] = {-8, 10, 10};
    capture output;
    FILE *out = ms_open_typesetter(capture_begin(&output), 20, true, NULL);
    MS_PUT_CELLS(out, widths, "name", "first", "second");
    fputs("line\n", out);
    MS_PUT_CELLS(out, widths, "a  b", "1", "22");
    ms_put_title(out, MS_TONE_PLACE, "x.py:1", "\n");
    fputs("passed: y.py:2\n", out);
    fclose(out);
    assert_string_equal(capture_end(&output), "name  first  second\n"
                                              "a  b      1      22\n\n"
                                              "name  line\n"
                                              "a  b  \033[36mx.py:1\033[0m\n"
                                              "passed: y.py:2\n");
    free(output.text);
}

static size_t count_of(const char *text, const char *piece)
{
    size_t count = 0;
    for (; (text = strstr(text, piece)); text++)
        count++;
    return count;
}

TEST(any_table_fits_and_loses_no_character)
{
    static const char *const pieces[] = {"word",         " ",        "    ", "a/", "\xE6\x98\xBE",
                                         "\xE2\x96\x81", "\xCC\x81", NULL};
    dice random = {1};
    for (int round = 0; round < 2000; round++) {
        char text[MAX_BYTES], whole[MAX_BYTES];
        uint8_t marks[MAX_BYTES] = {0};
        size_t at = 0, rows = roll_between(&random, 1, 5), columns = roll_between(&random, 4, 20);
        for (size_t i = 0; i < rows * columns; i++) {
            bool is_last = i % columns == columns - 1;
            marks[at] = i % columns ? MS_STARTS_COLUMN : 0;
            at += roll_text(&random, pieces, (uint8_t *)text + at);
            at += (size_t)sprintf(text + at, "%s", is_last ? "" : "  ") + is_last;
        }
        for (size_t i = 0; i <= at; i++)
            whole[i] = (char)(i == at ? '\0' : text[i] ? text[i] : '\n');
        capture output;
        ms_terminal_page page = {.width = roll_between(&random, 8, 120)};
        ms_typeset_table(capture_begin(&output), (ms_marked_text){text, marks}, rows, page);
        const char *shown = capture_end(&output);
        for (const char *line = shown; *line; line += strcspn(line, "\n") + 1)
            assert_true(ms_text_columns(line, strcspn(line, "\n")) <= page.width);
        for (const char *const *piece = (const char *[]){"w", "d", "/", pieces[4], pieces[6], NULL};
             *piece; piece++)
            assert_true(count_of(shown, *piece) >= count_of(whole, *piece));
        free(output.text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_narrow_table_is_split_and_repeats_its_first_column),
        cmocka_unit_test(any_table_fits_and_loses_no_character),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
