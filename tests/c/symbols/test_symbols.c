/* The test program is its own subject: the loader and the compiler know the right answers. */
#include "support/properties.h"
#include "support/testing.h"
#include "symbols/elf.h"
#include "symbols/symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>

static size_t read_self(uint8_t **bytes)
{
    FILE *file = fopen("/proc/self/exe", "rb");
    REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
    long count = ftell(file);
    REQUIRE(count > 0 && (*bytes = malloc((size_t)count)) && fseek(file, 0, SEEK_SET) == 0);
    REQUIRE(fread(*bytes, 1, (size_t)count, file) == (size_t)count && fclose(file) == 0);
    return (size_t)count;
}

enum { LANDMARK_LINE = __LINE__ + 1 };
__attribute__((noinline)) static uint64_t landmark(void)
{
    Dl_info info;
    struct link_map *map = NULL;
    REQUIRE(dladdr1((void *)landmark, &info, (void **)&map, RTLD_DL_LINKMAP));
    return (uintptr_t)landmark - map->l_addr;
}

TEST(names_a_function_only_in_the_build_that_was_recorded)
{
    char path[PATH_MAX];
    uint8_t *bytes = NULL;
    size_t count = read_self(&bytes);
    ms_elf elf = {0};
    ms_symbols symbols = {0};
    ms_symbol symbol;
    assert_true(realpath("/proc/self/exe", path) && ms_elf_read(&elf, bytes, count));
    assert_true(ms_symbols_find(&symbols, path, elf.build_id, landmark() + 1, &symbol));
    assert_string_equal(symbol.function, "landmark");
    if (dlopen("libdw.so.1", RTLD_LAZY)) {
        assert_contains(symbol.file, "test_symbols.c");
        assert_in_range(symbol.line, LANDMARK_LINE, LANDMARK_LINE + 1);
    }
    assert_true(ms_symbols_find(&symbols, path, "0123", landmark() + 1, &symbol));
    assert_int_equal(strtoull(symbol.function, NULL, 16), landmark() + 1);
    assert_null(symbol.file);
    assert_true(ms_symbols_find(&symbols, "/no/such/file.so", "", 0xabc, &symbol));
    assert_string_equal(symbol.function, "0xabc");
    ms_symbols_clear(&symbols);
    free(elf.functions.items);
    free(bytes);
}

TEST(a_damaged_file_is_read_within_its_bounds)
{
    uint8_t *bytes = NULL;
    size_t count = read_self(&bytes), table_at = ((const Elf64_Ehdr *)bytes)->e_shoff;
    REQUIRE(table_at < count && count > 1024 && count < 1U << 30);
    dice random = {1};
    for (unsigned turn = 0; turn < 300; turn++) {
        size_t at = turn % 4 ? table_at + roll(&random) % 2048 : roll(&random) % 1024;
        if (at >= count)
            continue;
        uint8_t old = bytes[at];
        bytes[at] = (uint8_t)roll(&random);
        check_elf(bytes, turn % 10 ? count : at);
        bytes[at] = old;
    }
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_a_function_only_in_the_build_that_was_recorded),
        cmocka_unit_test(a_damaged_file_is_read_within_its_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
