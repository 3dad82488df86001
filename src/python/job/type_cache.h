/*
 * CPython's cache of attribute look-ups keeps each name in a slot that depends on its address. A
 * short-lived name normally has the address of the one before, and so replaces it. A sampled one
 * has an address of its own and stays, so healthy jobs would seem to gain megabytes of strings.
 */
#pragma once

/** Empty that cache if objects have been sampled for a while. Call it between steps. */
void ms_age_type_cache(void);
