/*
 * Copying memory that is not ours. No address is ever dereferenced: the host's is copied by the
 * kernel and a device's by its driver, so one that has just become invalid is only a failure.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int type, index; /* as for ms_device_name */
} ms_device;

/** A device's bit in a set of devices. 0 for the host, and for one that cannot be read. */
uint64_t ms_device_bit(ms_device device);
/** Whether this is the host, or a device whose driver has what we need. May load symbols. */
bool ms_can_read(ms_device device);
/** Where a bare address lies: on the calling thread's device if that can copy it, else the host. */
ms_device ms_device_at(uint64_t address);
/**
 * Wait for what this thread has queued on these devices. Returns those that may now be read, which
 * leaves out one that is capturing a graph. Hold no lock: torch_npu releases the GIL meanwhile.
 */
uint64_t ms_wait_for(uint64_t devices);
bool ms_copy_from(ms_device device, uint64_t address, void *to, size_t size_bytes);
