/* MSTX, Ascend's interface for marks and memory pools, as a tool sees it. */
#pragma once

typedef void (*ms_mstx_function)(void);
/** Gives a module's table, whose entries point at MSTX's own slots. Returns 0 on success. */
typedef int (*ms_mstx_getter)(int module, ms_mstx_function ***table, unsigned *count);

enum { MS_MSTX_CORE = 1, MS_MSTX_DOMAINS, MS_MSTX_MEMORY, MS_MSTX_MODULES };
enum { MS_MSTX_MARK = 1, MS_MSTX_START, MS_MSTX_END, MS_MSTX_TOOL };
enum {
    MS_MSTX_CREATE = 1,
    MS_MSTX_DESTROY,
    MS_MSTX_DOMAIN_MARK,
    MS_MSTX_DOMAIN_START,
    MS_MSTX_DOMAIN_END,
    MS_MSTX_SLOTS /* the most that a module has */
};
enum { MS_MSTX_ADD_HEAP = 1, MS_MSTX_DROP_HEAP, MS_MSTX_ADD_REGIONS, MS_MSTX_DROP_REGIONS };

#define MS_MSTX_ENTRY "InitInjectionMstx"
