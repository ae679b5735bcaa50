# Sets CMAKE_CUDA_ARCHITECTURES, CMAKE_HIP_ARCHITECTURES and ROCm's GPU_TARGETS to this machine's GPUs, unless they are
# set already. Include it before project(): enabling a language fills them with the compiler's default.
#
#   GPUCENSUS_FROM        a saved machine to build for; the environment variable works too
#   GPUCENSUS_EXECUTABLE  the gpucensus program; by default the one installed with this file

function(_gpucensus_set_architectures)
  set(wanted "")
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
    list(APPEND wanted CUDA)
  endif()
  if(NOT DEFINED CMAKE_HIP_ARCHITECTURES AND NOT DEFINED GPU_TARGETS AND NOT DEFINED AMDGPU_TARGETS
     AND "$ENV{HIPARCHS}" STREQUAL "")
    list(APPEND wanted HIP)
  endif()
  if(NOT wanted)
    return()
  endif()

  # This file is in lib/pythonX.Y/site-packages/gpucensus/cmake, or on Windows in Lib/site-packages/gpucensus/cmake.
  find_program(GPUCENSUS_EXECUTABLE gpucensus HINTS "${ARGV0}/../../../../../bin" "${ARGV0}/../../../../Scripts")
  if(NOT GPUCENSUS_EXECUTABLE)
    message(FATAL_ERROR "gpucensus was not found: set GPUCENSUS_EXECUTABLE")
  endif()
  set(from "")
  if(GPUCENSUS_FROM)
    get_filename_component(saved "${GPUCENSUS_FROM}" ABSOLUTE)
    set(from "--from=${saved}")
  endif()
  execute_process(
    COMMAND "${GPUCENSUS_EXECUTABLE}" arch --format cmake ${from}
    RESULT_VARIABLE status OUTPUT_VARIABLE definitions ERROR_VARIABLE notes ERROR_STRIP_TRAILING_WHITESPACE)

  list(LENGTH wanted open)
  if(NOT status MATCHES "^[01]$")
    message(FATAL_ERROR "gpucensus arch failed (${status}): ${notes}")
  elseif(status EQUAL 1 AND open EQUAL 2)
    message(WARNING "${notes}\nThe compilers will build for their default GPU, which may not be yours.")
  elseif(status EQUAL 0 AND notes)
    message(STATUS "${notes}")
  endif()

  foreach(language ${wanted})
    if(definitions MATCHES "-DCMAKE_${language}_ARCHITECTURES=([^\r\n]+)")
      set(archs "${CMAKE_MATCH_1}")
      message(STATUS "gpucensus: building ${language} for ${archs}")
      set(CMAKE_${language}_ARCHITECTURES "${archs}" CACHE STRING "${language} architectures, from gpucensus")
      if(language MATCHES "^HIP$")
        set(GPU_TARGETS "${archs}" CACHE STRING "Targets of hip::device, from gpucensus")
      endif()
    endif()
  endforeach()
endfunction()

_gpucensus_set_architectures("${CMAKE_CURRENT_LIST_DIR}")
