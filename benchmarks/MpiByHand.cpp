//===- MpiByHand.cpp - The peer -------------------------------------------===//

#include "Kernels/Arithmetic.h"
#include "Workload.h"

#include <cstring>
#include <memory>
#include <mpi.h>

using namespace bench;

/// MPI has no bf16, so its users bring their own sum.
static MPI_Op sumOf(cclrt_type type) {
  static MPI_Op brainFloatSum = [] {
    MPI_Op op = MPI_OP_NULL;
    MPI_Op_create(
        [](void *in, void *inOut, int *count, MPI_Datatype *) {
          using cclrt::BrainFloat;
          const auto *__restrict from = static_cast<uint16_t *>(in);
          auto *__restrict to = static_cast<uint16_t *>(inOut);
          for (int index = 0, end = *count; index < end; ++index)
            to[index] = BrainFloat::narrow(BrainFloat::widen(from[index]) +
                                           BrainFloat::widen(to[index]));
        },
        /*commute=*/1, &op);
    return op;
  }();
  return type == CCLRT_BF16 ? brainFloatSum : MPI_SUM;
}

static MPI_Datatype datatypeOf(cclrt_type type) {
  return type == CCLRT_F32   ? MPI_FLOAT
         : type == CCLRT_I32 ? MPI_INT32_T
                             : MPI_UINT16_T;
}

namespace {
/// One side of a collective that cuts or joins.
struct Side {
  char *data;
  int count;
  MPI_Datatype type;
};
} // namespace

static void movePieces(cclrt_kind kind, Side from, Side to) {
  if (kind == CCLRT_SCATTER)
    MPI_Scatter(from.data, from.count, from.type, to.data, to.count, to.type, 0,
                MPI_COMM_WORLD);
  else if (kind == CCLRT_GATHER)
    MPI_Gather(from.data, from.count, from.type, to.data, to.count, to.type, 0,
               MPI_COMM_WORLD);
  else if (kind == CCLRT_ALLGATHER)
    MPI_Allgather(from.data, from.count, from.type, to.data, to.count, to.type,
                  MPI_COMM_WORLD);
  else
    MPI_Alltoall(from.data, from.count, from.type, to.data, to.count, to.type,
                 MPI_COMM_WORLD);
}

/// Runs `call` on packed copies of the buffers that are cut along an inner
/// axis.
static Call withPacking(const Workload &workload, int rank, Buffers buffers,
                        Buffers scratch,
                        const std::function<void(Buffers)> &call) {
  bool isInner = workload.rows > 1, hasRoot = workload.info().namesMember();
  bool packs = isInner && workload.info().splits && (!hasRoot || rank == 0);
  bool unpacks = isInner && workload.info().joins && (!hasRoot || rank == 0);
  size_t rows = workload.rows, run = workload.bytes / rows / kRanks;
  return [=] {
    for (size_t row = 0; packs && row < rows; ++row)
      for (size_t piece = 0; piece < kRanks; ++piece)
        std::memcpy(scratch.source + (piece * rows + row) * run,
                    buffers.source + (row * kRanks + piece) * run, run);
    call({packs ? scratch.source : buffers.source,
          unpacks ? scratch.destination : buffers.destination});
    for (size_t row = 0; unpacks && row < rows; ++row)
      for (size_t piece = 0; piece < kRanks; ++piece)
        std::memcpy(buffers.destination + (row * kRanks + piece) * run,
                    scratch.destination + (piece * rows + row) * run, run);
  };
}

static std::vector<Call> makePieceCalls(const Workload &workload, int rank,
                                        Buffers buffers, Buffers scratch) {
  MPI_Datatype type = datatypeOf(workload.type);
  MPI_Op sum = sumOf(workload.type);
  auto count = static_cast<int>(workload.elements() / kRanks);
  cclrt_kind kind = workload.kind;
  if (kind == CCLRT_REDUCE_SCATTER)
    return {withPacking(workload, rank, buffers, scratch,
                        [=](Buffers packed) {
                          MPI_Reduce_scatter_block(packed.source,
                                                   packed.destination, count,
                                                   type, sum, MPI_COMM_WORLD);
                        }),
            withPacking(workload, rank, buffers, scratch, [=](Buffers packed) {
              const std::array counts = {count, count};
              MPI_Reduce_scatter(packed.source, packed.destination,
                                 counts.data(), type, sum, MPI_COMM_WORLD);
            })};

  std::vector<Call> calls = {
      withPacking(workload, rank, buffers, scratch, [=](Buffers packed) {
        movePieces(kind, {packed.source, count, type},
                   {packed.destination, count, type});
      })};
  if (workload.rows == 1)
    return calls;
  auto rows = static_cast<int>(workload.rows);
  MPI_Datatype strided = MPI_DATATYPE_NULL, piece = MPI_DATATYPE_NULL;
  MPI_Type_vector(rows, count / rows, kRanks * count / rows, type, &strided);
  MPI_Type_create_resized(strided, 0,
                          static_cast<MPI_Aint>(workload.bytes / rows / kRanks),
                          &piece);
  MPI_Type_commit(&piece);
  auto side = [&](char *data, bool isCut) {
    return isCut ? Side{data, 1, piece} : Side{data, count, type};
  };
  calls.emplace_back([=, from = side(buffers.source, workload.info().splits),
                      to = side(buffers.destination, workload.info().joins)] {
    movePieces(kind, from, to);
  });
  return calls;
}

/// One call for each tensor, or packing, one call and unpacking.
static std::vector<Call> makeManyCalls(const Workload &workload,
                                       Buffers buffers, Buffers scratch) {
  size_t bytes = workload.bytes, each = bytes / workload.tensors;
  auto count = static_cast<int>(workload.elements()),
       tensors = static_cast<int>(workload.tensors);
  return {[=] {
            for (size_t at = 0; at < bytes; at += each)
              MPI_Allreduce(buffers.source + at, buffers.destination + at,
                            count / tensors, MPI_FLOAT, MPI_SUM,
                            MPI_COMM_WORLD);
          },
          [=] {
            for (size_t at = 0; at < bytes; at += each)
              std::memcpy(scratch.source + at, buffers.source + at, each);
            MPI_Allreduce(MPI_IN_PLACE, scratch.source, count, MPI_FLOAT,
                          MPI_SUM, MPI_COMM_WORLD);
            for (size_t at = 0; at < bytes; at += each)
              std::memcpy(buffers.destination + at, scratch.source + at, each);
          }};
}

std::vector<Call> bench::makeMpiCalls(const Workload &workload, int rank,
                                      Buffers buffers, Buffers scratch) {
  if (workload.tensors > 1)
    return makeManyCalls(workload, buffers, scratch);
  char *from = buffers.source, *to = buffers.destination;
  MPI_Datatype type = datatypeOf(workload.type);
  MPI_Op sum = sumOf(workload.type);
  auto count = static_cast<int>(workload.elements());
  switch (workload.kind) {
  case CCLRT_ALLREDUCE:
    return {[=] { MPI_Allreduce(from, to, count, type, sum, MPI_COMM_WORLD); }};
  case CCLRT_REDUCE:
    return {[=] { MPI_Reduce(from, to, count, type, sum, 0, MPI_COMM_WORLD); }};
  case CCLRT_BROADCAST:
    return {[=] { MPI_Bcast(from, count, type, 0, MPI_COMM_WORLD); }};
  case CCLRT_PERMUTE:
    return {[=] {
      MPI_Sendrecv(from, count, type, 1 - rank, 0, to, count, type, 1 - rank, 0,
                   MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }};
  case CCLRT_SEND:
    return {[=] {
      for (int sender = 0; sender < kRanks; ++sender) {
        if (sender == rank)
          MPI_Send(from, count, type, 1 - rank, 0, MPI_COMM_WORLD);
        else
          MPI_Recv(to, count, type, sender, 0, MPI_COMM_WORLD,
                   MPI_STATUS_IGNORE);
      }
    }};
  case CCLRT_BARRIER:
    return {[] { MPI_Barrier(MPI_COMM_WORLD); }};
  default:
    return makePieceCalls(workload, rank, buffers, scratch);
  }
}
