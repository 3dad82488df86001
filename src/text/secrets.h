/*
 * Masks what looks like a secret in the job's text, because reports get passed on. It goes by a
 * value's name (`--api-key x`), by its place (a URL's password) and by its shape (`ghp_...`).
 * docs/topics/sharing.md has the rules.
 */
#pragma once

#include <stdbool.h>

typedef enum {
    MS_TEXT_PLAIN, /* a command line, a label, a program's output */
    MS_TEXT_CODE,  /* here a value without quotes is a variable, except in a string or a comment */
} ms_text_syntax;

/**
 * Replace each secret with "***", in place: the text never grows. Returns whether it found any.
 * Mask before cutting a text short. Where it has been cut already, "..." should mark the cut, so
 * that the first part of a secret is masked too. The time is linear in the text's length.
 */
bool ms_mask_secrets(char *text, ms_text_syntax syntax);

/** The same for a command's arguments. Each `separator` between them becomes a space. */
void ms_mask_arguments(char *text, char separator);
