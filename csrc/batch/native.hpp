// Runs whole searches against a step callback written in C.
#pragma once

#include <functional>

#include "batch/lockstep.hpp"
#include "sbs_fast.h"

namespace sbs {

// The message may hold any bytes that the callback wrote.
struct NativeStepError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws unless this version of the library can call it.
void check_native_step(const sbs_native_step&);

// Makes the step that this thread is in fail with `error` when it returns. False if it is in none.
bool fail_running_step(std::exception_ptr error);

struct NativeRun {
  sbs_native_step step;
  const std::byte* states = nullptr;  // one row for each input
  std::size_t state_size = 0;
  // The calling thread asks this every so often, and the work stops if it says yes.
  std::function<bool()> interrupted = [] { return false; };
};

using MakeGroup = std::function<std::unique_ptr<Group>(const Group::Setting&)>;

// Decodes each input on its own, spreading the inputs over the threads. Returns their groups, or
// nothing if it was interrupted.
std::optional<Groups> decode_natively(const Inputs&, const MakeGroup&, const NativeRun&,
                                      ThreadWorkspaces&);

}  // namespace sbs
