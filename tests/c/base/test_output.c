/* The files that cannot do without a name: tests/formats/test_outputs.py has the usual case. */
#include "base/output.h"
#include "support/testing.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MANY = 200 };

static char folder[PATH_MAX / 2];

static void write_many(ms_output_group *group)
{
    ms_error err;
    ms_output_begin_group(group);
    for (int i = 0; i < MANY; i++) {
        char path[PATH_MAX];
        ms_output output;
        snprintf(path, sizeof path, "%s/%d", folder, i);
        REQUIRE(ms_output_open(&output, path, 0600, &err) == MS_OK);
        fputs("text", output.file);
        REQUIRE(ms_output_close(&output, MS_OK, &err) == MS_OK);
    }
}

/* Returns how many files there were, hidden ones included. */
static int empty_folder(void)
{
    int count = 0;
    DIR *listing = opendir(folder);
    int fd = listing ? dirfd(listing) : -1;
    REQUIRE(fd >= 0);
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += unlinkat(fd, entry->d_name, 0) == 0;
    closedir(listing);
    return count;
}

TEST(a_large_group_appears_whole_or_not_at_all)
{
    ms_error err;
    ms_output_group group;
    write_many(&group);
    assert_int_equal(ms_output_end_group(&group, MS_OK, &err), MS_OK);
    assert_int_equal(empty_folder(), MANY);
    write_many(&group);
    assert_int_equal(ms_output_end_group(&group, MS_ERR_IO, &err), MS_ERR_IO);
    assert_int_equal(empty_folder(), 0);
}

TEST(a_signal_removes_hidden_files_and_still_ends_the_process)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < MS_COUNT(signals); i++) {
        pid_t child = fork();
        if (child == 0) {
            ms_output_group group;
            signal(signals[i], SIG_DFL);
            write_many(&group);
            raise(signals[i]);
            _exit(0);
        }
        int status = 0;
        waitpid(child, &status, 0);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == signals[i]);
        assert_int_equal(empty_folder(), 0);
    }
}

TEST(a_programs_own_handling_of_signals_stays)
{
    ms_error err;
    ms_output_group group;
    signal(SIGHUP, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    write_many(&group);
    raise(SIGHUP);
    assert_int_equal(ms_output_end_group(&group, MS_OK, &err), MS_OK);
    assert_int_equal(empty_folder(), MANY);
    assert_true(signal(SIGHUP, SIG_DFL) == SIG_IGN && signal(SIGTERM, SIG_DFL) == SIG_DFL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_group_appears_whole_or_not_at_all),
        cmocka_unit_test(a_signal_removes_hidden_files_and_still_ends_the_process),
        cmocka_unit_test(a_programs_own_handling_of_signals_stays),
    };
    snprintf(folder, sizeof folder, "%s/memscope-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    REQUIRE(mkdtemp(folder));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(folder);
    return failed;
}
