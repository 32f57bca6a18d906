# cython: language_level=3, freethreading_compatible=True
"""A native step whose logits depend on a hash of the prefix, which it carries as state."""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t
from libc.string cimport memcpy, strcpy

from sbs_fast.native cimport (
    SBS_FLOAT64,
    SBS_NATIVE_STEP_CAPSULE,
    SBS_NATIVE_STEP_VERSION,
    sbs_call,
    sbs_native_step,
)

cdef struct Model:
    const double* table
    int64_t size
    int64_t first_failing_input

cdef Model model
cdef sbs_native_step description


cdef int step(void* context, sbs_call* call) noexcept nogil:
    cdef const Model* given = <Model*>context
    cdef int64_t* hashes = <int64_t*>call.state
    cdef int64_t row, size = given.size
    if call.input >= given.first_failing_input and call.depth == 2:
        strcpy(call.error, b"out of \xff luck")
        return 7
    for row in range(call.rows):
        hashes[row] = (hashes[row] * 31 + call.last[row] + 1) % 1009
        memcpy(<double*>call.logits + row * size, given.table + hashes[row] * size, size * 8)
    return 0


def capsule(const double[:, ::1] table, first_failing_input=2**62, version=SBS_NATIVE_STEP_VERSION):
    """The caller keeps `table` alive."""
    global model, description
    model = Model(&table[0, 0], table.shape[1], first_failing_input)
    description = sbs_native_step(version, SBS_FLOAT64, 0, table.shape[1], step, &model)
    return PyCapsule_New(&description, SBS_NATIVE_STEP_CAPSULE, NULL)
