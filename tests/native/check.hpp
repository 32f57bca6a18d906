// Tests of what Python cannot reach: every kernel by itself, NEON under qemu, and ThreadSanitizer.
#pragma once

#include <stdexcept>
#include <string>

#define CHECK(condition) \
  ((condition)           \
       ? void()          \
       : throw std::logic_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #condition))

// Runs the function once for each instruction set.
#define TEST(name)                                        \
  static void name();                                     \
  static const bool name##_added = add_test(#name, name); \
  static void name()

bool add_test(const char* name, void (*test)());

bool is_refused(const auto& call) {
  try {
    call();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}
