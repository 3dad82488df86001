/* The events of watched tensors. */
#include "model/player.h"

static ms_status end_watch(ms_player *play, ms_watch *watch, ms_watch_ending ending)
{
    MS_TRY(MS_NOTIFY(play, on_watch, &play->replay, watch, ending));
    *watch = (ms_watch){.has_ended = true};
    return MS_OK;
}

ms_status ms_play_watch(ms_player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    uint64_t slot = event->fields[0];
    ms_watch *watch = ms_watch_in(&replay->watches, slot);
    if (watch)
        MS_TRY(end_watch(play, watch,
                         event->fields[2] == MS_WATCH_FREED ? MS_WATCH_FREED : MS_WATCH_STOPPED));
    const ms_watched *what = ms_name_of(&replay->names, event->fields[1])->watched;
    ms_block *block = NULL;
    if (!what || slot >= MS_MAX_WATCHES)
        return MS_OK;
    if (!MS_EXTEND(replay->watches, slot + 1) ||
        (event->fields[2] && !ms_blocks_find_around(&replay->blocks, event->fields[2], &block)))
        return ms_out_of_memory(replay->err);
    replay->watches.items[slot] =
        (ms_watch){.what = what,
                   .block = block ? block->id : 0,
                   .block_row = block ? (uint32_t)(block - replay->blocks.rows.items) : 0};
    replay->now.watches++;
    return MS_NOTIFY(play, on_watch, replay, &replay->watches.items[slot], MS_WATCH_OPEN);
}

/* If the start of its watch went with old detail or with damage, it is still a change. */
ms_status ms_play_content(ms_player *play, const ms_event *event)
{
    ms_watches *watches = &play->replay.watches;
    uint64_t slot = (event->fields[0] >> MS_CONTENT_SLOT_SHIFT) % MS_MAX_WATCHES;
    bool is_lost =
        slot >= watches->count || (!watches->items[slot].what && !watches->items[slot].has_ended);
    if (is_lost)
        MS_TRY(ms_play_watch(
            play, &(ms_event){.kind = MS_EVENT_WATCH,
                              .fields = {slot, event->fields[0] >> MS_CONTENT_DEFINITION_SHIFT}}));
    ms_watch *watch = ms_watch_in(watches, slot);
    if (watch) {
        ms_watch_take_content(watch, event);
        watch->readings += is_lost;
    }
    return MS_OK;
}

ms_status ms_play_check(ms_player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    if (!MS_IS_OBSERVED(play, on_check))
        return MS_OK;
    for (size_t i = 0; i < replay->watches.count; i++)
        if (ms_watch_has_lost_block(&replay->watches.items[i], &replay->blocks))
            MS_TRY(end_watch(play, &replay->watches.items[i], MS_WATCH_FREED));
    ms_reading check = {.moment = (ms_check_moment)(event->fields[0] % MS_CHECK_MOMENTS),
                        .call = event->fields[0] / MS_CHECK_MOMENTS,
                        .op = ms_name_of(&replay->names, event->fields[1])->op,
                        .stack = (uint32_t)event->fields[2],
                        .forward_stack = (uint32_t)event->fields[3]};
    MS_TRY(MS_NOTIFY(play, on_check, replay, &check));
    for (size_t i = 0; i < replay->watches.count; i++)
        replay->watches.items[i].is_new = false;
    return MS_OK;
}
