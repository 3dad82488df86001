#include "codec/json_cursor.h"

#include "codec/json_string.h"

enum { MAX_NESTING = 32 };

char ms_json_peek(ms_json_cursor *json)
{
    while (!json->expected && json->at < json->end && ms_is_blank(*json->at))
        json->at++;
    if (json->expected || json->at == json->end)
        return '\0';
    return *json->at;
}

static bool take(ms_json_cursor *json, char byte)
{
    bool found = ms_json_peek(json) == byte;
    json->at += found;
    return found;
}

/* What comes next, if it is a number or one of the three words. */
static ms_slice word_at(ms_json_cursor *json)
{
    if (!ms_json_peek(json))
        return (ms_slice){"", 0};
    const char *end = json->at;
    while (end < json->end && *end && strchr("0123456789+-.Eaeflnrstu", *end))
        end++;
    return ms_slice_between(json->at, end);
}

void ms_json_expect(ms_json_cursor *json, const char *what)
{
    json->expected = json->expected ? json->expected : what;
}

void ms_json_enter(ms_json_cursor *json, char bracket)
{
    if (!take(json, bracket))
        ms_json_expect(json, bracket == '{' ? "an object" : "a list");
    json->is_first = true;
}

static bool go_on(ms_json_cursor *json, char closing)
{
    bool is_first = json->is_first;
    json->is_first = false;
    if (take(json, closing))
        return false;
    if (!is_first && !take(json, ','))
        ms_json_expect(json, closing == '}' ? "a comma or }" : "a comma or ]");
    return !json->expected;
}

bool ms_json_next_item(ms_json_cursor *json)
{
    return go_on(json, ']');
}

bool ms_json_next_member(ms_json_cursor *json, ms_slice *key)
{
    if (!go_on(json, '}'))
        return false;
    *key = ms_json_take_string(json);
    if (!take(json, ':'))
        ms_json_expect(json, "a colon");
    return !json->expected;
}

bool ms_json_take_null(ms_json_cursor *json)
{
    bool found = ms_slice_is(word_at(json), "null");
    json->at += found ? strlen("null") : 0;
    return found;
}

bool ms_json_take_bool(ms_json_cursor *json)
{
    ms_slice word = word_at(json);
    if (ms_slice_is(word, "true") || ms_slice_is(word, "false"))
        json->at += word.length;
    else
        ms_json_expect(json, "true or false");
    return ms_slice_is(word, "true");
}

uint64_t ms_json_take_whole(ms_json_cursor *json)
{
    ms_slice word = word_at(json), digits = word;
    digits.length -= ms_slice_ends(word, ".0") ? 2 : 0; /* some tools write 5 as 5.0 */
    uint64_t number = 0;
    if (!ms_slice_number(digits, &number) || number > INT64_MAX) {
        ms_json_expect(json, "a whole number");
        return 0;
    }
    json->at += word.length;
    return number;
}

ms_slice ms_json_take_string(ms_json_cursor *json)
{
    const char *end =
        ms_json_peek(json) == '"' ? ms_json_string_end(json->at + 1, json->end) : json->end;
    if (end == json->end || memchr(json->at, '\0', (size_t)(end - json->at))) {
        ms_json_expect(json, "text in double quotes");
        return (ms_slice){"", 0};
    }
    ms_slice text = ms_slice_between(json->at + 1, end);
    json->at = end + 1;
    return text;
}

static void skip(ms_json_cursor *json, unsigned depth)
{
    char first = ms_json_peek(json);
    ms_slice word = word_at(json);
    if (depth > MAX_NESTING) {
        ms_json_expect(json, "a value nested at most 32 deep");
    } else if (first == '{' || first == '[') {
        ms_json_enter(json, first);
        while (first == '{' ? ms_json_next_member(json, &word) : ms_json_next_item(json))
            skip(json, depth + 1);
    } else if (first == '"') {
        ms_json_take_string(json);
    } else if (word.length) {
        json->at += word.length;
    } else {
        ms_json_expect(json, "a value");
    }
}

void ms_json_skip_value(ms_json_cursor *json)
{
    skip(json, 1);
}

void ms_json_finish(ms_json_cursor *json)
{
    if (ms_json_peek(json) || json->at != json->end)
        ms_json_expect(json, "the end of the file");
}
