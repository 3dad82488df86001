/* write_seeds CORPUS: starting points for the two targets that read traces. */
#include "../support/builder.h"
#include "../support/scratch.h"

#include <limits.h>

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    for (unsigned seed = 1; seed <= 8; seed++) {
        char path[PATH_MAX];
        builder *trace = build_random_job(seed, seed % 2 ? 3 : 24);
        snprintf(path, sizeof path, "%s/records/seed-%u", argv[1], seed);
        byte_vector packed = build_pack(trace);
        write_file(path, packed.items, packed.count);
        free(packed.items);
        snprintf(path, sizeof path, "%s/trace/seed-%u", argv[1], seed);
        build_save(trace, path);
    }
    return 0;
}
