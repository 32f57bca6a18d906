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

struct NativeStates {
  const std::byte* data = nullptr;  // one row for each input
  std::size_t row_size = 0;
};

// Decodes each input on its own, spreading the inputs over the threads. The calling thread asks
// `interrupted` every so often; if that says yes, the work stops and this returns false.
bool decode_natively(Beams, const sbs_native_step&, const NativeStates&, std::size_t threads,
                     const std::function<bool()>& interrupted);

}  // namespace sbs
