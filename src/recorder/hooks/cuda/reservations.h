/*
 * Address ranges that a library has reserved in order to map memory into them by hand.
 *
 * A range may lie under tensors that the library wraps itself, as vLLM's KV cache does. Their
 * labels then go to the memory that is mapped there, now or later. Or it may be a segment of
 * PyTorch's allocator, from a pluggable allocator in a MemPool. If such a range is unmapped while
 * it stays reserved, its tensors are asleep: PyTorch still counts them, but they take nothing of
 * the device.
 *
 * PyTorch's own expandable segments are not among these ranges.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* These four need the lock of range_map.h. */
void ms_cuda_range_reserved(uint64_t address, uint64_t size_bytes);
void ms_cuda_range_freed(uint64_t address, uint64_t size_bytes);
void ms_cuda_range_mapped(uint64_t address, uint64_t size_bytes);
void ms_cuda_range_unmapped(uint64_t address, uint64_t size_bytes);

/** Whether the address is in such a range. */
bool ms_cuda_is_mapped_by_hand(uint64_t address);
/** PyTorch's allocator has handed out a block. It is quick unless this thread has just mapped. */
void ms_cuda_note_tensor(uint32_t pool, uint64_t address);
/** A segment is older than the recording, so it is not known how it was made. */
void ms_cuda_adopt_segment(uint32_t driver_pool, uint64_t address, uint64_t size_bytes);
/** Label the storage at `address`, or the memory that is mapped under it. 0 bytes mean
 * the first. */
void ms_cuda_label_storage(uint64_t address, uint64_t size_bytes, uint64_t level, uint32_t text);
