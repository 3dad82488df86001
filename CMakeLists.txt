cmake_minimum_required(VERSION 3.20)
project(memscope VERSION 0.1.0 LANGUAGES C)

option(MEMSCOPE_CHECKS "Build the C tests with ASan and UBSan, and make warnings errors" OFF)
option(MEMSCOPE_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
set(MEMSCOPE_CARRIED "" CACHE PATH "Libraries and their licences for the wheel to carry")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include_directories(src include)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion)
if(MEMSCOPE_CHECKS)
  add_compile_options(-Werror)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)

function(sources_in variable)
  list(TRANSFORM ARGN REPLACE "(.+)" "src/\\1/*.c")
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# The guest in the job: libc only. Unwind tables let PyTorch's exceptions pass through its hooks.
sources_in(recorder_sources format recorder)
add_library(memscope_recorder SHARED ${recorder_sources} src/base/crc32c.c src/base/system.c)
target_compile_options(memscope_recorder PRIVATE -fasynchronous-unwind-tables
  $<$<CONFIG:Release>:-O2>) # its code is cold between two operators, and -O3 makes a fifth more
target_link_options(memscope_recorder PRIVATE -Wl,-z,now,-z,nodelete,-z,defs,--as-needed)
target_link_libraries(memscope_recorder PRIVATE pthread ${CMAKE_DL_LIBS})

# What torch_npu has to find before it reports its tensors: see docs/topics/ascend.md.
add_library(ascend_kernel_hook MODULE src/ascend_shims/marker.c)
add_library(ms_tools_ext MODULE src/ascend_shims/mstx.c)
set_target_properties(ascend_kernel_hook ms_tools_ext PROPERTIES PREFIX memscope-lib)
target_link_options(ascend_kernel_hook PRIVATE -nostdlib -Wl,-z,noexecstack)
target_link_options(ms_tools_ext PRIVATE -Wl,-soname,libms_tools_ext.so)

# msMemScope's scripts preload its libraries by name. Each of ours is an empty ELF filter, so the
# loader puts the one recorder in its place in the search order, unless that is loaded already.
add_library(tool_library MODULE src/ascend_shims/marker.c)
target_link_options(tool_library PRIVATE -nostdlib -Wl,-z,noexecstack
  "LINKER:--filter=libmemscope_recorder.so")
set_target_properties(tool_library PROPERTIES
  INSTALL_RPATH "$ORIGIN/../../memscope" BUILD_WITH_INSTALL_RPATH ON)
set(tool_libraries leaks_ascend_hal_hook ascend_mstx_hook ascend_kernel_hook ascend_leaks
  atb_abi_0_hook atb_abi_1_hook)

sources_in(engine_sources base format codec text symbols trace import model analysis fold report export
  msmemscope/read msmemscope/write msmemscope/session msmemscope/rules commands)
include(web/embed.cmake)
embed_page(${PROJECT_BINARY_DIR}/page.c)
list(APPEND engine_sources ${PROJECT_BINARY_DIR}/page.c)
list(FILTER engine_sources EXCLUDE REGEX "/fold/main\\.c$")
add_library(memscope_engine STATIC ${engine_sources})

target_link_libraries(memscope_engine PUBLIC m pthread ${CMAKE_DL_LIBS})

# The recorder starts this from its own folder, once a trace is long.
add_executable(memscope-fold src/fold/main.c)
target_link_libraries(memscope-fold PRIVATE memscope_engine)

sources_in(cli_sources cli launcher msmemscope/cli)
add_executable(memscope ${cli_sources})
target_link_libraries(memscope PRIVATE memscope_engine)
target_compile_definitions(memscope PRIVATE MS_VERSION="${PROJECT_VERSION}")

# Such as python3.12, python3.14t or pypy3.11.
get_filename_component(python_folder "${Python_STDLIB}" NAME)
set_source_files_properties(src/base/installed.c PROPERTIES
  COMPILE_DEFINITIONS MS_PYTHON_FOLDER="${python_folder}")

# The module uses the interpreter's own structures, so it is built only where it has been tried.
# Importing it would turn a free-threaded interpreter's GIL back on.
if(NOT python_folder MATCHES "^python3\\.1[0-5]$")
  message(WARNING "memscope knows the default builds of CPython 3.10 to 3.14, so jobs on "
                  "${python_folder} will be recorded without Python stacks, steps or categories.")
elseif(Python_Development.Module_FOUND)
  sources_in(python_sources python holder_search msmemscope/binding)
  Python_add_library(_core MODULE WITH_SOABI ${python_sources})
  target_link_libraries(_core PRIVATE memscope_engine ${CMAKE_DL_LIBS})
  # What `memscope attach` has a job load. It finds CPython's functions in that job.
  add_library(memscope_agent MODULE src/agent/agent.c)
  target_link_libraries(memscope_agent PRIVATE Python::Module pthread)
  target_link_options(memscope_agent PRIVATE -Wl,-z,now,-z,nodelete)
  install(TARGETS _core memscope_agent DESTINATION memscope)
else()
  message(WARNING "Python's headers are missing, so jobs will be recorded without steps or "
                  "categories. Install python3-dev (or python3-devel), then memscope again.")
endif()

if(SKBUILD)
  install(TARGETS memscope DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(PROGRAMS src/msmemscope/cli/msmemscope DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(FILES include/memscope.h DESTINATION memscope/include)
  install(TARGETS memscope_recorder ascend_kernel_hook ms_tools_ext memscope-fold
    DESTINATION memscope)
  foreach(name ${tool_libraries})
    install(PROGRAMS $<TARGET_FILE:tool_library> DESTINATION msmemscope/lib64 RENAME lib${name}.so)
  endforeach()
  install(FILES python/memscope.pth python/_memscope_boot.py python/_memscope_pytest.py
          DESTINATION .)
endif()

if(MEMSCOPE_CARRIED)
  install(DIRECTORY ${MEMSCOPE_CARRIED}/ DESTINATION memscope/carried)
endif()

if(MEMSCOPE_CHECKS OR MEMSCOPE_FUZZ)
  enable_testing()
  add_subdirectory(tests/c)
endif()
