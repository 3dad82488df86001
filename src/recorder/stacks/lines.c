#include "recorder/stacks/lines.h"

/* Moves `table` to the bookmark, unless that is beyond what is looked for. */
static ms_line_bookmark resume(ms_cursor *table, ms_line_bookmark *mark, int64_t position)
{
    if (mark->position > position || mark->offset > (size_t)(table->end - table->at))
        *mark = (ms_line_bookmark){0};
    table->at += mark->offset;
    return *mark;
}

/* Pairs of bytes: how much bytecode, and how many lines further on. */
uint32_t ms_line_in_310(ms_cursor table, int32_t first_line, int64_t index, ms_line_bookmark *mark)
{
    const uint8_t *start = table.at;
    ms_line_bookmark now = resume(&table, mark, index * 2);
    while (now.position <= index * 2 && table.at < table.end) {
        now.offset = (size_t)(table.at - start);
        *mark = now;
        now.position += ms_take_byte(&table);
        int8_t delta = (int8_t)ms_take_byte(&table);
        now.lines += delta == INT8_MIN ? 0 : (uint32_t)delta;
    }
    return (uint32_t)first_line + now.lines;
}

/* Six bits to a byte, lowest first; the lowest bit of the whole is the sign. */
static uint32_t take_delta(ms_cursor *table)
{
    uint32_t value = 0;
    uint8_t byte = 0x40;
    for (unsigned shift = 0; byte & 0x40 && shift < 32; shift += 6) {
        byte = ms_take_byte(table);
        value |= (uint32_t)(byte & 0x3F) << shift;
    }
    return value & 1 ? 0 - (value >> 1) : value >> 1;
}

/* Only an entry's first byte has its top bit set. It holds a form and a count of instructions. */
uint32_t ms_line_in_311(ms_cursor table, int32_t first_line, int64_t index, ms_line_bookmark *mark)
{
    enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14 };
    const uint8_t *start = table.at;
    ms_line_bookmark now = resume(&table, mark, index);
    while (now.position <= index && table.at < table.end) {
        now.offset = (size_t)(table.at - start);
        uint8_t head = ms_take_byte(&table);
        unsigned form = head >> 3 & 15;
        if (head < 0x80)
            continue;
        *mark = now;
        now.position += (head & 7) + 1;
        if (form == NO_COLUMNS || form == LONG_FORM)
            now.lines += take_delta(&table);
        else if (form > SAME_LINE && form < NO_COLUMNS)
            now.lines += form - SAME_LINE;
    }
    return (uint32_t)first_line + now.lines;
}
