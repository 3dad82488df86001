/* Setting up the recorder when its library is loaded. */
#pragma once

/** Create `ms_self`, and fill `ms_config` from the launcher's variables. Only ms_start calls this.
 * `ms_self` stays NULL if there is no memory. */
void ms_create_recorder(void);
