// Chooses among tables of kernels, each of which has the `name` of its instruction set.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace sbs {

bool cpu_runs(std::string_view instruction_set);

// SBS_FAST_SIMD as it was at the first call, or empty.
const std::string& simd_setting();

// Some instruction sets only add int8 dot products to another, which serves every other kernel.
std::string without_dot_products(const std::string& instruction_set);

// The tables that this CPU runs, in the order given.
template <class Table, class... Others>
std::vector<const Table*> supported_tables(const Table& first, const Others&... others) {
  std::vector<const Table*> tables{&first, &others...};
  std::erase_if(tables, [](const Table* table) { return !cpu_runs(table->name); });
  return tables;
}

// The table with the wanted name, or the first table if that name is empty.
template <class Table>
const Table* choose_table(const std::vector<const Table*>& supported, const std::string& wanted) {
  if (supported.empty()) throw std::runtime_error("this build has no kernels that this CPU runs");
  std::string names;
  for (const Table* table : supported) {
    if (wanted.empty() || wanted == table->name) return table;
    names += (names.empty() ? "" : ", ") + std::string(table->name);
  }
  throw std::runtime_error("SBS_FAST_SIMD is '" + wanted + "', but this CPU runs only " + names);
}

}  // namespace sbs
