/*
 * What must hold for any input to each of our parsers. The tests feed these seeded bytes, and
 * each check_ function is also a libFuzzer target. They abort on a fault.
 */
#pragma once

#include "commands/open.h"

void check_lines(const uint8_t *bytes, size_t count);
void check_path(const uint8_t *bytes, size_t count);
void check_secrets(const uint8_t *bytes, size_t count);
/** The text of PYTORCH_CUDA_ALLOC_CONF, and a model that runs under it. */
void check_settings(const uint8_t *bytes, size_t count);
void check_size(const uint8_t *bytes, size_t count);
void check_text(const uint8_t *bytes, size_t count);
/** The bytes are a trace file, read both as they are and with their checksums repaired. */
void check_trace(const uint8_t *bytes, size_t count);
/** The bytes are the records of a process and its worker, as build_pack gives them. */
void check_records(const uint8_t *bytes, size_t count);
/** The bytes say how to spoil the records of a checkpoint. */
void check_checkpoint(const uint8_t *bytes, size_t count);

/** Check every report of a run, in every form, and return a digest of them all. */
uint64_t check_reports(ms_run *run);
/** The same. But a fuzzer, to get through more inputs, checks the one that the last byte picks. */
void check_reports_of_input(ms_run *run, const uint8_t *bytes, size_t count);

/** The lists of --events and --steps. */
void check_extras(const uint8_t *bytes, size_t count);
/** The value of --vary. */
void check_vary(const uint8_t *bytes, size_t count);
/** The value of --watch. */
void check_watch(const uint8_t *bytes, size_t count);
/** A baseline's JSON, and the limit of --max-growth. */
void check_baseline(const uint8_t *bytes, size_t count);
/** A file of searches for holders, and the body of one search. */
void check_searches(const uint8_t *bytes, size_t count);
/** A run's list of processes. */
void check_roster(const uint8_t *bytes, size_t count);
void check_elf(const uint8_t *bytes, size_t count);
/** The words of an `msmemscope` command, a line each; and a config.json. */
void check_arguments(const uint8_t *bytes, size_t count);
void check_config(const uint8_t *bytes, size_t count);

/** The bytes are a file to import. These are one check, for four sets of seeds. */
void check_import(const uint8_t *bytes, size_t count);
#define check_csv check_import
#define check_database check_import
#define check_snapshot check_import
#define check_profile check_import
