/* What a snapshot's entries, segments and blocks say of the request behind them. */
#pragma once

#include "codec/unpickler.h"
#include "format/allocator.h"

typedef struct {
    ms_block_request request;
    /* MS_BLOCK_HAS_REQUEST and MS_BLOCK_HAS_PRIVATE_POOL, if the snapshot has them */
    uint32_t flags;
} ms_snapshot_request;

/** The stream and the private pool of a history's entry or of a segment. The size is left 0. */
ms_snapshot_request ms_snapshot_request_of(const ms_unpickled *data, ms_value dict);
