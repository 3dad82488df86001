#include "model/paths.h"
#include "support/properties.h"
#include "support/testing.h"

TEST(tidies_absolute_paths_only)
{
    const char *cases[][2] = {
        {"/a//b/./c/", "/a/b/c"},     {"/a/b/../../../c", "/c"}, {"/..", "/"}, {"/", "/"},
        {"/a/..b/...", "/a/..b/..."}, {"a/../b", "a/../b"},      {"", ""}};
    for (size_t i = 0; i < MS_COUNT(cases); i++) {
        char path[32];
        snprintf(path, sizeof path, "%s", cases[i][0]);
        ms_tidy_path(path);
        assert_string_equal(path, cases[i][1]);
    }
}

TEST(tells_whose_code_a_file_is)
{
    static const struct {
        const char *path;
        ms_code_kind kind;
    } cases[] = {
        {"/job/train.py", MS_CODE_USER},
        {"/job/torch/train.py", MS_CODE_USER},
        {"/job/bin/train.py", MS_CODE_USER},
        {"/src/torch_jobs/train.py", MS_CODE_USER},
        {"<stdin>", MS_CODE_USER},
        {"<ipython-input-3-abc>", MS_CODE_USER},
        {"<string>", MS_CODE_LIBRARY},
        {"/env/bin/accelerate", MS_CODE_LIBRARY},
        {"/env/lib/python3.11/site-packages/torchvision/ops.py", MS_CODE_LIBRARY},
        {"/usr/lib/python3/dist-packages/torch/nn.py", MS_CODE_FRAMEWORK},
        {"/usr/lib/python3.11/copy.py", MS_CODE_FRAMEWORK},
        {"/src/torch/nn.py", MS_CODE_FRAMEWORK},
        {"/home/torchinductor_x/train.py", MS_CODE_USER},
        {"/home/site-packages-old/train.py", MS_CODE_USER},
        {"/srv/lib/python3.11-port/train.py", MS_CODE_USER},
        {"C:\\Lib\\train.py", MS_CODE_USER},
        {"C:\\Python311\\Lib\\copy.py", MS_CODE_FRAMEWORK},
        {"/usr/lib64/python3.13t/copy.py", MS_CODE_FRAMEWORK},
        {"/cache/ab/cabdefghijklmnopqrstuvwxyz234567abcdefghijklmnopqrst.py", MS_CODE_FRAMEWORK},
        {"/cache/zz/cabdefghijklmnopqrstuvwxyz234567abcdefghijklmnopqrst.py", MS_CODE_USER},
        {"<frozen runpy>", MS_CODE_FRAMEWORK},
    };
    for (size_t i = 0; i < MS_COUNT(cases); i++)
        if (ms_code_kind_of(cases[i].path, (const char *const[]){"/src/torch"}, 1) != cases[i].kind)
            fail_msg("%s is of another kind", cases[i].path);
}

TEST(the_innermost_packages_folder_counts)
{
    assert_string_equal(ms_within_packages("/a/site-packages/b/dist-packages/c/d.py"), "c/d.py");
    assert_null(ms_within_packages("/a/my-site-packages/b.py"));
}

TEST(any_path_comes_out_tidy)
{
    const char *pieces[] = {"/", "/", "/", ".", "..", "a", "/src", "/bin/", "/site-packages",
                            "<", NULL};
    dice random = {1};
    for (unsigned turn = 0; turn < 10000; turn++) {
        uint8_t text[256];
        check_path(text, roll_text(&random, pieces, text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tidies_absolute_paths_only),
        cmocka_unit_test(tells_whose_code_a_file_is),
        cmocka_unit_test(the_innermost_packages_folder_counts),
        cmocka_unit_test(any_path_comes_out_tidy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
