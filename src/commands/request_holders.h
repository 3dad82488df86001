/* Asking a job that is running to search for holders now. */
#ifndef MS_COMMANDS_REQUEST_HOLDERS_H
#define MS_COMMANDS_REQUEST_HOLDERS_H

#include "commands/command.h"

enum { MS_ASK_DEFAULT_MS = 15000 };

/** From seconds, as the user writes them, to a uint64_t of milliseconds. */
ms_option_parser ms_parse_timeout;

/**
 * Ask the selected processes, and wait up to `timeout_ms` for those that leak; if none does, for
 * any one. `*fresh` is then the run opened anew, and its leaks have their holders; those of its
 * processes that stayed silent have a notice. Close it whatever the result.
 *
 * Fails with MS_ERR_USAGE, and says why, if none of those answers. One that has ended answers by
 * the searches that it has recorded.
 */
MS_MUST_USE ms_status ms_ask_for_holders(ms_run *run, uint64_t timeout_ms, ms_run **fresh,
                                         ms_error *err);

#endif
