/* What an operator's name says about how it treats its arguments. */
#pragma once

#include <stdint.h>

enum {
    MS_OP_OPERATOR = 1, /* not just a named range, such as a custom autograd Function */
    MS_OP_ATEN = 2,
    MS_OP_EVALUATES_NODE = 4, /* the engine's range around a node and the sums that follow it */
    MS_OP_READS_NOTHING = 8,
    MS_OP_WRITES_NOTHING = 16,
    MS_OP_OVERWRITES = 32,    /* it does not read the arguments that it writes */
    MS_OP_ONLY_TRAINING = 64, /* it writes them only if the argument after them is true */
    MS_OP_MAY_TAKE_OUT = 128, /* a named overload, so an argument may be its out= */
    MS_OP_LENDS_PART = 256, /* its result is a part of a sparse tensor, which kernels read unseen */
    MS_OP_SETS_DATA = 512,  /* all that a callback sees of `tensor.data = other` */
};

typedef struct {
    uint16_t flags;
    uint8_t written; /* a bit for each argument that it changes in place */
} ms_op_traits;

ms_op_traits ms_traits_of(const char *name, const char *overload);
