# cython: language_level=3, freethreading_compatible=True
"""NumPy ufuncs over the core's vector formulas. `sbs_fast.gumbel` documents them."""

cimport numpy as np
from cpython.pycapsule cimport PyCapsule_GetPointer

from sbs_fast._core import MAP_GUMBEL


cdef extern from "<fenv.h>" nogil:
    int FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
    int fetestexcept(int)
    int feclearexcept(int)


cdef extern from "simd/search/kernels.hpp" namespace "sbs" nogil:
    cdef enum class GumbelFunction:
        cdf
        inverse_cdf
        log_survival
        truncate
        shift_maximum

    cppclass Operand:
        const double* values
        size_t step

    ctypedef void (*MapGumbel)(GumbelFunction, Operand, Operand, Operand, size_t, double*)

cdef enum:
    LINE = 16
    CHUNK = 256

cdef struct Formula:
    GumbelFunction function
    int inputs

np.import_array()
np.import_ufunc()

cdef MapGumbel map_gumbel = <MapGumbel>PyCapsule_GetPointer(MAP_GUMBEL, "MapGumbel")
cdef Formula[5] formulas
cdef void* formula_addresses[5]
cdef char[4] doubles = [np.NPY_DOUBLE, np.NPY_DOUBLE, np.NPY_DOUBLE, np.NPY_DOUBLE]


cdef inline bint is_whole_lines(np.npy_intp stride, np.npy_intp count) noexcept nogil:
    return stride == sizeof(double) and count % LINE == 0


cdef inline Operand as_operand(
    const char* array, np.npy_intp stride, np.npy_intp count, double* buffer
) noexcept nogil:
    """View the array as whole lines, or copy it to the buffer."""
    cdef Operand operand
    cdef np.npy_intp i
    operand.values, operand.step = buffer, stride != 0
    if is_whole_lines(stride, count):
        operand.values = <const double*>array
    elif stride == 0:
        for i in range(LINE):
            buffer[i] = (<const double*>array)[0]
    else:
        for i in range(count):
            buffer[i] = (<const double*>(array + i * stride))[0]
        for i in range(count, (count + LINE - 1) & -LINE):
            buffer[i] = 1
    return operand


cdef void loop(char** arrays, np.npy_intp* shape, np.npy_intp* strides, void* data) noexcept nogil:
    cdef const Formula* formula = <Formula*>data
    cdef double[3][CHUNK] buffers
    cdef double[CHUNK] out_buffer
    cdef Operand[3] operands
    cdef np.npy_intp start = 0, count, i, out_stride = strides[formula.inputs]
    cdef char* out
    cdef double* results
    cdef int argument, source
    while start < shape[0]:
        count = min(shape[0] - start, CHUNK)
        for argument in range(3):
            source = min(argument, formula.inputs - 1)
            operands[argument] = as_operand(
                arrays[source] + start * strides[source], strides[source], count, buffers[argument]
            )
        out = arrays[formula.inputs] + start * out_stride
        results = <double*>out if is_whole_lines(out_stride, count) else out_buffer
        map_gumbel(formula.function, operands[0], operands[1], operands[2], count, results)
        if results != <double*>out:
            for i in range(count):
                (<double*>(out + i * out_stride))[0] = results[i]
        start += count

    # The formulas overflow and underflow on purpose, on the way to exact limits.
    cdef int raised = fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW)
    if raised:
        feclearexcept(raised)


cdef np.PyUFuncGenericFunction[1] loops = [<np.PyUFuncGenericFunction>loop]


cdef object make_ufunc(char* name, GumbelFunction function, int inputs):
    cdef int slot = <int>function
    formulas[slot] = Formula(function, inputs)
    formula_addresses[slot] = &formulas[slot]
    return np.PyUFunc_FromFuncAndData(
        loops, &formula_addresses[slot], doubles, 1, inputs, 1, np.PyUFunc_None, name, "", 0
    )


cdf = make_ufunc("cdf", GumbelFunction.cdf, 3)
inverse_cdf = make_ufunc("inverse_cdf", GumbelFunction.inverse_cdf, 3)
log_survival = make_ufunc("log_survival", GumbelFunction.log_survival, 3)
truncate = make_ufunc("truncate", GumbelFunction.truncate, 2)
shift_maximum = make_ufunc("shift_maximum", GumbelFunction.shift_maximum, 3)
