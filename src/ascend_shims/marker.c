/* A library that is preloaded for its name alone: see MS_ASCEND_MARKER in format/ascend.h. */
typedef int nothing;
