/* The rules overwrite a secret's bytes with zeros, and a last pass turns each run into stars. */
#include "text/secrets.h"

#include "base/attributes.h"
#include "base/slice.h"

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define ALNUM UPPER LOWER DIGITS
#define BLANKS " \t\r\n"
#define QUOTES "\"'`"

enum { MAX_LOOKAHEAD = 2048, STARS = 3 };

static bool is_in(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

static bool is_upper(char byte)
{
    return byte >= 'A' && byte <= 'Z';
}

static bool is_lower(char byte)
{
    return byte >= 'a' && byte <= 'z';
}

static bool is_alnum(char byte)
{
    return is_upper(byte) || is_lower(byte) || ms_is_digit(byte);
}

/* Up to the first of `stops`, but not so far that looking from every word would be slow. */
static ms_slice look_until(const char *at, const char *stops)
{
    size_t length = 0;
    while (length < MAX_LOOKAHEAD && at[length] && !strchr(stops, at[length]))
        length++;
    return (ms_slice){at, length};
}

static bool has_any(ms_slice text, const char *set)
{
    for (size_t i = 0; i < text.length; i++)
        if (is_in(text.at[i], set))
            return true;
    return false;
}

static bool has_only(ms_slice text, const char *set)
{
    for (size_t i = 0; i < text.length; i++)
        if (!is_in(text.at[i], set))
            return false;
    return true;
}

/* `list` has words with a space between them. Letter case does not count. */
static bool is_among(ms_slice word, const char *list)
{
    for (ms_slice rest = ms_slice_of(list); rest.length;) {
        ms_slice each = ms_slice_take(&rest, ' ');
        if (each.length == word.length && strncasecmp(each.at, word.at, word.length) == 0)
            return true;
    }
    return false;
}

static bool ends_with_one_of(ms_slice word, const char *list)
{
    for (ms_slice rest = ms_slice_of(list); rest.length;) {
        ms_slice each = ms_slice_take(&rest, ' ');
        if (each.length <= word.length &&
            strncasecmp(each.at, word.at + word.length - each.length, each.length) == 0)
            return true;
    }
    return false;
}

static void blank_out(ms_slice secret)
{
    memset((char *)secret.at, 0, secret.length);
}

/* ---- By name ---- */

typedef enum {
    ORDINARY,
    MAYBE,    /* `key`: only if the value looks like one */
    LIKELY,   /* `token`: unless the value looks like a word of a vocabulary */
    SECRET,   /* `api_key` */
    PASSWORD, /* even a number */
} name_kind;

/* Of snake_case, kebab-case or camelCase. */
static ms_slice take_last_part(ms_slice *name)
{
    while (name->length && !is_alnum(name->at[name->length - 1]))
        name->length--;
    const char *end = name->at + name->length, *at = end;
    while (at > name->at && is_alnum(at[-1]) && !(at < end && is_upper(*at) && is_lower(at[-1])))
        at--;
    name->length = (size_t)(at - name->at);
    return ms_slice_between(at, end);
}

/* Takes the name's last part, leaving out a number as in `token_2` or `key1`. */
static ms_slice take_last_word(ms_slice *name)
{
    ms_slice last = take_last_part(name);
    if (last.length && has_only(last, DIGITS))
        last = take_last_part(name);
    while (last.length && ms_is_digit(last.at[last.length - 1]))
        last.length--;
    return last;
}

static const char services[] =
    "api access secret private auth license wandb openai anthropic hf encryption signing account "
    "subscription master client app aws azure gcp google gemini comet stripe ssh deploy sas "
    "storage consumer hmac jwt aes fernet";

/* Judges by the name's `last` word and the part `before` it. */
static name_kind kind_of_ending(ms_slice name, ms_slice before, ms_slice last)
{
    static const char vocabulary[] =
        "pad padding eos bos unk sep cls mask start end stop next last first prev previous current "
        "cur per max min num special new image img video audio class input output target blank eot "
        "eod think sos placeholder instance by each one pred predicted decoder prefix suffix";
    static const char lookups[] = "cache sort dict state layer module param parameter weight model "
                                  "metric feature label column group partition primary lookup";
    bool is_flag = *name.at == '-', is_variable = !has_any(name, LOWER);
    if (ends_with_one_of(last, "password passwords passwd passphrase passcode") ||
        (is_among(last, "pwd pw") && (is_flag || !is_variable || before.length) &&
         !is_among(before, "old conv")) ||
        (is_among(last, "pass") &&
         (before.length ? is_among(before, "db user admin smtp redis mysql pg proxy ftp")
                        : is_flag)))
        return PASSWORD;
    if (ends_with_one_of(last, "secret secrets apikey accesskey secretkey privatekey authtoken "
                               "accesstoken apitoken hftoken credential credentials") ||
        is_among(last, "auth authorization cookie creds"))
        return SECRET;
    if (is_among(last, "token"))
        return is_among(before, vocabulary) ? MAYBE
               : is_flag || is_variable || is_among(before, services) ||
                       is_among(before, "hub github gh bearer refresh session")
                   ? SECRET
                   : LIKELY;
    if (is_among(last, "key keys"))
        return is_among(before, services) ? SECRET : is_among(before, lookups) ? ORDINARY : MAYBE;
    return is_among(last, "login sig signature pat") ? MAYBE : ORDINARY;
}

/* The telling word need not come last: `token_value`, `SECRET_KEY_BASE`, `password_for_db`. */
static name_kind kind_of_name(ms_slice name)
{
    static const char encodings[] = "value val str string text bytes raw plain hex b base";
    static const char properties[] =
        "file path dir name id ids arn env var url uri endpoint stdin length len size type kind "
        "prompt field header label count min max policy mode method required pattern regex error";
    ms_slice rest = name;
    bool has_qualifier = false;
    for (unsigned words = 0; words < 3 && rest.length; words++) {
        ms_slice last = take_last_word(&rest), earlier = rest, before = take_last_part(&earlier);
        name_kind kind = kind_of_ending(name, before, last);
        if (kind != ORDINARY && !has_qualifier)
            return kind;
        if (is_among(last, "password passwd secret apikey") ||
            (is_among(last, "key token") && is_among(before, services)))
            return SECRET;
        if (is_among(last, properties))
            break;
        has_qualifier |= !is_among(last, encodings);
    }
    return ORDINARY;
}

static bool looks_like_key(ms_slice value)
{
    size_t longest = 0;
    for (size_t i = 0, run = 0; i < value.length; i++) {
        run = is_alnum(value.at[i]) ? run + 1 : 0;
        longest = MS_MAX(longest, run);
    }
    bool is_cut = ms_slice_ends(value, "...");
    return longest >= (is_cut ? 6 : 12) && has_any(value, DIGITS) && has_any(value, UPPER LOWER) &&
           has_only((ms_slice){value.at, value.length - (is_cut ? 3 : 0)}, ALNUM "_-+/=%");
}

static bool is_secret_value(name_kind kind, ms_slice value, bool is_quoted)
{
    bool is_placeholder = value.length && ((*value.at == '{' && ms_slice_ends(value, "}")) ||
                                           (*value.at == '$' && has_only(value, UPPER "_${}")));
    if (!value.length || is_placeholder || is_among(value, "none null true false"))
        return false;
    if (kind == MAYBE)
        return looks_like_key(value);
    if (!is_quoted && (ms_slice_find(value, "self.") == value.at ||
                       ms_starts_with(value.at, "args.") || ms_starts_with(value.at, "os.")))
        return false;
    if (kind == PASSWORD)
        return true;
    if (!is_quoted && value.length < 6 && has_only(value, DIGITS)) /* --sink-token 4 */
        return false;
    bool is_path = is_in(*value.at, "/~.") && has_any(value, "/") && has_any(value, ".");
    if (kind == LIKELY)
        return !is_path && !is_in(*value.at, "<[") && (is_quoted || !has_any(value, "([")) &&
               has_any(value, UPPER LOWER) && (value.length >= 8 || has_any(value, DIGITS));
    return !is_path;
}

static const char *skip_spaces(const char *at)
{
    return at + strspn(at, " \t");
}

/* A word that follows `--use-auth-token` may be the next argument, such as a script. */
static bool is_switch(ms_slice flag, const char *next)
{
    return ms_starts_with(next, "--") || ms_starts_with(flag.at, "--no-") ||
           (ms_starts_with(flag.at, "--use") && !ms_starts_with(flag.at, "--user") &&
            (*next == '-' || has_any(look_until(next, BLANKS), "./")));
}

/* What follows the comma in ["--token", "x"], getenv("TOKEN", "x") or, further on, in
 * add_argument("--token", type=str, default="x"). */
static const char *find_next_argument(const char *at)
{
    const char *keyword = ms_slice_find(look_until(at, ")]\n"), "default=");
    return keyword ? keyword + strlen("default=") : is_in(*at, QUOTES) && at[1] != '-' ? at : NULL;
}

/* Past what joins a name to its value, or NULL. */
static const char *find_value(ms_slice name, name_kind kind, bool is_first_argument)
{
    const char *end = name.at + name.length, *at = end + (*end == '\\');
    bool is_flag = *name.at == '-', was_quoted = is_in(*at, QUOTES);
    at = skip_spaces(was_quoted ? at + 1 + (at[1] == ']') : end);
    if (*at == ':') { /* perhaps an annotation, as in `token: str = ` */
        ms_slice type = look_until(at + 1, "=,\n" QUOTES);
        bool is_text = ms_slice_find(type, "str") || ms_slice_find(type, "Str") ||
                       ms_slice_find(type, "bytes") || ms_slice_find(type, "Final");
        if (is_text && type.at[type.length] == '=' && type.at[0] == ' ' && ms_slice_ends(type, " "))
            at = type.at + type.length;
    }
    if ((is_in(*at, "=:") && !ms_starts_with(at, "::")) || ms_starts_with(at, "!="))
        return skip_spaces(at + 1 + (at[1] == '='));
    if (was_quoted && *at == ',' && (is_flag || is_first_argument || !has_any(name, LOWER)))
        return find_next_argument(skip_spaces(at + 1));
    if (kind == MAYBE && *at == '(') /* login("x") */
        return at + 1;
    return !was_quoted && at > end && !is_switch(name, at) &&
                   (is_flag || ms_slice_is(name, "login"))
               ? at
               : NULL;
}

static ms_slice take_string(const char *quote)
{
    const char *first = quote + (quote[1] == *quote && quote[2] == *quote ? 3 : 1), *at = first;
    while (*at && *at != *quote && *at != '\n' && at - first < MAX_LOOKAHEAD)
        at += *at == '\\' && at[1] ? 2 : 1;
    return ms_slice_between(first, at);
}

static ms_slice without_scheme(ms_slice value)
{
    ms_slice rest = value;
    return is_among(ms_slice_take(&rest, ' '), "bearer basic token") && rest.length ? rest : value;
}

/* Whether a string in an expression is a value, and not the name of a user, of a variable or of a
 * file. `before` is the part of the expression that leads up to the string. */
static bool is_value_in_expression(ms_slice before, const char *after, name_kind kind)
{
    if (before.length > 1 && is_in(before.at[before.length - 1], "bfr") &&
        !is_alnum(before.at[before.length - 2]))
        before.length--;
    before = ms_slice_trim(before);
    if (ms_slice_is(before, "[") || ms_slice_ends(before, ",") || ms_slice_ends(before, " or") ||
        ms_slice_ends(before, " else") || ms_slice_ends(before, "default=") ||
        ms_slice_ends(before, "value="))
        return true;
    if (kind < SECRET || !ms_slice_ends(before, "(") || *after != ')')
        return false;
    /* A call's only argument: SecretStr("x") has a secret, and getenv("NAME") has none. */
    static const char *const getters[] = {"get",   "Get",  "read",   "load",  "open", "fetch",
                                          "input", "env",  "prompt", "Path",  "pop",  "config",
                                          "file",  "code", "split",  "strip", "with"};
    for (size_t i = 0; i < MS_COUNT(getters); i++)
        if (ms_slice_find(before, getters[i]))
            return false;
    return true;
}

/* For `("me", "x")`, `getenv("NAME", "x")`, `args.token or "x"` and the like. Returns whether it
 * masked anything. */
static bool mask_in_expression(const char *start, name_kind kind)
{
    bool found = false;
    int depth = 0;
    for (const char *at = start; *at && !is_in(*at, "\n;#") && at - start < MAX_LOOKAHEAD; at++) {
        depth += is_in(*at, "([{") - is_in(*at, ")]}");
        if (depth < 0 || (!depth && is_in(*at, ",:")))
            break;
        if (!is_in(*at, QUOTES))
            continue;
        ms_slice string = take_string(at), value = without_scheme(string);
        const char *end = string.at + string.length;
        if (*end != *at && !ms_slice_ends(string, "..."))
            break;
        if (is_value_in_expression(ms_slice_between(start, at), end + (*end != 0), kind) &&
            is_secret_value(kind, value, true)) {
            blank_out(value);
            found = true;
        }
        if (!*(at = end))
            break;
    }
    return found;
}

/* `text` is the start of the whole text, which bounds the look at what precedes the name. */
static void mask_named(const char *text, ms_slice name, bool takes_bare_values)
{
    /* Judging a name is slow, and most words are parts of paths, which no value follows. */
    const char *after = name.at + name.length;
    if (*name.at != '-' && !ms_slice_is(name, "login") &&
        !is_in(after[strspn(after, " \t\\]" QUOTES)], "=:!,("))
        return;
    bool in_query = name.at > text && is_in(name.at[-1], "?&");
    bool is_first_argument = name.at - text >= 3 && name.at[-2] == '(' && is_alnum(name.at[-3]);
    name_kind kind = kind_of_name(name);
    kind = in_query && kind != ORDINARY ? SECRET : kind;
    if (kind == ORDINARY)
        return;
    /* HTTPBasicAuth("me", "x"), set_password("x"), ftp.login("me", "x") */
    if (name.at[name.length] == '(' && (kind >= SECRET || ms_slice_is(name, "login")) &&
        mask_in_expression(name.at, MS_MAX(kind, (name_kind)SECRET)))
        return;
    const char *at = find_value(name, kind, is_first_argument);
    if (!at)
        return;
    bool is_assigned = name.at[name.length] == '=' || *name.at == '-';
    const char *quote = at + MS_MIN(strspn(at, "bfru\\"), (size_t)2);
    bool is_quoted = is_in(*quote, QUOTES);
    if (!is_quoted && !in_query && mask_in_expression(at, kind) &&
        has_any(look_until(at, BLANKS), "(["))
        return;
    if (!is_quoted && (!takes_bare_values || (kind == LIKELY && !is_assigned)))
        kind = takes_bare_values ? MAYBE : ORDINARY;
    if (kind == ORDINARY)
        return;
    ms_slice value = is_quoted ? without_scheme(take_string(quote))
                               : look_until(without_scheme(look_until(at, "\n")).at,
                                            in_query ? BLANKS QUOTES "&" : BLANKS QUOTES);
    while (!is_quoted && value.length && is_in(value.at[value.length - 1], ",;)]"))
        value.length--;
    /* `token=x` on a command line is no sentence about a vocabulary. */
    if (kind == LIKELY && !is_quoted && has_any(value, UPPER LOWER) && !has_any(value, "([<") &&
        !is_among(value, "token"))
        kind = SECRET;
    if (is_secret_value(kind, value, is_quoted))
        blank_out(value);
}

/* ---- By place ---- */

/* `at` follows "://". A password may hold a slash or an '@' that should have been escaped. */
static void mask_url(const char *at)
{
    ms_slice rest = look_until(at, BLANKS QUOTES), host = look_until(at, BLANKS QUOTES "/?#");
    const char *colon = memchr(host.at, ':', host.length), *sign = memrchr(at, '@', host.length);
    if (sign && (!colon || colon > sign)) {
        if (sign - at >= 16) /* a token in the place of a user's name */
            blank_out(ms_slice_between(at, sign));
        return;
    }
    if (!colon || *at == '[' || is_in(colon[1], "{%$"))
        return;
    ms_slice port = ms_slice_between(colon + 1, at + host.length);
    if (!sign && !has_only(port, DIGITS))
        sign = memrchr(port.at, '@', (size_t)(at + rest.length - port.at));
    if (!sign && ms_slice_ends(port, "..."))
        sign = at + host.length - 3;
    if (sign && sign - at > 0 && sign > colon)
        blank_out(ms_slice_between(colon + 1, sign));
    if (sign && colon - at >= 24)
        blank_out(ms_slice_between(at, colon));
}

static void mask_after_word(ms_slice word)
{
    const char *end = word.at + word.length;
    if (ms_slice_is(word, "KEY-----") && *end) {
        ms_slice body = look_until(end, QUOTES "-");
        if (body.length >= 16)
            blank_out(body);
    } else if (ms_starts_with(end, "://")) {
        mask_url(end + 3);
    } else if (*end == ' ' && ms_slice_is_word(word, "bearer")) {
        ms_slice value = look_until(end + 1, BLANKS QUOTES);
        if (value.length >= 8 && has_only(value, ALNUM "_-+/=.~"))
            blank_out(value);
    } else if (ms_slice_is(word, "sshpass") && ms_starts_with(end, " -p")) {
        const char *value = skip_spaces(end + strlen(" -p"));
        blank_out(is_in(*value, QUOTES) ? take_string(value) : look_until(value, BLANKS QUOTES));
    } else if (is_in(*end, " =") && (ms_slice_is(word, "-u") || ms_slice_is(word, "--user"))) {
        /* As curl takes it. */
        ms_slice value = look_until(end + 1 + is_in(end[1], QUOTES), BLANKS QUOTES);
        if (!has_any(ms_slice_take(&value, ':'), "/.") && !has_only(value, DIGITS))
            blank_out(value);
    }
}

/* ---- By shape ---- */

static void mask_prefixed(const char *at)
{
    static const struct {
        const char *prefix;
        bool begins_names; /* as hf_hub_download does */
    } known[] = {
        {"hf_", true},       {"npm_", true},    {"pypi-", true},        {"gsk_", true},
        {"r8_", true},       {"ASIA", true},    {"sk-", false},         {"sk_live_", false},
        {"sk_test_", false}, {"ghp_", false},   {"gho_", false},        {"ghs_", false},
        {"ghu_", false},     {"ghr_", false},   {"github_pat_", false}, {"glpat-", false},
        {"xoxb-", false},    {"xoxp-", false},  {"xoxa-", false},       {"AKIA", false},
        {"AIza", false},     {"nvapi-", false}, {"ya29.", false},       {"wandb_v1_", false},
        {"eyJ", false}};
    for (size_t i = 0; i < MS_COUNT(known); i++) {
        if (*at != *known[i].prefix || !ms_starts_with(at, known[i].prefix))
            continue;
        const char *first = at + strlen(known[i].prefix);
        const char *set = *at == 'e' ? ALNUM "_-." : ALNUM "_-"; /* a JWT has three parts */
        ms_slice body = {first, 0};
        while (is_in(first[body.length], set) && !ms_starts_with(first + body.length, "...") &&
               body.length < MAX_LOOKAHEAD)
            body.length++;
        bool is_cut = ms_starts_with(first + body.length, "...");
        if (known[i].begins_names
                ? strspn(first, ALNUM) >= 16 || (is_cut && has_only(body, ALNUM))
                : body.length >= 16 || is_cut || (body.length >= 8 && has_any(body, DIGITS)))
            blank_out(body);
    }
}

/* Random text keeps changing between capitals, small letters and digits, and spells few words.
 * Hexadecimal does not count, since commits and checksums are written that way. */
static bool looks_random(ms_slice text, size_t min_length)
{
    if (text.length < min_length)
        return false;
    size_t changes = 0, in_words = 0;
    for (size_t i = 0, run = 0; i < text.length; i++) {
        char byte = text.at[i], before = text.at[i ? i - 1 : 0];
        changes +=
            is_alnum(byte) && is_alnum(before) &&
            (ms_is_digit(byte) != ms_is_digit(before) || (is_upper(byte) && is_lower(before)));
        run = is_lower(byte) ? run + 1 : 0;
        in_words += run == 3 ? 3 : run > 3;
    }
    if (has_only(text, DIGITS "abcdefABCDEF-"))
        return false;
    if (!has_any(text, UPPER) || !has_any(text, LOWER))
        return text.length >= 32 && has_only(text, ALNUM) && changes * 5 >= text.length;
    return changes * 4 >= text.length && in_words * 2 < text.length;
}

/* `run` is in the alphabet of base64, which paths and names share: they have more separators. */
static void mask_random(ms_slice run)
{
    size_t separators = 0, min_length = ms_starts_with(run.at + run.length, "...") ? 12 : 24;
    bool has_random_part = false, has_hash = false;
    for (size_t at = 0; at < run.length; at++) {
        ms_slice part = {run.at + at, strspn(run.at + at, ALNUM)};
        has_random_part |= looks_random(part, min_length);
        has_hash |= part.length >= 32 && has_only(part, DIGITS "abcdef");
        at += part.length;
        separators += at < run.length;
    }
    if (has_random_part ||
        (!has_hash && separators * 8 <= run.length && looks_random(run, min_length + 8)))
        blank_out(run);
}

static void mask_shapes(char *text, const char *end)
{
    bool in_path = false;
    for (const char *at = text; at < end;) {
        ms_slice run = {at, 0};
        while (is_alnum(at[run.length]) || is_in(at[run.length], "+/_-"))
            run.length++;
        if (!run.length) {
            in_path &= *at++ == '.';
            continue;
        }
        bool is_url = ms_starts_with(at, "//");
        in_path |= *at == '/' && !is_url;
        for (size_t i = 0; i < run.length; i++)
            if (at[i] && (!i || !is_alnum(at[i - 1])))
                mask_prefixed(at + i);
        /* A file's name has a suffix. */
        bool is_file = at[run.length] == '.' && is_lower(at[run.length + 1]);
        bool is_called = at[run.length] == '(';
        if (!in_path && !is_file && !is_called && !memchr(at, 0, run.length))
            mask_random(run);
        at += run.length;
    }
}

static void mask_words(char *text, const char *end, ms_text_syntax syntax)
{
    char quote = 0; /* or '#' */
    for (const char *at = text; at < end;) {
        ms_slice word = {at, 0};
        while (is_alnum(at[word.length]) || is_in(at[word.length], "_-"))
            word.length++;
        if (word.length) {
            mask_after_word(word);
            if (word.length >= 2)
                mask_named(text, word, syntax == MS_TEXT_PLAIN || quote);
        } else if (*at == '\n' || (*at == quote && quote != '#')) {
            quote = 0;
        } else if (!quote && is_in(*at, "\"'#")) {
            quote = *at;
        }
        at += MS_MAX(word.length, (size_t)1);
    }
}

static bool put_stars(char *text, const char *end)
{
    char *out = text;
    bool found = false;
    size_t run = 0;
    for (const char *at = text; at < end; at++) {
        run = *at ? 0 : run + 1;
        found |= run > 0;
        if (run <= STARS)
            *out++ = (char)(run ? '*' : *at);
    }
    *out = '\0';
    return found;
}

bool ms_mask_secrets(char *text, ms_text_syntax syntax)
{
    const char *end = text + strlen(text);
    mask_words(text, end, syntax);
    mask_shapes(text, end);
    return put_stars(text, end);
}

/* The value of `--password x` or `PASSWORD=x` is a whole argument, spaces and quotes included. */
static void mask_argument(ms_slice argument, ms_slice next)
{
    ms_slice value = argument, name = ms_slice_take(&value, '=');
    if (!name.length || !has_only(name, ALNUM "_-.+"))
        return;
    if (name.length == argument.length)
        value = *name.at == '-' && !is_switch(name, next.at) ? next : (ms_slice){0};
    name_kind kind = has_any(value, BLANKS QUOTES) ? kind_of_name(name) : ORDINARY;
    if (kind >= LIKELY && is_secret_value(kind, value, true))
        blank_out(value);
}

void ms_mask_arguments(char *text, char separator)
{
    ms_slice rest = ms_slice_of(text);
    const char *end = text + rest.length;
    for (ms_slice next = ms_slice_take(&rest, separator); next.at < end;) {
        ms_slice argument = next;
        mask_argument(argument, next = ms_slice_take(&rest, separator));
    }
    put_stars(text, end);
    for (char *at = text; (at = strchr(at, separator));)
        *at = ' ';
    ms_mask_secrets(text, MS_TEXT_PLAIN);
}
