#include "properties.h"
#include "require.h"
#include "text/secrets.h"

#include <stdlib.h>
#include <string.h>

/* Masking only takes bytes out and puts stars in, and says whether it did. */
void check_secrets(const uint8_t *bytes, size_t count)
{
    for (ms_text_syntax syntax = MS_TEXT_PLAIN; syntax <= MS_TEXT_CODE; syntax++) {
        char *text = strndup(count ? (const char *)bytes : "", count), *masked = strdup(text);
        REQUIRE(masked);
        REQUIRE(ms_mask_secrets(masked, syntax) || strcmp(text, masked) == 0);
        const char *rest = text;
        for (const char *at = masked; *at; at++) {
            rest = *at == '*' ? rest : strchr(rest, *at);
            REQUIRE(rest && *rest++);
        }
        ms_mask_arguments(text, ',');
        REQUIRE(!strchr(text, ','));
        free(text);
        free(masked);
    }
}
