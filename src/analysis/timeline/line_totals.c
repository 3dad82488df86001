#include "analysis/timeline/line_totals.h"

static ms_line_totals *account_of(ms_line_totals_table *ledger, const ms_scan *scan,
                                  const ms_block *block)
{
    return &ledger->accounts[ms_name_of(&scan->replay->names, block->stack)->place];
}

static bool begin(void *state, const ms_scan *scan)
{
    ms_line_totals_table *ledger = state;
    ledger->accounts =
        ms_arena_alloc(scan->arena, scan->replay->names.places.count, sizeof *ledger->accounts);
    return ledger->accounts != NULL;
}

static bool take_alloc(void *state, const ms_scan *scan, const ms_block *block)
{
    ms_line_totals *account = account_of(state, scan, block);
    account->blocks++;
    account->allocated_bytes += block->size_bytes;
    account->live_bytes += block->size_bytes;
    account->highest_bytes = MS_MAX(account->highest_bytes, account->live_bytes);
    return true;
}

static bool take_end(void *state, const ms_scan *scan, const ms_block *block, bool freed)
{
    ms_line_totals *account = account_of(state, scan, block);
    account->live_bytes -= freed ? block->size_bytes : 0;
    account->peak_bytes += ms_was_at_peak(scan, block) ? block->size_bytes : 0;
    return true;
}

static int by_weight(const void *left, const void *right)
{
    const ms_line_totals *a = left, *b = right;
    return MS_ORDER(b->peak_bytes + b->highest_bytes, a->peak_bytes + a->highest_bytes);
}

static bool finish(void *state, const ms_scan *scan)
{
    ms_line_totals_table *ledger = state;
    for (size_t i = 0; i < scan->replay->names.places.count; i++)
        if (ledger->accounts[i].blocks) {
            ledger->accounts[i].place = scan->replay->names.places.items[i];
            ledger->accounts[ledger->count++] = ledger->accounts[i];
        }
    ms_sort(ledger->accounts, ledger->count, sizeof *ledger->accounts, by_weight);
    return true;
}

ms_listener ms_listen_for_line_totals(ms_line_totals_table *ledger)
{
    static const ms_scanner scanner = {
        .on_begin = begin, .on_alloc = take_alloc, .on_block_end = take_end, .on_end = finish};
    return (ms_listener){&scanner, ledger};
}
