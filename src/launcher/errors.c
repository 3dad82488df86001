#include "launcher/errors.h"

#include "text/text.h"
#include "text/writer.h"

#include <stdarg.h>

int ms_complain(int status, const char *format, ...)
{
    char text[2 * sizeof(ms_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ms_put_prefix(stderr);
    ms_put_text(stderr, text, 0);
    fputc('\n', stderr);
    return status;
}
