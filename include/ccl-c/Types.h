//===- Types.h - Vocabulary of the C interfaces ---------------------------===//
//
// The enumerations that the compiler and the runtime share.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_C_TYPES_H
#define CCL_C_TYPES_H

#include <stdint.h>

#ifdef __cplusplus
// A fixed base makes every value that a C caller can pass legal to inspect.
#define CCLRT_ENUM(name) enum name : int32_t
#else
#define CCLRT_ENUM(name)                                                       \
  typedef int32_t name;                                                        \
  enum
#endif

/// Element types. CCLRT_BOOL is one byte that holds 0 or 1.
CCLRT_ENUM(cclrt_type){
    CCLRT_BOOL,        CCLRT_I8,          CCLRT_I16,  CCLRT_I32, CCLRT_I64,
    CCLRT_U8,          CCLRT_U16,         CCLRT_U32,  CCLRT_U64, CCLRT_F8E4M3FN,
    CCLRT_F8E5M2,      CCLRT_F16,         CCLRT_BF16, CCLRT_F32, CCLRT_F64,
    CCLRT_COMPLEX_F32, CCLRT_COMPLEX_F64,
};

CCLRT_ENUM(cclrt_reduction){
    CCLRT_SUM, CCLRT_PROD, CCLRT_MIN, CCLRT_MAX,
    CCLRT_AVG, CCLRT_AND,  CCLRT_OR,  CCLRT_XOR,
};

/// The operations. docs/language.md defines each.
CCLRT_ENUM(cclrt_kind){
    CCLRT_ALLREDUCE, CCLRT_REDUCE,    CCLRT_BROADCAST,      CCLRT_SCATTER,
    CCLRT_GATHER,    CCLRT_ALLGATHER, CCLRT_REDUCE_SCATTER, CCLRT_ALLTOALL,
    CCLRT_PERMUTE,   CCLRT_PIECE,     CCLRT_SEND,           CCLRT_RECV,
    CCLRT_BARRIER,
};

/// Where a buffer lives.
CCLRT_ENUM(cclrt_device){CCLRT_CPU, CCLRT_CUDA};

#endif // CCL_C_TYPES_H
