#include "format/watch.h"

#include "base/attributes.h"
#include "base/system.h"

#include <string.h>

#define DIGITS "0123456789"

static const char *skip_prefix(const char *name)
{
    static const char *const prefixes[] = {"torch._ops.", "torch.ops."};
    for (size_t i = 0; i < MS_COUNT(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return name + strlen(prefixes[i]);
    return name;
}

static bool read_pattern(const char *text, ms_op_pattern *pattern)
{
    const char *given = text;
    text = skip_prefix(text);
    ms_builder name = {.text = pattern->name, .capacity = sizeof pattern->name};
    size_t length = strcspn(text, ":.");
    if (!length)
        return false;
    /* "add.Tensor" is an overload, and "aten.add" has a namespace. */
    bool is_short = given == text && text[length] == '.' && !strchr(text + length + 1, '.') &&
                    strncmp(text, "aten.", strlen("aten.")) != 0;
    if (text[length] && !is_short) {
        memcpy(pattern->name, text, length);
        name.length = length;
        if (text[length] == ':' && text[++length] != ':')
            return false;
        text += length + 1;
    } else {
        ms_build_text(&name, "aten");
    }
    if (!*text || *text == '.' || strchr(text, ':'))
        return false;
    ms_build_text(&name, "::");
    char *own = pattern->name + name.length;
    ms_build_text(&name, text);
    char *dot = strchr(own, '.');
    pattern->any_overload = !dot;
    if (!dot)
        return true;
    *dot++ = '\0';
    if (strcmp(dot, "default") != 0)
        memcpy(pattern->overload, dot, strlen(dot) + 1);
    return *dot && !strchr(dot, '.');
}

/* Copies it without the spaces around it. False if it is too long, or has one inside. */
static bool take_item(const char **text, char item[MS_OP_NAME_BYTES])
{
    const char *start = *text + strspn(*text, " ");
    size_t length = strcspn(start, ", ");
    if (length >= MS_OP_NAME_BYTES)
        return false;
    memcpy(item, start, length);
    item[length] = '\0';
    *text = start + length + strspn(start + length, " ");
    return !**text || **text == ',';
}

static bool read_start(char *item, ms_watch_spec *spec)
{
    enum { MAX_DIGITS = 9 };
    spec->output = UINT32_MAX;
    if (!*item)
        return true;
    char *colon = strrchr(item, ':');
    if (colon && colon[1] && !colon[1 + strspn(colon + 1, DIGITS)]) {
        if (strlen(colon + 1) > MAX_DIGITS)
            return false;
        spec->output = 0;
        for (const char *digit = colon + 1; *digit; digit++)
            spec->output = spec->output * 10 + (uint32_t)(*digit - '0');
        *colon = '\0';
    }
    return read_pattern(item, &spec->start);
}

static bool read_spec(const char *text, ms_watch_spec *spec)
{
    char item[MS_OP_NAME_BYTES];
    if (!take_item(&text, item) || !read_start(item, spec) || !*text++ || !take_item(&text, item) ||
        !read_pattern(item, &spec->end))
        return false;
    spec->full_contents = *text++ != '\0';
    return !spec->full_contents ||
           (take_item(&text, item) && !*text && strcmp(item, "full-content") == 0);
}

bool ms_parse_watch(const char *text, ms_watch_spec *spec)
{
    *spec = (ms_watch_spec){.is_given = true};
    if (!read_spec(text, spec))
        *spec = (ms_watch_spec){0};
    return spec->is_given;
}

bool ms_op_matches(const ms_op_pattern *pattern, const char *name, const char *overload)
{
    return *pattern->name && strcmp(pattern->name, name) == 0 &&
           (pattern->any_overload || !overload || strcmp(pattern->overload, overload) == 0);
}

void ms_contents_name(uint64_t checksum, uint64_t size_bytes, char name[MS_CONTENTS_NAME_BYTES])
{
    enum { HEX_DIGITS = 16 };
    for (int i = 0; i < HEX_DIGITS; i++)
        name[i] = (DIGITS "abcdef")[checksum >> 4 * (HEX_DIGITS - 1 - i) & 15];
    ms_builder text = {.text = name, .capacity = MS_CONTENTS_NAME_BYTES, .length = HEX_DIGITS};
    ms_build_text(&text, "-");
    ms_build_number(&text, size_bytes, 10);
    ms_build_text(&text, ".bin");
}
