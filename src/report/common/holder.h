/* A leak's holder, as every report shows it. */
#pragma once

#include "analysis/leaks/holders.h"
#include "codec/json.h"

/** The member `holder`; null for NULL. */
void ms_json_holder(ms_json *json, const ms_holder *holder);
/** "held by PATH (3.00 MiB after step 25)", and any advice on a line of its own. Nothing for NULL.
 */
void ms_put_holder(FILE *out, const ms_holder *holder, int indent);
