#include "msmemscope/read/source.h"

const char *const ms_dump_column_names[MS_COLUMNS] = {
    "ID",        "Event",     "Event Type", "Name", "Timestamp(ns)",      "Process Id",
    "Thread Id", "Device Id", "Ptr",        "Attr", "Call Stack(Python)", "Call Stack(C)"};

ms_dump_column ms_dump_column_named(ms_slice name)
{
    static const char *const plain_names[MS_COLUMNS] = {
        "id",       "event",    "eventtype", "name", "timestampns",     "processid",
        "threadid", "deviceid", "ptr",       "attr", "callstackpython", "callstackc"};
    char plain[24] = "";
    size_t length = 0;
    for (size_t i = 0; i < name.length && length + 1 < sizeof plain; i++) {
        char lower = (char)(name.at[i] | 0x20);
        if ((lower >= 'a' && lower <= 'z') || ms_is_digit(name.at[i]))
            plain[length++] = lower;
    }
    if (strcmp(plain, "timestamp") == 0 || strcmp(plain, "timestampus") == 0)
        return MS_COLUMN_TIMESTAMP;
    ms_dump_column column = 0;
    while (column < MS_COLUMNS && strcmp(plain, plain_names[column]) != 0)
        column++;
    return column;
}

ms_status ms_dump_find_columns(const char *path, const ms_slice *names, size_t count,
                               ms_dump_columns *columns, ms_error *err)
{
    static const ms_dump_column needed[] = {
        MS_COLUMN_EVENT,     MS_COLUMN_EVENT_TYPE, MS_COLUMN_TIMESTAMP, MS_COLUMN_PROCESS_ID,
        MS_COLUMN_DEVICE_ID, MS_COLUMN_PTR,        MS_COLUMN_ATTR};
    for (size_t i = 0; i < MS_COLUMNS; i++)
        columns->positions[i] = -1;
    for (size_t i = 0; i < count; i++) {
        ms_dump_column column = ms_dump_column_named(names[i]);
        if (column < MS_COLUMNS && columns->positions[column] >= 0)
            return ms_fail(err, MS_ERR_FORMAT, "%s: two columns are named `%s`; remove one", path,
                           ms_dump_column_names[column]);
        if (column < MS_COLUMNS)
            columns->positions[column] = (int)i;
    }
    for (size_t i = 0; i < MS_COUNT(needed); i++)
        if (columns->positions[needed[i]] < 0)
            return ms_fail(err, MS_ERR_FORMAT,
                           "%s: the column `%s` is missing; use the dump as msMemScope wrote it",
                           path, ms_dump_column_names[needed[i]]);
    return MS_OK;
}
