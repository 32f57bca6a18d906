cmake_minimum_required(VERSION 3.26)
project(sbs_fast LANGUAGES CXX)

set(SBS_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")
set(SBS_INSTRUCTION_SETS ".*" CACHE STRING "A pattern for the sets to build, such as avx2|sse2")
option(SBS_UNITY "Compile the sources in a few large units" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Contraction would let the compiler change a sum's last bits from one call site to another.
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno)
# Merged scalar loads and stores defeat store forwarding, which makes short rows wait in line.
add_compile_options(-fno-tree-slp-vectorize)
# GCC mistakes a source file that is part of a larger unit for a header.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>")
if(SBS_SANITIZE)
  add_compile_options(-fsanitize=${SBS_SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS SBS_SANITIZED)
  add_link_options(-fsanitize=${SBS_SANITIZE})
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
else()  # plain CMake builds only the core and its tests
  find_package(Python REQUIRED COMPONENTS Interpreter)
endif()

# PyPI has no xsimd package, but pythran carries its headers.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
    "import importlib.util as u; print(*u.find_spec('pythran').submodule_search_locations)"
  OUTPUT_VARIABLE xsimd_include OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
include_directories(csrc sbs_fast/include)
include_directories(SYSTEM "${xsimd_include}")

# Compiles the sources of some folders as one unit, since parsing headers is most of a file's cost.
# A few such units keep several cores busy, and an edit compiles only its own.
function(add_unit target name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  target_sources(${target} PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SBS_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# Compiles the sources for each of the `sets`. They define a table such as `avx2_${table}`.
function(add_kernels target table sets)
  foreach(name ${${sets}})
    set(objects ${table}_${name})
    add_library(${objects} OBJECT ${ARGN})
    target_compile_definitions(${objects} PRIVATE
      SBS_ISA_${name} SBS_ISA_NAME="${name}" SBS_KERNELS=${name}_${table}
      SBS_SHORT_ROW_KERNELS=${name}_short_row_${table})
    # Always optimised: an inline function left as a call could be shared with baseline code.
    # GCC 12 warns about its own AVX-512 headers, and turns loads of a line into a slow memcpy.
    target_compile_options(${objects} PRIVATE -O3 ${${name}_flags}
      "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized;-fno-tree-loop-distribute-patterns>")
    if(SBS_SANITIZE)  # checks of every temporary register would take many minutes to compile
      target_compile_options(${objects} PRIVATE
        -fno-sanitize-address-use-after-scope -fno-sanitize=null,alignment,pointer-overflow,object-size)
    endif()
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
  list(TRANSFORM ${sets} APPEND _${table} OUTPUT_VARIABLE tables)
  list(JOIN tables , tables)
  string(TOUPPER SBS_${table}_TABLES macro)
  target_compile_definitions(${target} PRIVATE ${macro}=${tables})
endfunction()

set(avx512_flags -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512vnni_flags ${avx512_flags} -mavx512vnni)
set(avxvnni_flags ${avx2_flags} -mavxvnni)
set(neondot_flags -march=armv8.2-a+dotprod)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(instruction_sets avx512 avx2 sse2)  # fastest first
  set(int8_sets avx512vnni avxvnni avx2 sse2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(instruction_sets neon)
  set(int8_sets neondot neon)
else()
  message(FATAL_ERROR "sbs_fast runs on x86-64 and 64-bit Arm, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
list(FILTER instruction_sets INCLUDE REGEX "^(${SBS_INSTRUCTION_SETS})$")
if(NOT instruction_sets)
  message(FATAL_ERROR "${CMAKE_SYSTEM_PROCESSOR} has no instruction set ${SBS_INSTRUCTION_SETS}")
endif()

find_package(Threads REQUIRED)
add_library(sbs_base STATIC)
add_unit(sbs_base base csrc/base csrc/simd)
target_link_libraries(sbs_base PUBLIC Threads::Threads)

add_library(sbs STATIC csrc/simd/search/dispatch.cpp)
add_kernels(sbs kernels instruction_sets csrc/simd/search/kernels.cpp csrc/simd/search/short_rows.cpp)
add_unit(sbs rows csrc/rows csrc/tree csrc/constraints)
add_unit(sbs search csrc/search)
add_unit(sbs fast csrc/search/fast)
add_unit(sbs batch csrc/batch csrc/flat)
# The merges inline every function in their unit, so the large ones that they call stay out of it.
set_source_files_properties(csrc/search/group.cpp csrc/search/ranked_row.cpp PROPERTIES UNITY_GROUP fast)
target_link_libraries(sbs PUBLIC sbs_base)

add_library(sbs_model STATIC)
add_kernels(sbs_model model_kernels instruction_sets csrc/model/kernels/kernels.cpp)
add_kernels(sbs_model int8_kernels int8_sets csrc/model/kernels/int8_matmul.cpp)
add_unit(sbs_model model csrc/model)
target_link_libraries(sbs_model PUBLIC sbs_base)

add_executable(native_tests EXCLUDE_FROM_ALL)
add_unit(native_tests tests tests/native)
target_compile_options(native_tests PRIVATE -O1)
target_link_libraries(native_tests PRIVATE sbs sbs_model)

if(NOT SKBUILD)
  return()
endif()

find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_core NO_EXTRAS)
add_unit(_core bindings csrc/bindings)
target_link_libraries(_core PRIVATE sbs Python::NumPy)

pybind11_add_module(_model NO_EXTRAS)
add_unit(_model bindings csrc/bindings/model)
target_link_libraries(_model PRIVATE sbs_model)

include(UseCython)
foreach(path _base/_locks _ufuncs)
  cmake_path(GET path FILENAME module)
  cython_transpile(sbs_fast/${path}.pyx LANGUAGE CXX OUTPUT_VARIABLE source)
  python_add_library(${module} MODULE WITH_SOABI "${source}")
  target_compile_options(${module} PRIVATE -w)  # generated code
endforeach()
target_link_libraries(_ufuncs PRIVATE Python::NumPy)

install(TARGETS _core _model _ufuncs DESTINATION sbs_fast)
install(TARGETS _locks DESTINATION sbs_fast/_base)
