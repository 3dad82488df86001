#include "format/parts.h"

#include "base/attributes.h"

#include <string.h>
#include <sys/stat.h>

ms_part_header ms_part_header_of(uint32_t owner, uint64_t number, uint64_t length_bytes,
                                 uint64_t state)
{
    ms_part_header header = {.words = {[MS_PART_LENGTH] = ms_word_pack(length_bytes),
                                       [MS_PART_NUMBER] = ms_word_pack(number),
                                       [MS_PART_OWNER] = ms_word_pack(owner),
                                       [MS_PART_STATE] = ms_word_pack(state)}};
    memcpy(header.magic, MS_PART_MAGIC, sizeof header.magic);
    return header;
}

const char *ms_part_path(char path[PATH_MAX], const char *trace, uint64_t number)
{
    ms_builder builder = {.text = path, .capacity = PATH_MAX};
    ms_build_text(&builder, trace);
    ms_build_text(&builder, number == MS_CHECKPOINT        ? ".checkpoint"
                            : number == MS_NEXT_CHECKPOINT ? ".checkpoint.new"
                                                           : ".");
    if (number < MS_NEXT_CHECKPOINT)
        ms_build_number(&builder, number, 10);
    if (builder.length + 1 >= PATH_MAX)
        *path = '\0';
    return path;
}

uint64_t ms_file_bytes(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 ? (uint64_t)file.st_size : 0;
}

/* The checkpoint last, so that a fold in between makes the figure too high and not too low. */
ms_disk ms_disk_use(char path[PATH_MAX], const char *trace, uint64_t *oldest, uint64_t newest,
                    uint64_t max_bytes)
{
    ms_disk use = {0};
    if (newest) /* it may date from a larger cap */
        use.parts_bytes =
            MS_MAX(ms_part_bytes(max_bytes), ms_file_bytes(ms_part_path(path, trace, newest)));
    for (uint64_t part = *oldest; part < newest; part++) {
        uint64_t bytes = ms_file_bytes(ms_part_path(path, trace, part));
        *oldest += !bytes && part == *oldest;
        use.parts_bytes += bytes;
    }
    use.checkpoint_bytes = ms_file_bytes(ms_part_path(path, trace, MS_CHECKPOINT));
    use.all_bytes = ms_file_bytes(trace) + use.parts_bytes + use.checkpoint_bytes;
    return use;
}
