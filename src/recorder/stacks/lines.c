#include "recorder/stacks/lines.h"

/* Pairs of bytes: how much bytecode, and how many lines further on. */
uint32_t ms_line_in_310(ms_cursor table, int32_t first_line, int64_t index)
{
    uint32_t line = (uint32_t)first_line;
    for (int64_t end_bytes = 0; end_bytes <= index * 2 && table.at < table.end;) {
        end_bytes += ms_take_byte(&table);
        int8_t delta = (int8_t)ms_take_byte(&table);
        line += delta == INT8_MIN ? 0 : (uint32_t)delta;
    }
    return line;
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
uint32_t ms_line_in_311(ms_cursor table, int32_t first_line, int64_t index)
{
    enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14 };
    uint32_t line = (uint32_t)first_line;
    for (int64_t end = 0; end <= index && table.at < table.end;) {
        uint8_t head = ms_take_byte(&table);
        unsigned form = head >> 3 & 15;
        if (head < 0x80)
            continue;
        end += (head & 7) + 1;
        if (form == NO_COLUMNS || form == LONG_FORM)
            line += take_delta(&table);
        else if (form > SAME_LINE && form < NO_COLUMNS)
            line += form - SAME_LINE;
    }
    return line;
}
