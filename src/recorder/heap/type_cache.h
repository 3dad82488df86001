/*
 * CPython's cache of attribute look-ups keeps each name in a slot that depends on its address. A
 * short-lived name normally has the address of the one before, and so replaces it. A sampled one
 * has an address of its own and stays, so healthy jobs would seem to gain megabytes of strings.
 */
#pragma once

/** Calls the loader: hold no lock. */
void ms_find_type_cache(void);
/** For each sample of a small object, with the GIL. Now and then it has the cache emptied. */
void ms_age_type_cache(void);
