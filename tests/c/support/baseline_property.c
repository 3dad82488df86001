#include "analysis/check/check.h"
#include "properties.h"
#include "report/baseline_file.h"
#include "scratch.h"

#include <stdlib.h>

/* What it is written back as; NULL if it is refused. */
static char *rewritten(ms_slice text)
{
    ms_baseline baseline = {0};
    ms_error err;
    capture output;
    ms_status status = ms_baseline_parse(text, "b.json", &baseline, &err);
    REQUIRE(status == MS_OK || (strstr(err.text, "b.json") && strstr(err.text, "--save-baseline")));
    if (status == MS_OK)
        ms_baseline_write(&baseline, capture_begin(&output));
    for (size_t i = 0; status == MS_OK && i < baseline.figures.count; i++) {
        const ms_baseline_peak *figure = &baseline.figures.items[i];
        REQUIRE(ms_baseline_find(&baseline, figure->rank, figure->pool) == figure);
    }
    ms_baseline_clear(&baseline);
    return status == MS_OK ? capture_end(&output) : NULL;
}

void check_baseline(const uint8_t *bytes, size_t count)
{
    char *exact = malloc(count + !count); /* so that a read past the end is seen */
    REQUIRE(exact);
    memcpy(exact, bytes, count);
    char *once = rewritten((ms_slice){exact, count});
    char *twice = once ? rewritten(ms_slice_of(once)) : NULL;
    /* Writing shortens a path, and reading gives it a "./". After that nothing changes. */
    char *thrice = twice ? rewritten(ms_slice_of(twice)) : NULL;
    REQUIRE(!once || (thrice && (strstr(once, "-packages/") || strcmp(twice, thrice) == 0)));
    free(thrice);
    char *text = strndup(exact, count);
    ms_allowance allowance;
    ms_error err;
    REQUIRE(text);
    if (ms_parse_allowance(text, &allowance, &err) == MS_OK)
        REQUIRE(strchr(text, '%') ? !allowance.bytes : !allowance.millionths);
    free(text);
    free(twice);
    free(once);
    free(exact);
}
